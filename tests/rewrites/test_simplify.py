"""`simplify` as a whole: subgraphs, names, options and random models."""

import numpy as np
import onnx
import pytest

import onnxsmith
from tests.support.models import assert_same, model, normal, run_onnxruntime
from tests.support.random_graphs import random_model
from tests.support.simplifying import operators, simplified

X = {"x": normal(2, 3)}


def shape_of(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


def names(items):
    return [item.name for item in items]


@pytest.mark.parametrize("seed", range(40))
def test_random_models_keep_their_outputs_and_never_grow(seed):
    proto, feeds = random_model(seed)
    result = onnxsmith.simplify(proto)
    assert len(result.graph.node) <= len(proto.graph.node)
    old, new = (onnxsmith.compile(side, target="reference") for side in (proto, result))
    for inputs in feeds:
        assert_same(new.run(inputs), old.run(inputs), atol=1e-4)


def test_a_dead_branch_goes_and_the_live_one_moves_up():
    proto = model(
        """(float[n,3] x) => (float[n,3] y, float[n,3] z) {
            s = Shape <start=1> (x)
            c = Equal(s, three)
            y, u = If (c) <
                then_branch = a () => (float[n,3] t, float[n,3] e) <float[3] w = {1, 2, 3}> {
                    t = Add(x, w)  e = Identity(t) },
                else_branch = b () => (float[n,3] t, float[n,3] e) { t = Neg(x)  e = Abs(x) }>
            t = Relu(u)
            z = Mul(t, t)
        }""",
        three=[3],
    )
    result = simplified(proto)
    y = X["x"] + np.array([1, 2, 3], np.float32)
    assert_same(run_onnxruntime(result, X), [y, np.maximum(y, 0) ** 2])
    assert operators(result) == ["Add", "Relu", "Mul"]


def test_branches_are_simplified_and_share_nothing_with_each_other():
    proto = model(
        """(float[n,3] x, bool c) => (float[n,3] y) {
            r = Relu(x)
            u = If (c) <
                then_branch = a () => (float[n,3] t) { p = Relu(x) q = Neg(x) t = Add(p, q) },
                else_branch = b () => (float[n,3] e) { k = Neg(x) e = Identity(k) }>
            late = Neg(x)
            y = Sum(r, u, late)
        }"""
    )
    result = simplified(proto, *(X | {"c": np.array(c)} for c in (True, False)))
    branches = [operators(attribute.g) for attribute in result.graph.node[1].attribute]
    assert (operators(result), branches) == (
        ["Relu", "If", "Neg", "Sum"],
        [["Neg", "Add"], ["Neg"]],
    )


def test_a_loop_body_is_not_specialised_to_its_first_step():
    proto = model(
        """(float[2,3] x) => (float[?,3] y, int64[?,1] lengths) {
            y, lengths = Loop (trips, , x) <body = b (int64 i, bool go, float[?,3] state)
                    => (bool again, float[?,3] next, int64[1] length) {
                again = Identity(go)
                two = Constant <value_float=2.0> ()
                four = Mul(two, two)
                more = Mul(x, four)
                next = Concat <axis=0> (state, more)
                length = Shape <end=1> (state) }>
        }""",
        trips=3,
    )
    (loop,) = simplified(proto, X).graph.node
    assert operators(loop.attribute[0].g) == ["Identity", "Mul", "Concat", "Shape"]


def test_a_bad_index_in_a_branch_that_does_not_run_is_no_error():
    proto = model(
        """(bool c) => (float[?] y) { y = If (c) <
            then_branch = a () => (float[?] t) { t = Gather(w, far) },
            else_branch = b () => (float[?] e) { e = Neg(w) }> }""",
        w=(w := normal(3)),
        far=[7],
    )
    result = onnxsmith.simplify(proto)
    assert_same(run_onnxruntime(result, {"c": np.array(False)}), [-w])


def test_outputs_keep_their_names_when_they_are_equal_or_constant():
    nodes = "a = Relu(x) b = Relu(x) c = Identity(x) d = Shape <start=1> (x)"
    outputs = "float[n,3] a, float[n,3] b, float[n,3] c, int64[1] d"
    result = simplified(model(f"(float[n,3] x) => ({outputs}) {{{nodes}}}"), X)
    assert names(result.graph.output) == list("abcd")
    assert operators(result) == ["Relu", "Identity", "Identity", "Constant"]


def test_names_metadata_and_doc_strings_survive():
    nodes = "[layer] c = MatMul(x, w) [scale] d = Mul(c, two) [last] y = Relu(d)"
    proto = model(
        f"(float[n,3] x) => (float[n,3] y) {{{nodes}}}", w=normal(3, 3), two=np.float32(2)
    )
    proto.doc_string, proto.graph.node[0].doc_string = "a model", "a layer"
    proto.metadata_props.add(key="licence", value="none")
    proto.graph.node[0].metadata_props.add(key="scope", value="encoder")
    before = proto.SerializeToString()
    result = simplified(proto, X)
    layer = result.graph.node[0]
    assert (names(result.graph.node), list(layer.input)) == (["layer", "last"], ["x", "w"])
    assert (layer.output, layer.doc_string) == (["d"], "a layer")
    assert layer.metadata_props == proto.graph.node[0].metadata_props
    assert (result.doc_string, result.metadata_props) == ("a model", proto.metadata_props)
    assert proto.SerializeToString() == before


def test_unknown_operators_are_stepped_over_and_never_merged():
    nodes = "i = Identity(x) a = vendor.Draw(i) b = vendor.Draw(x) c = Identity(b) y = Add(a, c)"
    proto = model(f"(float[n,3] x) => (float[n,3] y) {{{nodes}}}", domains={"vendor": 1})
    assert operators(simplified(proto)) == ["Draw", "Draw", "Add"]


def test_equal_weights_are_stored_once_and_nearly_equal_ones_twice():
    u = normal(100, 3)
    near = u.copy()
    near[50, 1] += 1
    proto = model("(float[3] x) => (float[100,3] y) {y = Sum(x, u, v, w)}", u=u, v=u, w=near)
    assert names(simplified(proto, {"x": normal(3)}).graph.initializer) == ["u", "w"]


def test_a_default_input_can_still_be_overridden():
    graph = "(float[n,3] x, float k) => (float[n,3] y) {a = Mul(k, two) y = Mul(x, a)}"
    proto = model(graph, k=np.float32(0.5), two=np.float32(2))
    simplified(proto, X, X | {"k": np.array(3, np.float32)})


def test_weights_that_are_all_listed_as_inputs_become_constants():
    nodes = "p = MatMul(x, w) y = Add(p, b)"
    graph = f"(float[n,3] x, float[3,3] w, float[3] b) => (float[n,3] y) {{{nodes}}}"
    with pytest.warns(onnxsmith.OnnxsmithWarning, match="also inputs"):
        result = simplified(model(graph, w=normal(3, 3), b=normal(3)), X)
    assert (names(result.graph.input), operators(result)) == (["x"], ["Gemm"])


def test_a_false_declaration_is_corrected():
    graph = """(float[2,3] x) => (float[?,?] y) <float[6,1] r> {
        s = Shape(x) t = Gather(s, swap) r = Reshape(x, t) y = Relu(r)}"""
    with pytest.warns(onnxsmith.OnnxsmithWarning, match="'r' is declared"):
        assert operators(simplified(model(graph, swap=[1, 0]), X)) == ["Reshape", "Relu"]


SCALED = """(float[batch,3] x, float k) => (float[batch,3] y) {
    n = Size(x) f = Cast <to=1> (n) g = Mul(f, k) r = Relu(x) y = Div(r, g)}"""


def test_fixed_sizes_and_values_fold():
    result = simplified(model(SCALED), dims={"batch": 2}, values={"k": 0.5})
    assert operators(result) == ["Relu", "Div"]
    assert list(map(shape_of, (*result.graph.input, *result.graph.output))) == [[2, 3], [2, 3]]
    assert_same(run_onnxruntime(result, X), [np.maximum(X["x"], 0) / 3])


def test_a_fixed_size_can_be_freed():
    proto = model("(float[1,3] x) => (float[1,3] y) <float[1,3] r> {r = Relu(x) y = Neg(r)}")
    result = simplified(proto, shapes={"x": ["batch", 3]})
    assert shape_of(result.graph.output[0]) == ["batch", 3]
    assert_same(run_onnxruntime(result, X), [-np.maximum(X["x"], 0)])


def test_a_free_size_that_the_nodes_fix_is_reported():
    proto = model("(float[batch,3] x) => (float[3] y) {y = Reshape(x, flat)}", flat=[3])
    with pytest.warns(onnxsmith.OnnxsmithWarning, match="'batch' is free.*where it is 1"):
        simplified(proto)


def test_cutting_at_both_ends():
    front = simplified(model(SCALED), outputs=["r"])
    assert (names(front.graph.input), operators(front)) == (["x"], ["Relu"])
    back = simplified(model(SCALED), inputs=["r", "f"], shapes={"r": [2, 3]})
    assert (names(back.graph.input), operators(back)) == (["r", "f", "k"], ["Mul", "Div"])
    assert shape_of(back.graph.output[0]) == [2, 3]
    two = np.array(2, np.float32)
    assert_same(run_onnxruntime(back, {"r": X["x"], "f": two, "k": two}), [X["x"] / 4])


def test_cutting_at_one_of_two_outputs_of_a_node():
    nodes = "a, b = Split <num_outputs=2> (x) y = Sub(a, b)"
    result = simplified(model(f"(float[2,3] x) => (float[1,3] y) {{{nodes}}}"), inputs=["a"])
    assert_same(run_onnxruntime(result, X | {"a": X["x"][1:]}), [np.zeros((1, 3), np.float32)])


def test_an_unknown_name_is_refused():
    with pytest.raises(onnxsmith.OnnxsmithError, match="no value 'rr'"):
        onnxsmith.simplify(model(SCALED), inputs=["rr"])


def test_external_weights_are_folded_on_their_way_to_a_file(tmp_path):
    graph = "(float[n,3] x) => (float[n,900] y) {t = Transpose(w) y = MatMul(x, t)}"
    w = normal(900, 3)
    onnx.save(model(graph, w=w), tmp_path / "in.onnx", save_as_external_data=True)
    assert onnxsmith.simplify(tmp_path / "in.onnx", output=tmp_path / "out.onnx") is None
    result = onnx.load(tmp_path / "out.onnx")
    assert operators(result) == ["MatMul"]
    assert_same(run_onnxruntime(result, X), [X["x"] @ w.T])


def test_a_transpose_in_a_branch_does_not_hand_its_output_to_the_outer_graph():
    proto = model(
        """(float[2,3] x, bool c) => (float[2,3] y) {
            a = Transpose(x)  r = Relu(a)
            y = If (c) <then_branch = p () => (float[2,3] t) { t = Transpose(r) },
                        else_branch = q () => (float[2,3] e) { e = Neg(x) }>
        }"""
    )
    simplified(proto, X | {"c": np.array(True)})


def test_fixing_a_size_declares_no_shape_that_a_default_decides():
    graph = "(float[n,3] x, int64[2] s) => (float[?,?] y) {y = Reshape(x, s)}"
    result = simplified(model(graph, s=[3, 2]), X | {"s": np.array([6, 1])}, dims={"n": 2})
    assert not any(isinstance(size, int) for size in shape_of(result.graph.output[0]))


@pytest.mark.parametrize("rewrite", [onnxsmith.simplify, onnxsmith.infer_shapes])
def test_the_weights_of_the_input_are_never_replaced(tmp_path, rewrite):
    w = normal(3, 900)
    proto = model("(float[n,3] x) => (float[n,900] y) {y = MatMul(x, w)}", w=w)
    onnx.save(proto, tmp_path / "in.onnx", save_as_external_data=True, location="weights")
    with pytest.raises(onnxsmith.OnnxsmithError, match="holds the weights"):
        rewrite(tmp_path / "in.onnx", output=tmp_path / "weights")
    assert (tmp_path / "weights").read_bytes() == w.tobytes()
