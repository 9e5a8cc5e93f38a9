"""`export(..., to="library")` and `load`."""

import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn.tree import DecisionTreeClassifier

import onnxsmith
from onnxsmith.errors import BuildError, InputError
from onnxsmith.runtime import machine
from tests.support.models import assert_same, model, normal, run_onnxruntime

GRAPH = "(float[n,3] a, float[n,3] b) => (y) {t = Mul(a, w) y = Add(t, b)}"
W, FEEDS = normal(3), {"a": normal(5, 3), "b": normal(5, 3, seed=1)}
WANT = [FEEDS["a"] * W + FEEDS["b"]]


@pytest.fixture
def folder(tmp_path):
    onnxsmith.export(model(GRAPH, w=W), tmp_path / "out", to="library")
    return tmp_path / "out"


def test_it_runs_with_neither_onnx_nor_a_compiler(folder, tmp_path):
    moved = shutil.move(folder, tmp_path / "moved")
    script = """if True:
        import sys, onnxsmith
        onnxsmith.load(sys.argv[1]).run({"a": [[1, 2, 3]], "b": [[0, 0, 0]]})
        print(*sys.modules)"""
    command, bare = [sys.executable, "-c", script, moved], os.environ | {"CC": "absent"}
    loaded = subprocess.check_output(command, env=bare, text=True).split()
    assert {"onnx", "onnx_ir", "onnxsmith.core", "onnxsmith.targets"}.isdisjoint(loaded)


def test_it_works_as_a_compiled_model_does(folder):
    loaded = onnxsmith.load(folder, threads=2)
    assert isinstance(loaded, onnxsmith.CompiledModel)
    compiled = onnxsmith.compile(model(GRAPH, w=W), target="reference")
    assert (loaded.inputs, loaded.outputs) == (compiled.inputs, compiled.outputs)
    assert_same(loaded.run(FEEDS), WANT)
    assert_same(pickle.loads(pickle.dumps(loaded)).run(FEEDS), WANT)
    wrong = {"'b'.* missing": {"a": W}, "float64": FEEDS | {"a": np.ones((5, 3))}}
    wrong["'n' is 1 on axis 0 of input 'a', but 5"] = FEEDS | {"a": normal(1, 3)}
    for message, feeds in wrong.items():
        with pytest.raises(InputError, match=message):
            loaded.run(feeds)


def test_sequences_and_optionals(tmp_path):
    proto = model("""(seq(float[?]) s, optional(float[2]) o) => (seq(float[?]) t, bool has) {
        first = SequenceAt(s, zero) t = SequenceInsert(s, first) has = OptionalHasElement(o)
    }""", zero=0)  # fmt: skip
    onnxsmith.export(proto, tmp_path, to="library", name="lists")
    items = [normal(2), normal(3)]
    assert_same(onnxsmith.load(tmp_path).run({"s": items}), [[*items, items[0]], False])


@pytest.mark.parametrize("classes", [["no", "yes"], [7, -3]])
def test_labels_and_maps_come_back(tmp_path, classes):
    x = normal(30, 2)
    tree = DecisionTreeClassifier(max_depth=2).fit(x, np.where(x[:, 0] > 0, *classes))
    proto = to_onnx(tree, x[:1])
    with pytest.warns(onnxsmith.OnnxsmithWarning, match="labels as a table"):
        onnxsmith.export(proto, tmp_path, to="library")
    assert_same(onnxsmith.load(tmp_path).run({"X": x}), run_onnxruntime(proto, {"X": x}))


def test_exporting_again_while_the_old_library_is_loaded(folder):
    old = onnxsmith.load(folder)
    onnxsmith.export(model(GRAPH.replace("Add", "Sub"), w=W), folder, to="library")
    assert_same(onnxsmith.load(folder).run(FEEDS), [FEEDS["a"] * W - FEEDS["b"]])
    assert_same(old.run(FEEDS), WANT)


def test_a_processor_that_lacks_the_instructions(folder, monkeypatch):
    manifest = json.loads((folder / "model.json").read_text())
    assert (manifest["format"], manifest["cpu"]) == (1, machine.native_level())
    (folder / "model.json").write_text(json.dumps(manifest | {"cpu": "x86-64-v4", "new key": 1}))
    monkeypatch.setattr(machine, "features", lambda: machine.LEVELS["x86-64-v3"])
    with pytest.raises(BuildError, match=r"for x86-64-v4.* lacks avx512bw.* --cpu x86-64-v3"):
        onnxsmith.load(folder)


@pytest.mark.parametrize(
    ("pattern", "change", "message"),
    [
        ("model.json", lambda old: old.replace(b'"format": 1', b'"format": 2'), "upgrade"),
        ("model.json", lambda old: old[:50], "damaged"),
        ("model.json", lambda old: b"[]", "damaged"),
        ("model.json", None, "no exported model"),
        ("model.weights", lambda old: old[:-9], "cut short"),
        ("model.weights", lambda old: old[:-1] + b"!", "another model"),
        ("model.weights", None, "cannot read"),
        ("libmodel.*", lambda old: old[:5000], "not the library"),
    ],
)
def test_a_damaged_folder(folder, pattern, change, message):
    (file,) = folder.glob(pattern)
    file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    with pytest.raises(BuildError, match=message):
        onnxsmith.load(folder)


def test_a_folder_of_sources(tmp_path):
    onnxsmith.export(model(GRAPH, w=W), tmp_path, to="c")
    with pytest.raises(BuildError, match="--to library"):
        onnxsmith.load(tmp_path)
