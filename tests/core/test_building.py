"""Interning, folding, requirements, control flow and the text form of core graphs."""

import numpy as np
import pytest

from onnxsmith.core import control, ops
from onnxsmith.core.builder import Builder
from onnxsmith.core.dtypes import BOOL, FLOAT32, INT8, INT64
from onnxsmith.core.evaluator import Evaluator
from onnxsmith.core.graph import Origin, TensorType
from onnxsmith.core.tensor import NeedsValueError, Tensor, as_tensor
from onnxsmith.core.text import format_graph
from onnxsmith.errors import InputError, ShapeError
from onnxsmith.shapes import symbol

N, M = symbol("n"), symbol("m")


@pytest.fixture
def builder():
    with Builder() as builder:
        yield builder


@pytest.fixture
def x(builder):
    return Tensor(builder.input(TensorType(FLOAT32, (N,)), "x"))


def run(builder, results, *arrays):
    graph = builder.finish([result.node for result in results])
    return [array.tolist() for array in Evaluator().run(graph, arrays)]


def floats(*values):
    return np.array(values, np.float32)


def test_equal_nodes_are_one(x):
    assert (ops.exp(x) + 1).node is (ops.exp(x) + 1).node
    assert ops.nonzero(x).shape == ops.nonzero(x).shape


def test_constants_compare_by_type_and_bits(builder):
    lookalikes = [np.float32(0), np.float32(-0.0), np.int32(0), floats(0)]
    assert len({ops.constant(value).node for value in lookalikes}) == 4
    assert ops.constant(np.nan).node is ops.constant(np.nan).node


def test_numbers_that_python_holds_equal_stay_apart(builder):
    lookalikes = [as_tensor(value) for value in (0, 0.0, -0.0, False)] + [as_tensor(0, INT8)]
    assert len({tensor.node for tensor in lookalikes}) == 5
    assert as_tensor(0, FLOAT32).node is as_tensor(0.0).node


def test_random_nodes_neither_merge_nor_fold(builder):
    first, second = ops.random([2]), ops.random([2])
    assert first.node is not second.node
    assert not (first + 1).is_constant


def test_small_constants_fold_and_weights_stay_unread(builder):
    assert (ops.constant([1, 2]) * 3).node is ops.constant([3, 6]).node
    weight = ops.weight("w", FLOAT32, (2, 3), lambda: pytest.fail("the weight was read"))
    assert (weight.mT * 2).is_constant


def test_arithmetic_on_sizes_leaves_no_nodes(builder, x):
    sizes = ops.concat([ops.from_dims([N, 4]) * 2, ops.constant([1])])
    assert sizes.dims() == [2 * N, 8, 1]
    half = ops.ceil(as_tensor(N).cast(FLOAT32) / 2).cast(INT64)
    assert half.dim() == (N + 1) // 2


def test_a_size_that_may_wrap_is_computed_at_run_time(builder, x):
    wrapped = as_tensor(N).cast(INT8).cast(INT64)
    assert run(builder, [wrapped], np.zeros(200, np.float32)) == [-56]


def test_a_size_from_data_is_bound_at_run_time(builder):
    count = Tensor(builder.input(TensorType(INT64, ()), "count"))
    steps = ops.iota(count.dim(0))
    assert run(builder, [steps], np.array(3)) == [[0, 1, 2]]
    with pytest.raises(InputError, match="less than 0"):
        run(builder, [steps], np.array(-1))


def test_requirements_fail_as_early_as_they_can(builder, x):
    with pytest.raises(ShapeError, match="broadcast"):
        ops.full([2], 0.0) + ops.full([3], 0.0)
    total = x + Tensor(builder.input(TensorType(FLOAT32, (M,)), "y"))
    assert run(builder, [total], floats(1), floats()) == [[]]
    with pytest.raises(InputError, match="m = 3, n = 2"):
        run(builder, [total], floats(1, 2), floats(1, 2, 3))


def test_a_needed_value_names_what_it_depends_on(builder, x):
    axes = Tensor(builder.input(TensorType(INT64, (1,)), "axes"))
    with pytest.raises(NeedsValueError) as caught:
        (axes + N).ints()
    assert (caught.value.inputs, caught.value.symbols) == (("axes",), ("n",))


def test_a_constant_condition_traces_one_branch(x):
    (result,) = control.cond(ops.constant(True), lambda: [-x], lambda: pytest.fail("traced"))
    assert result.node is (-x).node


def test_branches_may_differ_in_size(builder, x):
    flag = Tensor(builder.input(TensorType(BOOL, ()), "flag"))
    (result,) = control.cond(flag, lambda: [ops.concat([x, x])], lambda: [-x])
    results = [result, as_tensor(result.size)]
    assert run(builder, results, floats(1), np.array(True)) == [[1, 1], 2]
    assert run(builder, results, floats(1), np.array(False)) == [[-1], 1]


def test_a_loop_widens_only_the_sizes_that_change(builder, x):
    def body(step, carried):
        same, growing = carried
        return control.Iteration([same + x, ops.concat([growing, same])], [step * 2])

    (same, growing), (steps,) = control.loop(body, [x, x], trips=N)
    assert same.shape == steps.shape == (N,) != growing.shape
    want = [[3, 6], [1, 2, 1, 2, 2, 4], [0, 2]]
    assert run(builder, [same, growing, steps], floats(1, 2)) == want
    assert run(builder, [same, growing, steps], floats()) == [[], [], []]


def test_the_text_form(builder, x):
    graph = builder.finish([ops.sum(ops.exp(x), keepdims=True).node, x[0].node])
    assert format_graph(graph).splitlines() == [
        "graph(%x: float32[n]):",
        "  require n >= 1",
        "  %0: float32[n] = exp(%x)",
        "  %1: float32[1] = reduce(%0, combine=add, axes=[0])",
        "  %2: float32[1] = slice(%x, starts=[0], steps=[1])",
        "  %3: float32[] = reshape(%2)",
        "  return %1, %3",
    ]


def test_a_node_that_stands_for_thousands_remembers_only_the_first(builder, x):
    """Or each node that is made from it would copy them all."""
    origins = tuple(Origin(f"node{index}", "MatMul") for index in range(2000))
    with builder.origin(*origins):
        assert ops.exp(x).node.origins == origins[:16]
