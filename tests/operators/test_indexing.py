"""Reductions, selection by value, gathers and scatters."""

import numpy as np
import pytest

import onnxsmith
from tests.support.models import assert_same, check, model, normal


def reference(graph, opset=21, **weights):
    return onnxsmith.compile(model(graph, opset, **weights), target="reference")


@pytest.mark.parametrize("op", ["Sum", "Prod", "Max", "Min", "L1", "L2", "Mean", "SumSquare"])
def test_integer_reductions(op):
    graph = f"(int32[m,n] x) => (int32[m] y) {{y = Reduce{op} <keepdims=0> (x, axes)}}"
    check(model(graph, axes=[-1]), {"x": np.array([[3, -4, 12], [-1, -2, -4]], np.int32)})


def test_a_mean_of_more_halves_than_a_half_can_count():
    compiled = reference("(float16[n] x) => (float16[1] y) {y = ReduceMean(x)}")
    assert compiled.run({"x": np.full(70_000, 3, np.float16)})[0] == 3


def test_log_sum_exp_with_infinities_and_large_numbers():
    x = np.array([[1000, 999], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 2]], np.float32)
    graph = "(float[m,n] x) => (float[m] y) {y = ReduceLogSumExp <keepdims=0> (x, axes)}"
    assert_same(reference(graph, axes=[1]).run({"x": x}), [np.logaddexp.reduce(x, 1)])


@pytest.mark.parametrize("size", [0, 1, 2, 37])
def test_running_log_sum_exp_over_a_wide_range(size):
    x = normal(2, size) * 300
    compiled = reference("(float[m,n] x) => (float[m,n] y) {y = LogCumSumExp <axis=1> (x)}", 29)
    assert_same(compiled.run({"x": x}), [np.logaddexp.accumulate(x, 1)])


def test_an_exclusive_sum_does_not_subtract():
    graph = "(float[n] x) => (float[n] y) {y = CumSum <exclusive=1, reverse=1> (x, axis)}"
    x = np.array([np.inf, 1e30, 1, 2], np.float32)
    check(model(graph, axis=0), {"x": x}, {"x": x[:0]})


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [1, 3])
def test_top_k_breaks_ties_by_position(largest, k):
    nodes = f"v, i = TopK <largest={largest}> (x, k)"
    proto = model(f"(float[m,n] x) => (float[m,?] v, int64[m,?] i) {{{nodes}}}", k=[k])
    check(proto, {"x": np.array([[1, 5, 5, 1, 5], [2, 2, 2, 2, 2]], np.float32)})


@pytest.mark.parametrize("attributes", ["", "<sorted=0>", "<axis=0>", "<axis=-1, sorted=0>"])
def test_unique(attributes):
    proto = model(f"(float[m,n] x) => (y, a, b, c) {{y, a, b, c = Unique {attributes} (x)}}")
    draws = np.random.default_rng(0)
    shapes = (9, 2), (2, 9), (1, 1)
    check(proto, *({"x": draws.integers(2, size=shape).astype(np.float32)} for shape in shapes))


@pytest.mark.parametrize("x", [np.zeros(0), np.array([np.nan, 1, np.nan, -0.0, 0])])
def test_unique_of_nothing_and_of_nans(x):
    compiled = reference("(double[n] x) => (y, a, b, c) {y, a, b, c = Unique(x)}")
    assert_same(compiled.run({"x": x}), np.unique(x, True, True, True))


def test_non_zero_at_several_sizes():
    proto = model("(float[a,b,c] x) => (int64[3,?] y) {y = NonZero(x)}")
    check(proto, *({"x": normal(*s).round()} for s in [(2, 3, 4), (1, 1, 1), (2, 0, 3)]))


def test_an_index_out_of_range_names_the_node():
    compiled = reference("(float[n] x) => (float y) {[last] y = Gather(x, i)}", i=3)
    with pytest.raises(onnxsmith.OnnxsmithError, match=r"'last'.*out of range"):
        compiled.run({"x": normal(3)})


def test_scatter_means_of_integers_round_down_and_do_not_overflow():
    nodes = 'y = ScatterElements <reduction="mean"> (x, i, u)'
    compiled = reference(f"(int64[3] x, int64[3] u) => (int64[3] y) {{{nodes}}}", 29, i=[0, 0, -2])
    big = 2**63 - 1
    (y,) = compiled.run({"x": np.array([big, -3, -7]), "u": np.array([big, big - 1, 0])})
    assert y.tolist() == [(3 * big - 1) // 3, -2, -7]


def test_reverse_sequence_with_empty_sequences():
    graph = "(float[t,b,2] x, int64[b] n) => (float[t,b,2] y) {y = ReverseSequence(x, n)}"
    x = normal(4, 3, 2)
    want = np.stack([x[:, 0], x[[1, 0, 2, 3], 1], x[::-1, 2]], 1)
    assert_same(reference(graph).run({"x": x, "n": np.array([0, 2, 4])}), [want])
