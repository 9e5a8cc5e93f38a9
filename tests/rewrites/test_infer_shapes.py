"""Inferred shapes, evaluated at several sizes, against those that onnxruntime computes."""

import numpy as np
import onnx
import pytest
from onnx import helper

import onnxsmith
from tests.support.models import model, normal, run_onnxruntime


def shapes_of(graph):
    def sizes(type):
        dims = type.tensor_type.shape.dim
        listed = [d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in dims]
        return listed if type.tensor_type.HasField("shape") else None

    return {v.name: sizes(v.type) for v in (*graph.input, *graph.value_info, *graph.output)}


def ints(*values):
    return np.array(values, np.int64)


CONSTANTS = {"zero": ints(0), "one": ints(1), "two": ints(2), "rest": ints(-1), "back": ints(-3)}
CASES = {
    "reshape": "s = Shape<end = 1>(x) t = Concat<axis = 0>(rest, s) y = Reshape(x, t)",
    "slice": "y = Slice(x, back, rest, two)",
    "strided": "y = Slice(x, rest, back, two, rest)",
    "pad to a multiple": """w = Shape<start = 2>(x) extra = Mod(w, two)
        pads = Concat<axis = 0>(zero, extra) y = Pad(x, pads, "", two)""",
    "range": """s = Size(x) first = Squeeze(one) step = Squeeze(two) y = Range(first, s, step)""",
    "pool": "y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x)",
    "broadcast": "empty = Slice(x, zero, zero, one) y = Add(x, empty)",
    "if": """w = Shape<start = 2>(x) c = Greater(w, two)
        y = If(c) <then_branch = a () => (r) {r = Concat<axis = 2>(x, x)},
                   else_branch = b () => (r) {r = Neg(x)}>""",
    "loop": """m = Shape<start = 2>(x)
        last, y = Loop(m, "", x) <body = b (int64 i, bool on, float[] v) => (go, u, each) {
            go = Identity(on) u = Add(v, x) each = Transpose(u) }>""",
    "sequence": """s = SplitToSequence<axis = 2>(x) y = ConcatFromSequence<axis = 0>(s)""",
}


@pytest.mark.parametrize("nodes", CASES.values(), ids=CASES)
def test_every_value_gets_its_true_shape(nodes):
    kind = "int64" if "Range" in nodes else "float"
    proto = model(f"(float[n,1,w] x) => ({kind}[] y) {{{nodes}}}", **CONSTANTS)
    result = onnxsmith.infer_shapes(proto)
    onnx.checker.check_model(result)
    inferred = shapes_of(result.graph)
    names = [name for node in proto.graph.node for name in node.output]
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    for n, w in (1, 1), (2, 2), (3, 5), (2, 8):
        for name, array in zip(names, run_onnxruntime(proto, {"x": normal(n, 1, w)})):
            if not isinstance(array, list):
                found = [eval(str(size), {"n": n, "w": w}) for size in inferred[name]]
                assert found == list(array.shape), name


def test_stale_declarations_are_replaced():
    proto = model("(float[n,3] x) => (float[1,3] y) <float[1,3] t> {t = Neg(x) y = Abs(t)}")
    assert shapes_of(onnxsmith.infer_shapes(proto).graph) == {name: ["n", 3] for name in "xty"}


def test_a_size_from_data_has_a_name_of_its_own():
    proto = model("(float[n] x) => (int64[1,4] y) {i = NonZero(x) y = Concat<axis = 1>(i, i)}")
    found = shapes_of(onnxsmith.infer_shapes(proto).graph)
    count = found["i"][1]
    assert count.isidentifier() and count != "n"
    assert found["y"] == [1, f"2*{count}"]


def test_requirements_shorten_formulas():
    text = """(float[n] x) => (float[] y) {
        n = Shape(x) part = Slice(table, zero, n) y = Add(x, part)
    }"""
    proto = model(text, table=normal(512), zero=ints(0))
    assert shapes_of(onnxsmith.infer_shapes(proto).graph)["part"] == ["n"]


def test_the_inputs_keep_their_odd_names_unless_options_change_them():
    proto = model("(float[1] x) => (float[] y) {y = Neg(x)}")
    sizes = ["past + 1", -1, "?", None, "n", 3]
    proto.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", 1, sizes))
    found = shapes_of(onnxsmith.infer_shapes(proto).graph)
    assert found == {"x": sizes, "y": ["past + 1", "x_1", "x_2", "x_3", "n", 3]}
    assert shapes_of(onnxsmith.infer_shapes(proto, dims={"n": 2}).graph)["x"][4] == 2
    found = shapes_of(onnxsmith.infer_shapes(proto, shapes={"x": ["batch", 3]}).graph)
    assert found["x"] == found["y"] == ["batch", 3]


def test_unknown_operators_are_stepped_over():
    text = """(float[n,3] x) => (float[n,8] y, float[] z, float[] w) <float[n,8] t> {
        t = local.Mystery(x) y = Relu(t) u = local.Mystery(x) z = Relu(u) w = Transpose(x)
    }"""
    found = shapes_of(onnxsmith.infer_shapes(model(text, domains={"local": 1})).graph)
    assert (found["t"], found["y"], found["z"], found["w"]) == (["n", 8], ["n", 8], None, [3, "n"])


def test_a_rank_that_depends_on_an_input_stays_unknown():
    text = """(float[n,1] x, int64[k] axes) => (float[] y) <float[n] t> {
        t = Squeeze(x, axes) y = Cast<to = 1>(t)
    }"""
    graph = onnxsmith.infer_shapes(model(text)).graph
    assert shapes_of(graph)["t"] is None
    assert graph.value_info[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT


def test_a_loops_body_is_not_given_the_shapes_of_its_first_step():
    text = """(int64 m, float[2] x) => (float[] y) {
        y = Loop(m, "", x) <body = b (int64 i, bool on, float[2] v) => (go, u) {
            go = Identity(on) u = Concat<axis = 0>(v, x) }>
    }"""
    result = onnxsmith.infer_shapes(model(text))
    found = shapes_of(result.graph.node[0].attribute[0].g)
    assert found["u"] == [f"{found['v'][0]} + 2"]
    (y,) = run_onnxruntime(result, {"m": np.array(3), "x": normal(2)})
    assert y.shape == (8,)


def test_names_and_notes_survive():
    proto = model("(float[n] x) => (float[n] y) {[flip] y = Neg(x)}")
    proto.doc_string = proto.graph.node[0].doc_string = proto.graph.output[0].doc_string = "kept"
    proto.graph.output[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    helper.set_model_props(proto, {"author": "somebody"})
    result = onnxsmith.infer_shapes(proto)
    assert (result.doc_string, result.metadata_props) == ("kept", proto.metadata_props)
    assert result.graph.output == proto.graph.output
    assert (result.graph.node[0].name, result.graph.node[0].doc_string) == ("flip", "kept")


def test_a_default_is_no_constant():
    graph = "(float[12] x, int64[2] to) => (int64[2] y) {r = Reshape(x, to)  y = Shape(r)}"
    result = onnxsmith.infer_shapes(model(graph, to=ints(3, 4)))
    assert not any(isinstance(size, int) for size in shapes_of(result.graph)["r"])
    assert run_onnxruntime(result, {"x": normal(12), "to": ints(2, 6)})[0].tolist() == [2, 6]


def test_weights_that_are_all_listed_as_inputs_are_constants():
    graph = "(float[12] x, int64[2] to, float[4] b) => (y) {r = Reshape(x, to) y = Add(r, b)}"
    result = onnxsmith.infer_shapes(model(graph, to=ints(3, 4), b=normal(4)))
    assert shapes_of(result.graph)["y"] == [3, 4]


def test_a_loop_keeps_a_size_that_two_inputs_name_alike():
    graph = """(float[n,d] x, float[d] first, int64 count) => (y) {
        y = Loop(count, "", first) <body = b (int64 i, bool on, float[] v) => (go, u) {
            go = Identity(on) row = Gather(x, i) u = Add(v, row) }>}"""
    assert shapes_of(onnxsmith.infer_shapes(model(graph)).graph)["y"] == ["d"]
