"""The walk: checks against schemas, errors, functions, options and limits."""

import json

import numpy as np
import pytest
from onnx import helper

import onnxsmith
from onnxsmith import files
from onnxsmith.core.builder import Builder
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.graph import TensorType
from onnxsmith.core.tensor import Tensor
from onnxsmith.engine.preparing import prepare
from onnxsmith.errors import (
    DefinitionError,
    InputError,
    ModelError,
    OnnxsmithWarning,
    ShapeError,
    UnsupportedError,
)
from onnxsmith.files.limits import MAX_NESTING, MAX_RANK
from onnxsmith.operators import NeedsShapeError, registry, trace_model, trace_node
from onnxsmith.runtime.ports import Port
from onnxsmith.shapes import symbol
from tests.support.models import assert_same, check, model, normal

UNARY = "(float[n,4] x) => (float[] y)"
LOCAL = {"local": 1}


def traced(proto, **options):
    return trace_model(files.load(proto), **options)


def function(signature, body):
    return f' <domain: "local", opset_import: ["": 21, "local": 1]> {signature} {{{body}}}'


@pytest.mark.parametrize(
    ("node", "complaint"),
    [
        ("y = Add(x)", "1 inputs.* at least 2"),
        ("y = Relu(x, x)", "2 inputs.* at most 1"),
        ("y, z = Relu(x)", "2 outputs"),
        ('y = Add(x, "")', "inputs"),
        ("y = Relu<slope = 1>(x)", "no attribute 'slope'"),
        ('y = Softmax<axis = "last">(x)', "'axis' must be of type INT"),
        ("y = Concat(x, x)", "'axis' is missing"),
        ("y = Add(x, whole)", "differ in type"),
        ("y = Sqrt(whole)", "cannot be int64"),
        ("y = Softmax<axis = 2>(x)", "axis 2 is out of range"),
    ],
)
def test_a_node_that_breaks_its_schema_is_refused_by_name(node, complaint):
    with pytest.raises(ModelError, match=f"node 'culprit'.*{complaint}"):
        traced(model(f"{UNARY} {{[culprit] {node}}}", whole=np.arange(4)))


def test_an_error_lists_the_inputs():
    with pytest.raises(ShapeError) as caught:
        traced(model(f"{UNARY} {{[act] y = PRelu(x, slope)}}", slope=normal(3)))
    assert str(caught.value).splitlines()[1:] == [
        "  input 'x': float32[n, 4]",
        "  input 'slope': float32[3]",
    ]


def test_all_unknown_operators_come_in_one_message():
    text = UNARY + "{[first] a = Frob(x) b = Frob(a) y = local.Outer(b)}"
    text += function("Outer (a) => (b)", "b = local.Twiddle(a)")
    with pytest.raises(UnsupportedError, match=r"(?s)Frob: .*first.*1 more.*local.Twiddle"):
        traced(model(text, domains=LOCAL))


def test_a_node_that_no_output_needs_is_left_alone():
    assert traced(model(UNARY + "{unused = Frob(x) y = Neg(x)}")).outputs[0].shape == ("n", 4)


def test_functions_take_attributes_defaults_and_omitted_inputs():
    text = (
        UNARY
        + """{
        a = local.Act<slope = 0.5>(x) b = local.Act(a) top = ReduceMean<keepdims = 0>(x)
        y = local.Act(b, top)
    }"""
    )
    body = 't = LeakyRelu<alpha: float = @slope>(v) r = Clip(t, "", high)'
    text += function("Act <slope: float = 0.25> (v, high) => (r)", body)
    check(model(text, domains=LOCAL), {"x": normal(3, 4)})


def test_recursion_is_refused():
    text = UNARY + "{y = local.Ping(x)}" + function("Ping (a) => (b)", "b = local.Pong(a)")
    text += function("Pong (a) => (b)", "b = local.Ping(a)")
    with pytest.raises(ModelError, match="recursive: Ping calls Pong calls Ping"):
        traced(model(text, domains=LOCAL))


@pytest.mark.parametrize(
    "node", ["y = HardSwish(x)", "y = LayerNormalization<epsilon = 0.1>(x, scale)"]
)
def test_an_operator_without_a_definition_uses_the_standards_body(monkeypatch, node):
    for name in "HardSwish", "LayerNormalization":
        monkeypatch.delitem(registry.DEFINITIONS, ("", name))
    check(model(f"{UNARY} {{{node}}}", scale=normal(4)), {"x": normal(3, 4)})


def test_functions_that_multiply_are_refused_before_they_are_expanded():
    text = UNARY + "{y = local.F0(x)}" + function("F12 (a) => (b)", "b = Neg(a)")
    for level in range(12):
        calls = " ".join(f"v{i + 1} = local.F{level + 1}(v{i})" for i in range(5))
        text += function(f"F{level} (v0) => (v5)", calls)
    with pytest.raises(UnsupportedError, match="nodes; the limit is"):
        traced(model(text, domains=LOCAL))


def nested(depth):
    nodes = "r0 = Neg(x)"
    for level in range(depth):
        other = f"b () => (e{level}) {{e{level} = Abs(x)}}"
        then = f"a () => (r{level}) {{{nodes}}}"
        nodes = f"r{level + 1} = If(c) <then_branch = {then}, else_branch = {other}>"
    return model(f"(bool c, float[2] x) => (float[2] r{depth}) {{{nodes}}}")


def test_the_limit_on_nesting():
    compiled = onnxsmith.compile(nested(MAX_NESTING), target="reference")
    x = normal(2)
    assert compiled.run({"c": np.array(True), "x": x})[0].tolist() == (-x).tolist()
    with pytest.raises(UnsupportedError, match="nested"):
        traced(nested(MAX_NESTING + 1))


def test_the_limit_on_rank():
    with pytest.raises(UnsupportedError, match=f"rank {MAX_RANK + 2}; the limit"):
        traced(model(UNARY + "{y = Unsqueeze(x, axes)}", axes=np.arange(MAX_RANK)))


def test_sizes_without_a_usable_name_are_each_their_own():
    proto = model("(float[1,1,1,1,1,n] x) => (float[] y) {y = Neg(x)}")
    sizes = [-1, -1, "?", "?", "two words", "n"]
    proto.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", 1, sizes))
    assert traced(proto).outputs[0].shape == ("x_0", "x_1", "x_2", "x_3", "x_4", "n")
    assert traced(proto, dims={"two words": 7, "x_0": 2}).outputs[0].shape[::4] == (2, 7)


PAIR = """(float[n,4] a, float[n,4] b, int64[1] axes) => (float[] y) {
    s = Add(a, b) y = Squeeze(s, axes)
}"""


def test_options_fix_and_cut_the_graph():
    result = traced(model(PAIR), dims={"n": 1}, values={"axes": 0})
    assert [str(port) for port in result.outputs] == ["y: float32[4]"]
    assert [port.name for port in result.inputs] == ["a", "b"]
    result = traced(model(PAIR), shapes={"a": ["m", 1, 1]}, outputs=["s"])
    assert result.outputs[0].shape == ("m", "n", 4)
    result = traced(model(PAIR), apart=True, outputs=["a", "b"])
    assert [port.shape[0] for port in result.outputs] == ["a_0", "b_0"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"dims": {"batch": 1}}, "no input has a dimension 'batch'.*: n"),
        ({"dims": {"n": -1}}, "whole number"),
        ({"shapes": {"axis": [1]}}, "no input 'axis'.*'axes'"),
        ({"values": {"axes": 0.5}}, "does not fit"),
        ({"values": {"axes": [0, 1]}}, r"shape \[2\]"),
        ({"outputs": ["t"]}, "no value 't'"),
    ],
)
def test_wrong_options_are_named(options, complaint):
    with pytest.raises(InputError, match=complaint):
        traced(model(PAIR), **options)


def test_an_input_of_unknown_rank_asks_for_a_shape():
    proto = model("(float[] x) => (float[] y) {y = Neg(x)}")
    with pytest.raises(NeedsShapeError) as caught:
        traced(proto)
    assert caught.value.unranked == ("x",)
    check(proto, {"x": normal()}, {"x": normal(2, 3)})


def test_a_stale_declaration_is_a_warning():
    with pytest.warns(OnnxsmithWarning, match=r"'y' is declared as .* but is float32\[n, 4\]"):
        traced(model("(float[n,4] x) => (float[n,5] y) {y = Neg(x)}"))


def test_weights_are_named_and_small_numbers_are_constants():
    text = UNARY + "{a = Mul(x, w) b = Add(a, one) y = Gather(b, rows)}"
    graph = traced(model(text, w=normal(4), one=np.float32(1), rows=np.array([0, 0]))).graph
    assert [node.params["source"].name for node in graph.nodes if node.op == "weight"] == ["w"]


def test_ports_survive_json():
    text = "(optional(seq(float[?,3])) x) => (seq(float[]) y) {y = OptionalGetElement(x)}"
    (port,) = traced(model(text)).inputs
    assert (str(port), port.count) == ("x: optional sequence of float32[?, 3]", 3)
    assert Port.from_json(json.loads(json.dumps(port.to_json()))) == port


def test_one_node_is_traced_at_its_own_opset():
    (node,) = files.load(model(UNARY + "{y = Unsqueeze<axes = [1]>(x)}", opset=11)).graph
    with Builder() as builder:
        x = Tensor(builder.input(TensorType(FLOAT32, (symbol("k"), 2))))
        assert trace_node(node, [x], {"": 11})[0].shape == (symbol("k"), 1, 2)


def test_a_long_chain_needs_no_recursion():
    nodes = " ".join(f"t{i + 1} = Add(t{i}, t0)" for i in range(3000))
    proto = model(f"(float[n] t0) => (float[n] t3000) {{{nodes}}}")
    proto.graph.node.reverse()
    assert len(traced(proto).graph.nodes) == 3001


def test_a_clash_parts_only_the_axes_that_clash():
    graph = """(float[b,n] x, float[b,n] p, float[b,n] q) => (y, z) {y = Neg(x) z = Add(p, q)}"""
    variants = prepare(model(graph), "reference")
    for lengths in (3, 0, 0), (3, 2, 2), (3, 1, 2), (4, 4, 1), (3, 0, 0):
        feeds = {name: normal(2, n) for name, n in zip("xpq", lengths)}
        assert_same(variants.run(feeds), [-feeds["x"], feeds["p"] + feeds["q"]])
    shapes = [[port.shape for port in variant.inputs] for variant in variants.loaded()]
    assert [[len(set(column)) for column in zip(*ports)] for ports in shapes] == [
        [1, 1],
        [1, 2],
        [1, 3],
    ]


def test_a_bug_in_a_definition_is_not_blamed_on_the_model(monkeypatch):
    """Nor does it pass for a branch that suits other shapes."""
    broken = registry.Definition("", "Neg", lambda x: x.shape[7])
    monkeypatch.setitem(registry.DEFINITIONS, ("", "Neg"), broken)
    graph = """(bool c, float[n] x) => (y) {
        y = If(c) <then_branch = a () => (p) {[inner] p = Neg(x)},
                   else_branch = b () => (q) {q = Abs(x)}>}"""
    with pytest.raises(DefinitionError, match=r"'inner'.*definition.*IndexError"):
        traced(model(graph))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('FusedMatMul("", x)', "required input a is missing"),
        ("BiasGelu(s, x)", "cannot be sequence of float32"),
        ("Attention(x, x)", "'num_heads' is missing"),
        ('Attention<num_heads = "2">(x, x)', "'num_heads' must be of type INT"),
    ],
)
def test_an_operator_without_a_schema_is_checked_too(node, message):
    graph = f"(float[3,3] x) => (y) {{s = SequenceConstruct(x) y = com.microsoft.{node}}}"
    with pytest.raises(ModelError, match=message):
        traced(model(graph, domains={"com.microsoft": 1}))
