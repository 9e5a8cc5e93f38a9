"""Reductions and running results along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from onnxsmith import shapes
from onnxsmith.core import control, ops
from onnxsmith.core.dtypes import FLOAT64, INT64, is_float, wide_float
from onnxsmith.core.primitives import identity
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.operators.registry import operator

#: Takes a tensor, the axes to reduce and whether to keep them.
Reduction = Callable[[Tensor, Sequence[int], bool], Tensor]


def _define_reduction(name: str, reduction: Reduction) -> None:
    @operator(name)
    def reduce(
        x: Tensor, axes: Tensor | None = None, *, keepdims: int, noop_with_empty_axes: int
    ) -> Tensor:
        listed = [] if axes is None or axes.size == 0 else axes.ints()
        if not listed and not noop_with_empty_axes:
            listed = list(range(x.rank))
        return reduction(x, sorted({x.axis(axis) for axis in listed}), bool(keepdims))


def _in_floats(reduction: Reduction) -> Reduction:
    def reduce(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
        return reduction(x if is_float(x.dtype) else x.cast(FLOAT64), axes, keepdims).cast(x.dtype)

    return reduce


def _mean(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    """Neither the count nor the sum has to fit a small integer type."""
    wide = x if is_float(x.dtype) or x.dtype.itemsize == 8 else x.cast(INT64)
    return ops.mean(wide, axes, keepdims).cast(x.dtype)


def _log_sum_exp(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    peak = ops.max(x, axes, keepdims=True)
    shift = ops.where(abs(peak) < math.inf, peak, 0)
    result = ops.log(ops.sum(ops.exp(x - shift), axes, keepdims=True)) + shift
    return result if keepdims else result.squeeze(*axes)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": ops.sum,
    "ReduceProd": ops.prod,
    "ReduceMax": ops.max,
    "ReduceMin": ops.min,
    "ReduceMean": _mean,
    "ReduceSumSquare": lambda x, axes, keep: ops.sum(x * x, axes, keep),
    "ReduceL1": lambda x, axes, keep: ops.sum(abs(x), axes, keep),
    "ReduceL2": _in_floats(lambda x, axes, keep: ops.sqrt(ops.sum(x * x, axes, keep))),
    "ReduceLogSum": _in_floats(lambda x, axes, keep: ops.log(ops.sum(x, axes, keep))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
}
for _row in _REDUCTIONS.items():
    _define_reduction(*_row)


def _position(combine: str, x: Tensor, axis: int, keepdims: int, last: int) -> Tensor:
    if not last:
        return ops.argreduce(combine, x, axis, bool(keepdims))
    from_end = ops.argreduce(combine, ops.flip(x, axis), axis, bool(keepdims))
    return as_tensor(x.shape[axis] - 1) - from_end


@operator("ArgMax")
def arg_max(x: Tensor, *, axis: int, keepdims: int, select_last_index: int) -> Tensor:
    return _position("max", x, axis, keepdims, select_last_index)


@operator("ArgMin")
def arg_min(x: Tensor, *, axis: int, keepdims: int, select_last_index: int) -> Tensor:
    return _position("min", x, axis, keepdims, select_last_index)


def _running(combine: str, x: Tensor, along: Tensor, exclusive: int, reverse: int) -> Tensor:
    axis = x.axis(along.reshape([]).ints()[0])
    x = ops.flip(x, axis) if reverse else x
    if exclusive:
        shift = [int(i == axis) for i in range(x.rank)]
        x = ops.pad(x, shift, [-n for n in shift], identity(combine, x.dtype))
    result = ops.cumulative(combine, x, axis)
    return ops.flip(result, axis) if reverse else result


@operator("CumSum")
def cum_sum(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    return _running("add", x, axis, exclusive, reverse)


@operator("CumProd")
def cum_prod(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    return _running("mul", x, axis, exclusive, reverse)


@operator("LogCumSumExp")
def log_cum_sum_exp(x: Tensor, *, axis: int) -> Tensor:
    """No one shift keeps every prefix in range, so each turn joins spans in pairs."""
    axis = x.axis(axis)
    size = x.shape[axis]

    def double(_: Tensor, carried: list[Tensor]) -> control.Iteration:
        sums, span = carried
        earlier = ops.gather(sums, ops.maximum(ops.iota(size) - span, 0), axis=axis)
        joined = ops.where(ops.positions(x.shape, axis) < span, sums, _log_add_exp(earlier, sums))
        return control.Iteration([joined, 2 * span], proceed=2 * span < size)

    start = x.cast(wide_float(x.dtype))
    turns = max(shapes.bounds(size)[1] - 1, 0).bit_length()
    (result, _), _ = control.loop(double, [start, as_tensor(1)], turns)
    return result.cast(x.dtype)


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    gap = ops.where(a == b, 0, abs(a - b))  # Equal infinities would give NaN.
    return ops.maximum(a, b) + ops.log1p(ops.exp(-gap))
