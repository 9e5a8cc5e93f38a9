"""A keyword of the wrong kind is an error that names it, in every verb."""

from functools import partial

import onnx
import pytest

import onnxsmith
from onnxsmith.cli import main
from onnxsmith.cli.options import FLAGS
from onnxsmith.options import CompileKeywords, ExportKeywords, Options, keywords_of
from tests.support.models import model, normal

MODEL = model("(float[n] x) => (float[n] y) {inner = Neg(x) y = Relu(inner)}")
CONVERT = partial(onnxsmith.convert, opset=13)
EXPORT = partial(onnxsmith.export, folder="unused", to="torch")


@pytest.mark.parametrize(
    ("verb", "keyword", "value"),
    [
        (onnxsmith.simplify, "dims", [1]),
        (onnxsmith.simplify, "inputs", 3),
        (onnxsmith.simplify, "output", 3),
        (onnxsmith.infer_shapes, "shapes", [1, 2]),
        (onnxsmith.inspect, "values", ["x"]),
        (onnxsmith.verify, "inputs", [normal(2)]),
        (onnxsmith.verify, "seed", -1),
        (onnxsmith.verify, "tolerance", "1e-3"),
        (CONVERT, "without", [["Erf"]]),
        (CONVERT, "dim", {"n": 1}),
        (onnxsmith.simplify, "weights", "int8"),
        (onnxsmith.infer_shapes, "shape", {"x": [1]}),
        (EXPORT, "outputs", 3),
        (EXPORT, "folder", None),
    ],
)
def test_a_keyword_of_the_wrong_kind(verb, keyword, value):
    with pytest.raises(onnxsmith.OnnxsmithError, match=keyword):
        verb(MODEL, **{keyword: value})


def test_one_name_counts_as_a_list():
    assert [x["name"] for x in onnxsmith.inspect(MODEL, outputs="inner")["outputs"]] == ["inner"]


def test_a_sequence_cannot_become_an_initializer():
    proto = model("(seq(float[2]) s) => (float[?] y) {y = ConcatFromSequence<axis=0>(s)}")
    with pytest.raises(onnxsmith.OnnxsmithError, match="'s' is no tensor"):
        onnxsmith.simplify(proto, values={"s": [normal(2)]})


@pytest.mark.parametrize("verb", [onnxsmith.compile, onnxsmith.verify, onnxsmith.inspect, EXPORT])
def test_an_unknown_keyword_gets_a_suggestion(verb):
    with pytest.raises(onnxsmith.OnnxsmithError, match="'weight' here: try weights"):
        verb(MODEL, weight="int8")


def test_the_record_the_groups_and_the_flags_have_the_same_options():
    grouped = {*keywords_of(CompileKeywords), *keywords_of(ExportKeywords)}
    assert set(vars(Options())) == grouped == set(FLAGS)


def test_verify_takes_the_options_of_a_build():
    proto = model("(float[n,256] x) => (y) {y = MatMul(x, w)}", w=normal(256, 256))
    assert onnxsmith.verify(proto, weights="int8", exact=True, threads=1)


def test_inspect_refuses_what_export_refuses():
    targets = onnxsmith.inspect(MODEL, static=True)["targets"]
    assert targets["cpu"]["possible"]
    for to in "c", "library", "torch":
        with pytest.raises(onnxsmith.OnnxsmithError) as refusal:
            EXPORT(MODEL, to=to, static=True)
        assert targets[to] == {"possible": False, "notes": [str(refusal.value)]}


def test_inspect_prints_any_stage_of_the_schedule(tmp_path, capsys):
    onnx.save(MODEL, path := tmp_path / "model.onnx")
    for stage in [], ["traced"]:
        assert main(["inspect", str(path), "--schedule", *stage, "--target", "c"]) == 0
        text = onnxsmith.inspect(MODEL, schedule=(*stage, True)[0], target="c")["schedule"]
        assert capsys.readouterr().out == text + "\n"
    assert "neg" in onnxsmith.inspect(MODEL, schedule="traced")["schedule"]
    with pytest.raises(onnxsmith.OnnxsmithError, match="no stage 'last': choose from traced"):
        onnxsmith.inspect(MODEL, schedule="last")
