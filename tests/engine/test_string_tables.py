"""Strings that are only moved and looked up run as native code, against onnxruntime."""

import pickle
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxsmith
from onnxsmith.errors import InputError
from tests.support import exports
from tests.support.models import assert_same, check, model, run_onnxruntime
from tests.support.tables import column_transformer, rows

ML = {"ai.onnx.ml": 3}
WORDS = np.array(["b", "", "née", "a\0b", "zz", "a"], object)
LOOK_UP = """y = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "née", "nan", "None", ""],
    values_int64s = [1, 2, 3, 4, 5]>"""


@pytest.fixture(scope="module")
def pipeline():
    return column_transformer()


def test_a_column_transformer_is_native(pipeline):
    feeds = [rows(count, seed) for seed, count in enumerate([1, 1, 30, 30, 0])]
    compiled = check(pipeline, *feeds[:-1], target="cpu")
    assert compiled.interpreted == []
    assert [len(output) for output in compiled.run(feeds[-1])] == [0, 0]
    copy = pickle.loads(pickle.dumps(compiled))
    assert_same(copy.run(feeds[2]), run_onnxruntime(pipeline, feeds[2]))


def test_its_warm_start_needs_no_compiler(pipeline, tmp_path):
    onnx.save(pipeline, path := tmp_path / "pipeline.onnx")
    onnxsmith.compile(path)
    program = (
        "import sys, onnxsmith; onnxsmith.compile(sys.argv[1]); sys.exit('onnx' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, path], check=True)


@pytest.mark.filterwarnings("ignore::onnxsmith.OnnxsmithWarning")
def test_it_exports_to_c(pipeline, tmp_path):
    onnxsmith.export(pipeline, tmp_path, to="c", name="shop")
    feeds = rows(40, 0)
    files = feeds | {"towns": feeds["towns"].astype(">U9"), "size": feeds["size"].astype("S")}
    indices, scores = exports.run_exported(exports.make(tmp_path), files)
    labels, maps = run_onnxruntime(pipeline, feeds)
    assert [list(maps[0])[index] for index in indices] == labels.tolist()
    assert_same(scores, np.array([list(row.values()) for row in maps], np.float32))


def test_a_library_takes_strings(pipeline, tmp_path):
    with pytest.warns(onnxsmith.OnnxsmithWarning, match="as codes|class indices|not maps"):
        onnxsmith.export(pipeline, tmp_path, to="library")
    loaded = onnxsmith.load(tmp_path)
    for seed in range(3):
        assert_same(loaded.run(rows(5, seed)), run_onnxruntime(pipeline, rows(5, seed)))


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_numbers_in_a_column_of_strings_are_spelt_out(target):
    encoder = 'LabelEncoder<keys_strings = ["7", "2.5", "True"], values_int64s = [1, 2, 3]>'
    proto = model(f"(string[n] x) => (int64[n] y) {{y = ai.onnx.ml.{encoder}(x)}}", domains=ML)
    feeds = {"x": np.array(["7", 7, 7.0, np.int8(7), 2.5, True], object)}
    compiled = onnxsmith.compile(proto, target)
    for _ in range(2):  # The second call takes a shorter way.
        assert_same(compiled.run(feeds), run_onnxruntime(proto, feeds))


def test_a_session_without_initializers_takes_onnxruntimes_own_options():
    proto = model(f"(string[n] x) => (int64[n] y) {{{LOOK_UP}(x)}}", domains=ML)
    session = onnxsmith.InferenceSession(proto.SerializeToString(), onnxruntime.SessionOptions())
    assert_same(session.run(None, {"x": WORDS}), run_onnxruntime(proto, {"x": WORDS}))


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_missing_values_and_other_arrays(target):
    proto = model(f"(string[n] x) => (int64[n] y) {{{LOOK_UP}(x)}}", domains=ML)
    compiled = onnxsmith.compile(proto, target)
    missing = np.array(["a", None, np.nan, np.float32("nan"), "née", "?"], object)
    for x in missing, WORDS, missing, np.repeat(WORDS, 2)[::2], np.array(["a", "née", "?"] * 2):
        assert_same(compiled.run({"x": x}), run_onnxruntime(proto, {"x": x.astype(object)}))
    for wrong in object(), {}:
        with pytest.raises(InputError, match=f"'x' must hold strings, not {type(wrong).__name__}"):
            compiled.run({"x": np.array([*"abcde", wrong], object)})
    with pytest.raises(InputError, match="'x' has type int32"):
        compiled.run({"x": np.zeros(6, np.int32)})


@pytest.mark.parametrize(
    ("body", "is_native"),
    [
        ("y = Equal(x, word)", True),
        ("same = Equal(x, word)  y = Where(same, other, word)", True),
        (f"same = Equal(x, word)  z = Where(same, other, x)  {LOOK_UP}(z)", True),
        (
            """z = ai.onnx.ml.LabelEncoder<keys_strings = ["b", "zz"],
                values_strings = ["a", "b"], default_string = "zz">(x)  y = Equal(x, z)""",
            True,
        ),
        ("z = Slice(x, last, first, zero, last)  y = Equal(x, z)", False),
        ("same = Equal(x, word)  y = Where(same, other, x)", False),
    ],
    ids=["equal", "constants", "imputed", "renamed", "two unknown", "passed on"],
)
def test_what_needs_the_text_stays_interpreted(body, is_native):
    words = {"word": np.array("née", object), "other": np.array("a", object)}
    sizes = {"last": [-1], "first": [-99], "zero": [0]}
    proto = model(f"(string[n] x) => (y) {{{body}}}", domains=ML, **words, **sizes)
    compiled = check(proto, {"x": WORDS}, {"x": WORDS[::-1].copy()}, target="cpu")
    assert is_native == (compiled.interpreted == [])
