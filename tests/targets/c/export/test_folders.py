"""What an export writes, says and refuses."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import onnxsmith
from onnxsmith.cli import main
from onnxsmith.errors import InputError, UnsupportedError
from onnxsmith.runtime import machine
from tests.support import exports
from tests.support.models import assert_same, model, normal

SNAPSHOTS = Path(__file__).with_name("snapshots")
KEYWORDS = runpy.run_path(str(Path(__file__).parents[4] / "examples/wasm/make_model.py"))
RELU = model("(float[n] x) => (y) {y = Relu(x)}")
DENSE = """(float[batch,4] x) => (float[batch,2] y) {
    [dense] h = Gemm(x, w, b) [gate] g = Sigmoid(h) [silu] y = Mul(h, g)
}"""
LOOKUP = """(int64[batch,length] ids) => (float[batch,2] mean) {
    [embed] rows = Gather(table, ids) [pool] mean = ReduceMean<keepdims = 0>(rows, axes)
}"""


@pytest.mark.parametrize(
    ("name", "proto", "options"),
    [
        ("dense", model(DENSE, w=np.ones((4, 2), "f"), b=np.ones(2, "f")), {"cpu": "x86-64-v3"}),
        ("lookup", model(LOOKUP, table=np.ones((5, 2), "f"), axes=[1]), {"cpu": "generic"}),
        ("firmware", KEYWORDS["make_model"](4, 1), {"cpu": "cortex-m4", "name": "kws"}),
    ],
    ids=["dense", "lookup", "firmware"],
)
def test_snapshots(tmp_path, name, proto, options):
    """To refresh them: ONNXSMITH_REFRESH=1 pytest tests/targets/c/export -k snapshots"""
    onnxsmith.export(proto, tmp_path, to="c", **options)
    for file in tmp_path / "model.h", tmp_path / "model_src" / "graph.c":
        snapshot = SNAPSHOTS / f"{name}{file.suffix}"
        if "ONNXSMITH_REFRESH" in os.environ:
            snapshot.write_text(file.read_text())
        assert file.read_text() == snapshot.read_text(), test_snapshots.__doc__


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_same_model_gives_the_same_bytes(tmp_path):
    onnx.save(proto := exports.every_kernel(), tmp_path / "m.onnx")
    written = onnxsmith.export(proto, tmp_path / "first", to="c")
    command = [sys.executable, "-m", "onnxsmith", "export", "m.onnx", "--to", "c"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": "7"}, check=True)
    assert contents(tmp_path / "first") == contents(tmp_path / "m_c")
    assert len(written) == len(contents(tmp_path / "first")) - 1  # And the record of them.


def inverted_residuals():
    """MobileNetV2's first blocks, where its memory peaks."""
    graph = """(float[1,3,64,64] x) => (y) {
        a = Conv<strides = [2,2], pads = [1,1,1,1]>(x, w0) b = Relu(a)
        c = Conv<group = 32, pads = [1,1,1,1]>(b, w1) d = Relu(c) e = Conv(d, w2)
        f = Conv(e, w3) g = Relu(f)
        h = Conv<group = 96, strides = [2,2], pads = [1,1,1,1]>(g, w4) i = Relu(h) j = Conv(i, w5)
        k = Conv(j, w6) l = Relu(k)
        m = Conv<group = 144, pads = [1,1,1,1]>(l, w7) n = Relu(m) o = Conv(n, w8) y = Add(j, o)
    }"""
    shapes = [(32, 3, 3), (32, 1, 3), (16, 32, 1), (96, 16, 1), (96, 1, 3), (24, 96, 1)]
    shapes += [(144, 24, 1), (144, 1, 3), (24, 144, 1)]
    return model(graph, **{f"w{n}": normal(*s, s[-1]) / 8 for n, s in enumerate(shapes)})


@pytest.mark.parametrize(
    ("proto", "largest"),
    [
        (KEYWORDS["make_model"](), 64 * 25 * 5),
        (inverted_residuals(), 96 * 32 * 32),
    ],
    ids=["keywords", "mobilenet"],
)
def test_the_arena_is_little_more_than_the_largest_tensor(tmp_path, proto, largest):
    onnxsmith.export(proto, tmp_path, to="c", cpu="cortex-m4")
    arena = json.loads((tmp_path / "model.json").read_text())["arena_bytes"]
    assert arena <= 1.3 * 4 * largest
    assert f"#define MODEL_ARENA_BYTES {arena}\n" in (tmp_path / "model.h").read_text()


def test_the_command_prints_the_level_and_the_memory(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model("(float[n,16] x) => (y) {y = Mul(x, w)}", w=normal(16)), "m.onnx")
    assert main(["export", "m.onnx", "--to", "c"]) == 0
    assert f"cpu: {machine.native_level()}\n" in capsys.readouterr().out
    static = ["export", "m.onnx", "--to", "c", "--static", "--cpu", "cortex-m4", "--dim", "n=100"]
    assert main([*static, "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["weights_bytes"] == 64 and 200 < facts["code_bytes"] < 2000
    assert 6400 <= facts["ram_bytes"] <= 6400 + 64 and 0 < facts["stack_bytes"] < 256
    assert main(static) == 0
    printed = capsys.readouterr().out
    assert f"flash: {64 + facts['code_bytes']} bytes" in printed
    assert f"RAM: {facts['ram_bytes']} bytes" in printed


@pytest.mark.parametrize(
    ("classifier", "classes"),
    [(LogisticRegression(), ["ant", 'b"ee', "çat"]), (GaussianNB(), ["no", "yes", "perhaps"])],
    ids=["classifier", "gather"],
)
def test_labels_become_indices_and_a_table(tmp_path, classifier, classes):
    x = normal(40, 2)
    classifier.fit(x, np.array(classes)[np.digitize(x[:, 0], [-0.4, 0.4])])
    with pytest.warns(onnxsmith.OnnxsmithWarning, match="class indices|scores, not maps"):
        onnxsmith.export(to_onnx(classifier, x[:1]), tmp_path, to="c")
    indices, scores = exports.run_exported(exports.make(tmp_path), {"X": x})
    (tmp_path / "main.c").write_text("""#include <stdio.h>
        #include "model.h"
        int main(void) { for (int i = 0; i < MODEL_LABEL_COUNT; i++) puts(model_labels[i]); }""")
    exports.call("cc", *exports.STRICT.split(), "main.c", cwd=tmp_path)
    labels = exports.call("./a.out", cwd=tmp_path, encoding="utf-8").split()
    assert [labels[index] for index in indices] == classifier.predict(x).tolist()
    assert_same(scores, classifier.predict_proba(x).astype("f"))


def test_an_output_that_takes_its_type_from_a_constant_node(tmp_path):
    graph = "(int64[n] x) => (y) {v = Constant<value = int64[2] {0, 1}>() y = OneHot(x, depth, v)}"
    onnxsmith.export(model(graph, depth=3), tmp_path, to="c")
    got = exports.run_exported(exports.make(tmp_path), {"x": np.array([2, 0])})
    assert_same(got, [np.eye(3, dtype=np.int64)[[2, 0]]])


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        ("(float[2,3] x, int64[1] a) => (y) {y = ReduceSum<keepdims = 0>(x, a)}", {}, "--value a="),
        ("(float[] x) => (y) {y = Transpose(x)}", {}, "--shape x="),
        ("(string[n] x) => (y) {y = Cast<to = 1>(x)}", {}, "input 'x' holds strings"),
        ("(float[n] x) => (y) {[spell] y = Cast<to = 8>(x)}", {}, "'spell'.* no form in C"),
        ("(float[n] x) => (y) {y = Relu(x)}", {"static": True}, "--dim n=SIZE"),
    ],
)
def test_models_that_are_refused_leave_nothing(tmp_path, graph, options, message):
    with pytest.raises(UnsupportedError, match=message):
        onnxsmith.export(model(graph), tmp_path / "out", to="c", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "c", "name": "my-net"}, "my-net"),
        ({"to": "c", "name": "X"}, "clash"),
        ({"to": "c", "cpu": "pentium"}, "choose from native, x86-64-v4"),
        ({"to": "c", "system": "macos"}, "--to library"),
        ({"to": "library", "system": "plan9"}, "choose from linux"),
        ({"to": "library", "static": True}, "--to c"),
        ({"to": "library", "cpu": "wasm32"}, "--to c"),
        ({"to": "torch", "cpu": "generic"}, "--cpu is for"),
    ],
)
def test_options_that_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        onnxsmith.export(RELU, tmp_path, **options)
