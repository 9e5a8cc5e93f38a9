"""Ranks that depend on whether a size is 1, against onnxruntime."""

import itertools

import numpy as np
import pytest

import onnxsmith
from onnxsmith import files
from onnxsmith.errors import InputError
from onnxsmith.operators import trace_model
from tests.support.exports import check_exported, make
from tests.support.models import assert_same, check, model, normal, run_onnxruntime

WEIGHTS = {
    "w": normal(3, 3),
    "b": normal(3),
    "zero": [0],
    "one": [1],
    "flat": [-1],
    "first": np.int64(0),
}
GUARDED = """n = Shape<end = 1>(x) c = Equal(n, one)
    s = If(c) <then_branch = t () => (p) {p = Squeeze(x, zero)},
               else_branch = e () => (q) {q = Identity(x)}>"""
READERS = [
    "y = Identity(s)",
    "y = Add(x, s)",
    "y = Reshape(s, flat)",
    "m = MatMul(s, w) a = Add(m, b) y = Relu(a)",
    "y = Softmax<axis = 0>(s)",
    "y = Shape(s)",
    "y = Size(s)",
    "k = Shape(s) r = Neg(x) y = Reshape(r, k)",
    "y = ReduceSum<keepdims = 0>(s, zero)",
    "y = Transpose(s)",
    "u = Unsqueeze(s, zero) y = Concat<axis = 0>(u, u)",
    "f = Floor(s) i = NonZero(f) y = Squeeze(i)",
    "q = SequenceConstruct(s, s) y = ConcatFromSequence<axis = 0>(q)",
    """two = Constant<value_int = 2>()
       y = Loop(two, "", s) <body = l (int64 i, bool on, v) => (go, u) {
           go = Identity(on) u = Add(v, s)}>""",
]


def build(body, inputs="float[n,3] x"):
    proto = model(f"({inputs}) => (float[] y) {{{body}}}", **WEIGHTS)
    proto.graph.output[0].ClearField("type")
    return proto


def primitives(proto):
    """Tracing fails where a build would be needed for each size."""
    return [node.op for node in trace_model(files.load(proto)).graph.walk()]


def rows(*counts):
    return [{"x": normal(n, 3)} for n in counts]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("squeeze", ["s = Squeeze(x)", GUARDED])
def test_one_trace_serves_every_size(squeeze, reader):
    proto = build(f"{squeeze} {reader}")
    primitives(proto)
    check(proto, *rows(1, 2, 3))


@pytest.mark.parametrize("reader", READERS[:4])
def test_elementwise_work_and_products_need_no_branch(reader):
    assert "if" not in primitives(build(f"s = Squeeze(x) {reader}"))


@pytest.mark.parametrize(
    "reader",
    ["y = Neg(s)", "y = Shape(s)", "y = Reshape(s, flat)", "t = Transpose(s) y = Mul(t, t)"],
)
def test_several_sizes_may_be_1(reader):
    proto = build(f"s = Squeeze(x) {reader}", "float[a,2,c,d] x")
    primitives(proto)
    shapes = itertools.product((1, 3), [2], (1, 4), (0, 1, 5))
    check(proto, *({"x": normal(*shape)} for shape in shapes))


@pytest.mark.parametrize(
    ("reader", "target"), [("y = Shape(s)", "reference"), ("t = Transpose(s) y = Neg(t)", "cpu")]
)
def test_any_number_of_sizes_may_be_1(reader, target):
    proto = build(f"s = Squeeze(x) {reader}", "float[a,b,c,1,d,e,f,g] x")
    primitives(proto)
    shapes = ["11111111", "12113114", "21111111", "23212322", "11310121"]
    check(proto, *({"x": normal(*map(int, shape))} for shape in shapes), target=target)


def test_an_axis_that_does_not_lead_moves_the_others():
    proto = build("s = Squeeze(x) y = Add(s, b)", "float[3,n] x")
    check(proto, *({"x": normal(3, n)} for n in (1, 3)))


def test_a_reader_that_takes_one_rank_settles_it():
    proto = build("s = Squeeze(x) [turn] y = Transpose<perm = [1, 0]>(s)")
    compiled = check(proto, *rows(0, 2))
    assert compiled.outputs[0].shape == (3, "n")
    with pytest.raises(InputError, match="'turn'"):
        compiled.run(*rows(1))


@pytest.mark.parametrize("reader", ["Identity", "Shape"])
def test_a_requirement_of_one_case_binds_only_there(reader):
    proto = build(f"s = Squeeze(x) a = Add(s, z) y = {reader}(a)", "float[3,n] x, float[m] z")
    feeds = [{"x": normal(3, n), "z": normal(m)} for n, m in [(1, 3), (2, 2), (1, 1)]]
    compiled = check(proto, *feeds)
    with pytest.raises(InputError, match="broadcast"):
        compiled.run({"x": normal(3, 1), "z": normal(2)})


FOUND = "i = NonZero(x) t = Transpose(i) s = Squeeze(t)"
MASKS = [{"x": np.float32(mask)} for mask in ([0, 0, 0], [0, 1, 0], [1, 0, 2], [5])]


def test_a_count_from_data_may_be_1():
    proto = build(f"{FOUND} g = Gather(x, s) y = Exp(g)", "float[n] x")
    assert check(proto, *MASKS, target="cpu").interpreted == []


def test_branches_on_data_differ_in_rank_and_find_sizes():
    body = f"""m = ReduceMax<keepdims = 0>(x) c = Cast<to = 9>(m)
        v = If(c) <then_branch = t () => (s) {{{FOUND}}},
                   else_branch = e () => (q) {{q = NonZero(x)}}>
        y = Neg(v)"""
    proto = build(body, "float[n] x")
    primitives(proto)
    check(proto, *MASKS)


def test_a_loop_stacks_what_an_outer_size_shapes():
    body = """two = Constant<value_int = 2>()
        y = Loop(two, "") <body = l (int64 i, bool on) => (go, s) {
            go = Identity(on) s = Squeeze(x)}>"""
    primitives(proto := build(body))
    check(proto, *rows(1, 2))


def test_a_library_gives_the_true_rank(tmp_path):
    proto = build("s = Squeeze(x) y = Softmax<axis = 0>(s)")
    onnxsmith.export(proto, tmp_path, to="library")
    loaded = onnxsmith.load(tmp_path)
    for feeds in rows(1, 2):
        assert_same(loaded.run(feeds), run_onnxruntime(proto, feeds))


TWO_OUTPUTS = """(float[3,n] x) => (y, z) {s = Squeeze(x) y = Softmax<axis = -1>(s) z = Neg(x)}"""


def test_the_program_of_a_c_export_writes_the_true_rank(tmp_path):
    onnxsmith.export(proto := model(TWO_OUTPUTS), tmp_path, to="c")
    make(tmp_path)
    for n in 1, 2:
        check_exported(tmp_path, proto, {"x": normal(3, n)})


def test_state_keeps_the_rank_of_its_input():
    graph = """(float[n,3] x, float[n,3] h) => (float[n,3] y, float[n,3] next) {
        y = Add(x, h) next = Squeeze(y)}"""
    stream = onnxsmith.compile(model(graph), "reference", state={"next": "h"}).stream()
    x = normal(2, 3)
    assert_same([stream.run({"x": x})[0] for _ in range(2)], [x, 2 * x])
