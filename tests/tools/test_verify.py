import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith.operators.registry import DEFINITIONS, Definition
from tests.support.models import model, normal

CHAIN = """(float[n,4] x) => (float[n,4] y) {
    [first] a = Add(x, w)
    [second] b = Tanh(a)
    [third] c = %s(b, w)
    [fourth] d = Sigmoid(c)
    [fifth] y = Add(d, a)
}"""
W = normal(4)


@pytest.mark.parametrize("against", ["reference", "onnxruntime"])
def test_native_code_agrees_at_several_sizes(against):
    result = onnxsmith.verify(model(CHAIN % "Mul", w=W), against)
    assert result
    assert [trial.shapes["x"] for trial in result.trials] == [[1, 4], [2, 4], [3, 4]]
    assert (result.divergence, result.first_nan) == (None, None)


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_the_first_wrong_node_is_named_and_saved(target, monkeypatch, tmp_path):
    monkeypatch.setitem(DEFINITIONS, ("", "Mul"), Definition("", "Mul", lambda a, b: a - b))
    proto = model(CHAIN % "Mul", w=W)
    result = onnxsmith.verify(proto, "onnxruntime", target=target, output=tmp_path / "report")
    assert not result
    assert result.divergence.startswith("node 'third' (Mul)")
    saved = onnx.load(result.saved / "model.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert [node.name for node in saved.graph.node] == ["third"]
    inputs = dict(np.load(result.saved / "inputs.npz"))
    assert not onnxsmith.verify(saved, "onnxruntime", target="reference", inputs=inputs)


def test_a_fault_that_needs_its_neighbour_is_saved_with_it(monkeypatch, tmp_path):
    def mul(a, b):
        return a - b if a.node.op == "tanh" else a * b

    monkeypatch.setitem(DEFINITIONS, ("", "Mul"), Definition("", "Mul", mul))
    onnxsmith.verify(model(CHAIN % "Mul", w=W), "onnxruntime", target="reference", output=tmp_path)
    assert [n.name for n in onnx.load(tmp_path / "model.onnx").graph.node] == ["second", "third"]


def test_two_models_part_at_the_node_that_differs():
    first, second = model(CHAIN % "Mul", w=W), model(CHAIN % "Sub", w=W)
    assert "'third'" in onnxsmith.verify(first, second, target="reference").divergence
    assert onnxsmith.verify(first, second, target="reference", tolerance=10)


def test_the_first_nan_is_found():
    proto = model("(float[n] x) => (float[n] y) {a = Neg(x) [root] b = Sqrt(a) y = Exp(b)}")
    for x, place in (1, "node 'root' (Sqrt)"), (np.nan, "input 'x'"):
        inputs = {"x": np.float32([x])}
        result = onnxsmith.verify(proto, "onnxruntime", target="reference", inputs=inputs)
        assert result.ok
        assert result.first_nan.startswith(place)


def test_random_outputs_are_left_out_and_reported():
    proto = model("(float[n] x) => (float[n] y, float[n] r) {y = Neg(x) r = RandomNormalLike(x)}")
    result = onnxsmith.verify(proto, "onnxruntime", target="reference")
    assert result.ok
    assert result.random == ["r"]


def test_the_reference_does_not_judge_itself():
    with pytest.raises(onnxsmith.OnnxsmithError, match="own judge"):
        onnxsmith.verify(model(CHAIN % "Mul", w=W), target="reference")


def test_an_output_that_is_listed_twice():
    proto = model("(float[n] x) => (float[n] y, float[n] y) {y = Neg(x)}")
    assert onnxsmith.verify(proto, "onnxruntime", target="reference")


def test_a_sequence_as_a_fixed_value():
    proto = model("(seq(float[4]) s) => (float[?] y) {y = ConcatFromSequence<axis=0>(s)}")
    assert onnxsmith.verify(proto, "onnxruntime", target="reference", values={"s": [W, W]})
