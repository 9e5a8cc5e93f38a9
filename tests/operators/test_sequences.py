"""Sequences and optionals, against onnxruntime and Python's lists."""

import numpy as np
import pytest

import onnxsmith
from onnxsmith import files
from onnxsmith.errors import InputError, ShapeError
from onnxsmith.operators import trace_model
from tests.support.models import assert_same, check, model, normal

RAGGED = [normal(2, 3), normal(0, 3), normal(1, 3), normal(4, 3)]


def reference(graph):
    return onnxsmith.compile(model(graph), target="reference")


@pytest.mark.parametrize("element", ["float[?,3]", "float[]"])
def test_positions_that_come_from_data(element):
    proto = model(f"""(seq({element}) s, float[k,3] x, int64 at)
            => (float[] item, seq(float[]) more, seq(float[]) fewer, int64 length) {{
        item = SequenceAt(s, at) more = SequenceInsert(s, x, at) fewer = SequenceErase(more, at)
        length = SequenceLength(fewer)
    }}""")
    check(proto, *({"s": RAGGED, "x": normal(5, 3), "at": np.array(at)} for at in range(-4, 4)))


def test_elements_may_differ_in_rank():
    compiled = reference("""(seq(float[]) s, float[2,1,2] x) => (seq(float[]) y) {
        more = SequenceInsert(s, x) first = Constant<value_int = 0>() y = SequenceErase(more, first)
    }""")
    items, x = [normal(3), normal(), normal(2, 0), normal(1, 2, 1, 2)], normal(2, 1, 2)
    assert_same(compiled.run({"s": items, "x": x}), [[*items[1:], x]])


def test_a_known_sequence_leaves_no_nodes():
    proto = model("""(float[n] a, float[2,2] b) => (float[n] y) <int64 last = {-1}> {
        s = SequenceConstruct(b, b) t = SequenceInsert(s, a) y = SequenceAt(t, last)
    }""")
    graph = trace_model(files.load(proto)).graph
    assert graph.outputs == graph.inputs[:1]


def test_picking_among_ranks_builds_for_each_position():
    proto = model("""(float[n] a, float[2,2] b, int64 at) => (float[] y) {
        s = SequenceConstruct(a, b) y = SequenceAt(s, at)
    }""")
    check(proto, *({"a": normal(3), "b": normal(2, 2), "at": np.array(at)} for at in (0, 1, -2)))


def test_a_position_out_of_range_is_an_error():
    compiled = reference(
        "(seq(float[?,3]) s, int64 at) => (float[] y) {[pick] y = SequenceAt(s, at)}"
    )
    for at in 4, -5:
        with pytest.raises(InputError, match=r"pick.*out of range"):
            compiled.run({"s": RAGGED, "at": np.array(at)})
    with pytest.raises(ShapeError, match="out of range"):
        reference("() => (seq(float[]) y) {s = SequenceEmpty() y = SequenceErase(s)}")


@pytest.mark.parametrize("shape", ["a,b,c", "2,5,3"])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("operands", ["(x)", ", keepdims = 0>(x)", "(x, two)", "(x, size)"])
def test_split_and_join(shape, axis, operands):
    call = operands if ">" in operands else f">{operands}"
    proto = model(f"""(float[{shape}] x, int64 size)
            => (seq(float[]) s, float[] y) <int64 two = {{2}}> {{
        s = SplitToSequence<axis = {axis}{call}
        y = ConcatFromSequence<axis = {axis}, new_axis = {int(">" in operands)}>(s)
    }}""")
    check(proto, *({"x": normal(2, 5, 3), "size": np.array(size)} for size in (1, 2, 7)))


@pytest.mark.parametrize("count", ["4", "k"])
def test_split_into_given_sizes(count):
    proto = model(f"""(float[a,b,2] x, int64[{count}] sizes) => (seq(float[]) s, float[] y) {{
        s = SplitToSequence<axis = 1>(x, sizes) y = ConcatFromSequence<axis = 1>(s)
    }}""")
    sizes = [np.array([0, 4, 0, 2]), np.array([3, 1, 2, 0])]
    compiled = check(proto, *({"x": normal(3, 6, 2), "sizes": s} for s in sizes))
    with pytest.raises(InputError):
        compiled.run({"x": normal(3, 5, 2), "sizes": sizes[0]})


@pytest.mark.parametrize("new_axis", [0, 1])
def test_joining_needs_elements_that_fit(new_axis):
    proto = model(f"""(seq(float[?,?]) s) => (float[] y) {{
        y = ConcatFromSequence<axis = 0, new_axis = {new_axis}>(s)
    }}""")
    compiled = check(proto, {"s": [normal(2, 3), normal(2, 3, seed=1)]})
    for items in [], [normal(2, 3), normal(3, 2)]:
        with pytest.raises(InputError):
            compiled.run({"s": items})


def test_sequence_map():
    proto = model("""(seq(float[?,3]) s, float[3] bias)
            => (seq(float[]) sums, seq(int64[]) shapes) {
        sums, shapes = SequenceMap(s, bias) <body = b (float[] x, float[] k)
                => (float[] y, int64[] z) {
            y = Add(x, k) z = Shape(x) }>
    }""")
    check(proto, *({"s": items, "bias": normal(3)} for items in (RAGGED, RAGGED[:1], [])))


def test_sequences_of_strings():
    compiled = reference("(seq(string[?]) s) => (string[] y) {y = ConcatFromSequence<axis = 0>(s)}")
    (joined,) = compiled.run({"s": [np.array(["a", "bc"]), np.array(["é"], object)]})
    assert joined.tolist() == ["a", "bc", "é"]


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (normal(2, 3), "pass a list"),
        ([normal(2, 3, dtype=np.float64)], "float64"),
        ([normal(2, 3), normal(2, 4)], r"element 1 .* shape \[2, 4\]"),
    ],
)
def test_an_ill_typed_sequence_is_refused(given, complaint):
    with pytest.raises(InputError, match=complaint):
        reference("(seq(float[?,3]) s) => (int64 n) {n = SequenceLength(s)}").run({"s": given})


def test_an_optional_input_has_a_fallback():
    compiled = reference("""(optional(float[n,2]) o, float[n,2] x) => (float[] y) {
        has = OptionalHasElement(o)
        y = If(has) <then_branch = a () => (r) {v = OptionalGetElement(o) r = Add(v, x)},
                     else_branch = b () => (r) {r = Neg(x)}>
    }""")
    x = normal(3, 2)
    assert_same(compiled.run({"o": x, "x": x}), [x + x])
    assert_same(compiled.run({"o": None, "x": x}), [-x])


def test_reading_an_empty_optional_is_an_error():
    compiled = reference("(optional(float[2]) o) => (float[2] y) {y = OptionalGetElement(o)}")
    with pytest.raises(InputError, match="optional is empty"):
        compiled.run({"o": None})


def test_a_loop_fills_an_empty_optional():
    compiled = reference("""(int64 m, float[n] x) => (optional(float[]) y) {
        none = Optional<type = float[]>()
        y = Loop(m, "", none) <body = g (int64 i, bool on, optional(float[]) o) => (go, p) {
            go = Identity(on) has = OptionalHasElement(o)
            v = If(has) <then_branch = a () => (r) {old = OptionalGetElement(o) r = Add(old, x)},
                         else_branch = b () => (r) {r = Identity(x)}>
            p = Optional(v) }>
    }""")
    x = normal(3)
    for count, want in (0, None), (1, x), (3, x + x + x):
        assert_same(compiled.run({"m": np.array(count), "x": x}), [want])
