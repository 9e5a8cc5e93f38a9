"""Operators that pick elements by their values."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import control, ops
from onnxsmith.core.dtypes import INT64, is_float
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.operators.arguments import expect_rank
from onnxsmith.operators.registry import operator


@operator("TopK")
def top_k(x: Tensor, k: Tensor, *, axis: int, largest: int, sorted: int) -> list[Tensor]:
    count, size = k.dim(low=0), x.shape[x.axis(axis)]
    ops.require(shapes.le(count, size), f"cannot take the top {count} of {size} elements")
    if count == 1 and largest:
        order = ops.argmax(x, axis, keepdims=True)
    else:
        order = ops.argsort(x, axis, descending=bool(largest)).narrow(axis, 0, count)
    return [ops.take_along_axis(x, order, axis), order]


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    flat = ops.nonzero(x != ops.zeros([], x.dtype))
    if not x.rank:
        return ops.full([0, flat.size], 0)
    rows = []
    for size in reversed(x.shape[1:]):
        outer = flat / size
        rows.append(flat - outer * size)
        flat = outer
    return ops.stack([flat, *reversed(rows)])


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    expect_rank(condition, 1, "the condition")
    x, axis = _along(x, axis)
    return ops.gather(x, ops.nonzero(condition[: x.shape[axis]]), axis=axis)


def _along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """Without an axis, these operators work on the flattened tensor."""
    return (x.reshape([x.size]), 0) if axis is None else (x, x.axis(axis))


@operator("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int) -> list[Tensor]:
    x, axis = _along(x, axis)
    slices = x.move_axis(axis, 0)
    count = slices.shape[0]
    rows = slices.reshape([count, shapes.product(slices.shape[1:])])
    order, step = _sort_rows(rows), ops.iota(count)

    # In sorted order, a group of equal rows starts wherever a row differs from the one before.
    row, previous = (ops.gather(rows, ops.gather(order, i)) for i in (step, step - 1))
    same = row == previous
    if is_float(x.dtype):
        same |= ops.isnan(row) & ops.isnan(previous)
    is_start = (step == 0) | ~ops.min(same, 1)
    firsts = ops.gather(order, ops.nonzero(is_start))
    groups = ops.cumulative("add", is_start.cast(INT64), 0) - 1

    if not sorted:
        by_appearance = ops.argsort(firsts)
        firsts = ops.gather(firsts, by_appearance)
        groups = ops.gather(ops.argsort(by_appearance), groups)
    inverse = ops.scatter(ops.full([count], 0), groups, order)
    counts = ops.scatter(ops.full(firsts.shape, 0), as_tensor(1), groups, combine="add")
    return [ops.gather(x, firsts, axis=axis), firsts, inverse, counts]


def _sort_rows(rows: Tensor) -> Tensor:
    """The lexicographic order, by one stable sort for each column from the last to the first."""
    count, width = rows.shape
    if width == 1:
        return ops.argsort(rows[:, 0])

    def by_column(step: Tensor, carried: list[Tensor]) -> control.Iteration:
        keys = ops.gather(rows, carried[0], -1 - step)
        return control.Iteration([ops.gather(carried[0], ops.argsort(keys))])

    (order,), _ = control.loop(by_column, [ops.iota(count)], width)
    return order
