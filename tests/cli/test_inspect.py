"""`onnxsmith inspect`, and the function behind it."""

import json

import numpy as np
import onnx
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import onnxsmith
from onnxsmith.cli import main
from tests.support.models import model, normal


@pytest.fixture
def path(tmp_path):
    text = """(float[batch,n,8] x) => (float[] y) {
        length = Shape<start = 1, end = 2>(x) places = Slice(table, zero, length)
        [place] a = Add(x, places) [project] b = MatMul(a, w) [act] y = Relu(b)
    }"""
    proto = model(text, table=normal(16, 8), w=normal(8, 4), zero=np.array([0]))
    onnx.save(proto, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_the_report(path):
    report = onnxsmith.inspect(path)
    assert report["opsets"] == {"ai.onnx": 21}
    assert [port["shape"] for port in report["outputs"]] == [["batch", "n", 4]]
    assert report["operators"] == dict.fromkeys(["Shape", "Slice", "Add", "MatMul", "Relu"], 1)
    assert report["parameters"] == {"count": 16 * 8 + 8 * 4, "bytes": 4 * (16 * 8 + 8 * 4)}
    assert report["flops"] == f"{8 + 2 * 8 * 4 + 4}*batch*n"
    assert report["activation_bytes"] == f"{4 * (8 + 4)}*batch*n"
    (requirement,) = report["requirements"]
    assert (requirement["condition"], requirement["node"]) == ("n <= 16", "node 'place' (Add)")
    assert all(target["possible"] for target in report["targets"].values())
    assert report["nodes"][3]["flops"] == "64*batch*n"


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_the_flops_of_convolutions_are_those_that_torch_counts(operator):
    x, w = normal(2, 6, 9, 7), normal(6, 3, 3, 2)
    node = f"y = {operator}<group = 2, strides = [2, 1]>(x, w)"
    report = onnxsmith.inspect(model(f"(float[n,6,h,7] x) => (float[] y) {{{node}}}", w=w))
    convolve = torch.conv2d if operator == "Conv" else torch.conv_transpose2d
    with FlopCounterMode(display=False) as counter:
        convolve(torch.tensor(x), torch.tensor(w), stride=(2, 1), groups=2)
    assert eval(report["flops"], {"n": 2, "h": 9}) == counter.get_total_flops()


@pytest.mark.parametrize(("start", "flops"), [('""', "n*n"), ("c", 0)])
def test_a_loop_is_counted_where_its_length_is_known(start, flops):
    proto = model(f"""(float[n] x, bool c) => (float[n] y) {{
        n = Size(x)
        y = Loop(n, {start}, x) <body = b (int64 i, bool on, float[] v) => (go, u) {{
            go = Identity(on) u = Add(v, x) }}>
    }}""")
    report = onnxsmith.inspect(proto)
    assert (report["flops"], report["flops_complete"]) == (flops, start != "c")


@pytest.mark.parametrize(
    ("graph", "possible", "note"),
    [
        ("(float[2] x) => (float[2] y) {y = Frob(x)}", [], "Frob"),
        ("(string[2] x) => (string[2] y) {[join] y = StringConcat(x, x)}", None, "join"),
        ("(float[n,1] x, int64[1] axes) => (float[] y) {y = Squeeze(x, axes)}", None, "--value"),
    ],
)
def test_what_stands_in_the_way_of_each_target(graph, possible, note):
    targets = onnxsmith.inspect(model(graph))["targets"]
    found = [name for name, target in targets.items() if target["possible"]]
    assert found == (["reference", "cpu", "gpu", "gpu-emulated"] if possible is None else possible)
    assert note in targets["c"]["notes"][0]


def test_c_takes_a_sequence_that_torch_does_not(tmp_path):
    proto = model("(float[2] x) => (seq(float[]) y) {y = SequenceConstruct(x)}")
    targets = onnxsmith.inspect(proto)["targets"]
    assert [name for name, target in targets.items() if not target["possible"]] == ["torch"]
    assert "only tensors" in targets["torch"]["notes"][0]
    onnxsmith.export(proto, tmp_path, to="c")
    assert "y_shapes" in (tmp_path / "model.h").read_text()


def test_what_stands_in_the_way_of_an_opset():
    proto = model("(string[2] x) => (string[2] y) {[join] y = StringConcat(x, x)}")
    report = onnxsmith.inspect(proto, opset=11)["opset"]
    assert (report["possible"], report["nearest"]) == (False, 20)
    assert "join" in report["notes"][0]
    assert onnxsmith.inspect(proto, opset=20)["opset"]["possible"]


def test_the_command_prints_tables(path, capsys):
    assert main(["inspect", str(path), "--nodes", "--opset", "13", "--dim", "batch=2"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"x float32[2, n, 8]", "parameters 160 (640 B)", "opset 13 yes"} <= set(lines)
    assert "act Relu b: float32[2, n, 4] y: float32[2, n, 4] 8*n" in lines


def test_the_command_prints_json(path, capsys):
    assert main(["inspect", str(path), "--json", "--outputs", "a"]) == 0
    assert json.loads(capsys.readouterr().out) == onnxsmith.inspect(path, outputs=["a"])
