"""What all rewrites get from the editor: axes set apart, annotations kept, and linear cost."""

import sys
from functools import partial

import numpy as np
import onnx
import pytest

import onnxsmith
from tests.support.converting import check_conversion, converted
from tests.support.models import assert_same, model, normal, run_onnxruntime
from tests.support.simplifying import operators, simplified

UNEQUAL = {"a": normal(2, 4), "b": normal(6, 4)}


@pytest.mark.parametrize(
    "nodes",
    [
        "p = Size(a)  q = Size(b)  d = Sub(q, p)  f = Cast<to=1>(d)  y = Mul(a, f)",
        "end = Shape<end=1>(a)  y = Slice(b, zero, end)",
        """p = Size(a)  q = Size(b)  same = Equal(p, q)
           y = If(same) <then_branch = t () => (float[?,4] u) {u = Neg(a)},
                         else_branch = e () => (float[?,4] v) {v = Mish(a)}>""",
    ],
)
def test_axes_of_one_name_may_differ(nodes):
    proto = model(f"(float[n,4] a, float[n,4] b) => (float[?,4] y) {{{nodes}}}", zero=[0])
    simplified(proto, UNEQUAL)
    check_conversion(proto, 11, UNEQUAL)


def test_a_decomposition_measures_each_axis_of_one_name():
    graph = "(float[1,1,n,n] x) => (float[1,1,2,2] y) {y = GridSample(x, grid)}"
    check_conversion(model(graph, grid=normal(1, 2, 2, 2) / 2), 11, {"x": normal(1, 1, 4, 6)})


def test_no_size_is_declared_as_a_number_because_two_axes_share_a_name():
    graph = """(float[n,4] a, float[n,4] b) => (int64[2] y) {
        start = Shape<end=1>(a)  rest = Slice(b, start, end)  y = Shape(rest)  r = Relu(b)}"""
    result = onnxsmith.infer_shapes(model(graph, end=[2**62]))
    rows = {info.name: info.type.tensor_type.shape.dim[0] for info in result.graph.value_info}
    assert (rows["r"].dim_param, rows["rest"].HasField("dim_value")) == ("n", False)
    assert_same(run_onnxruntime(result, UNEQUAL), [np.array([4, 4])])


def annotated(proto, **scales):
    for tensor, scale in scales.items():
        note = proto.graph.quantization_annotation.add(tensor_name=tensor)
        note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value=scale)
    return proto


def scales_of(proto):
    stored = {t.name: onnx.numpy_helper.to_array(t).item(0) for t in proto.graph.initializer}
    notes = proto.graph.quantization_annotation
    return {note.tensor_name: stored[note.quant_parameter_tensor_names[0].value] for note in notes}


SCALES = {"half": np.float32(0.5), "again": np.float32(0.5), "two": np.float32(2)}


@pytest.mark.parametrize(
    "rewrite", [simplified, partial(converted, opset=11), onnxsmith.infer_shapes]
)
def test_annotations_keep_their_tensors_and_parameters(rewrite):
    graph = """(float[n,3] x) => (float[n,3] y) {
        p = MatMul(x, w)  q = Mul(p, two)  i = Identity(q)  r = Mish(i)  y = Clip(r, half)}"""
    proto = model(graph, w=normal(3, 3), **SCALES)
    result = rewrite(annotated(proto, x="again", w="two", q="two", i="half", y="half"))
    assert scales_of(result) == {"x": 0.5, "w": 2, "q": 2, "i": 0.5, "y": 0.5}
    assert proto.graph.initializer[0] in result.graph.initializer


def test_an_annotation_follows_an_equal_value_and_goes_with_a_dead_one():
    graph = "(float[n] x) => (float[n] y) {r = Relu(x)  i = Identity(r)  d = Neg(x)  y = Sin(i)}"
    result = simplified(annotated(model(graph, **SCALES), i="half", d="two"))
    assert (operators(result), scales_of(result)) == (["Relu", "Sin"], {"r": 0.5})
    assert len(result.graph.initializer) == 1


def test_a_cut_keeps_the_annotations_of_what_is_left():
    graph = "(float[n] x) => (float[n] y) {r = Relu(x)  y = Sin(r)}"
    result = simplified(annotated(model(graph, **SCALES), x="half", r="two"), inputs=["r"])
    assert ([x.name for x in result.graph.input], scales_of(result)) == (["r"], {"r": 2})
    assert len(result.graph.initializer) == 1


def repeat(text, count, separator=" "):
    """`#` counts from 0, and `+` from 1."""
    return separator.join(text.replace("#", f"{i}").replace("+", f"{i + 1}") for i in range(count))


def chain_of_concats(n):
    nodes = repeat("x+ = Tanh(x#)  y+ = Concat<axis=1>(y#, x+)", n)
    return model(f"(float[n,8] x0, float[n,8] y0) => (float[n,?] y{n}) {{{nodes}}}")


def many_inputs(n):
    nodes = f"{repeat('t# = Identity(x#)', n)} y = Concat<axis=-1>({repeat('t#', n, ',')})"
    return model(f"({repeat('float[2] x#', n, ',')}) => (float[?] y) {{{nodes}}}")


def many_operands(n):
    inputs = repeat("float[n] x#", 3 * n, ",")
    return model(f"({inputs}) => (float[n] y) {{y = Max({repeat('x#', 3 * n, ',')})}}")


def many_pieces(n):
    nodes = f"s = SplitToSequence(x) {repeat('y# = SequenceAt(s, k#)', n)}"
    graph = f"(float[{n}] x) => ({repeat('float[1] y#', n, ',')}) {{{nodes}}}"
    return model(graph, **{f"k{i}": i for i in range(n)})


def many_names(n):
    nodes = repeat("s# = Shape(x#)  t# = Mul(s#, s#)  y# = Neg(x#)", n)
    outputs = repeat("float[n#,2] y#, int64[2] t#", n, ",")
    return model(f"({repeat('float[n#,2] x#', n, ',')}) => ({outputs}) {{{nodes}}}")


def many_transposes(n):
    nodes = repeat("x+ = Sin(x#)  y# = Transpose(x+)", n)
    return model(f"(float[n,2] x0) => ({repeat('float[2,n] y#', n, ',')}) {{{nodes}}}")


def chain_of_weights(n):
    nodes = f"{repeat('w+ = Sin(w#)', n)} y = Add(x, w{n})"
    return model(f"(float[2000] x) => (float[2000] y) {{{nodes}}}", w0=normal(2000))


def calls(job, *arguments):
    """A measure of the work that does not depend on the machine's load."""
    count = 0

    def note(*_):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        job(*arguments)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize(
    ("verb", "build"),
    [
        (onnxsmith.simplify, chain_of_concats),
        (onnxsmith.simplify, many_inputs),
        (onnxsmith.simplify, many_names),
        (onnxsmith.simplify, many_transposes),
        (onnxsmith.simplify, chain_of_weights),
        (partial(onnxsmith.convert, opset=10), many_inputs),
        (partial(onnxsmith.convert, opset=10), many_pieces),
        (onnxsmith.inspect, many_pieces),
        (onnxsmith.inspect, many_names),
        (onnxsmith.infer_shapes, many_operands),
    ],
)
def test_work_grows_in_step_with_the_model(verb, build):
    _, small, large = (calls(verb, build(n)) for n in (2, 50, 200))
    assert large < 4.5 * small
