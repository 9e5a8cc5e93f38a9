"""Operators that cut parts out of a tensor or add a border to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxsmith import shapes
from onnxsmith.core import facts, ops
from onnxsmith.core.composites.interpolation import reflected
from onnxsmith.core.dtypes import INT64
from onnxsmith.core.tensor import Tensor, as_tensor, list_length
from onnxsmith.errors import ModelError, ShapeError
from onnxsmith.operators.arguments import choice, distinct_axes, expect_count, per_axis
from onnxsmith.operators.registry import operator
from onnxsmith.shapes import Dim


@operator("Slice")
def slice_(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    lists = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
    lengths = {name: items.size for name, items in lists.items() if items is not None}
    listed = ", ".join(f"{length} {name}" for name, length in lengths.items())
    count = list_length(ops.common_dim([*lengths.values()], f"it has {listed}"))
    if count > x.rank:
        raise ShapeError(f"it slices {count} axes of a {x.node.type}")
    along = distinct_axes(x, range(count) if axes is None else axes.ints())
    firsts, stops = (items.reshape([count]).dims() for items in (starts, ends))
    strides = [1] * count if steps is None else steps.reshape([count]).dims()
    for axis, start, stop, step in zip(along, firsts, stops, strides):
        if step == 1 and (window := _window(start, stop, x.shape[axis])):
            x = x.narrow(axis, *window)
            continue
        if not isinstance(step, int):
            x = _slice_by_any_step(x, axis, *map(as_tensor, (start, stop, step)))
            continue
        if step < 0 and not shapes.ge(start, -1).holds:
            # Unlike Python, a backward slice that starts before the front has the first element.
            start = shapes.maximum(start, -x.shape[axis])
        x = x.slice(axis, start, stop, step)
    return x


def _window(start: Dim, stop: Dim, size: Dim) -> tuple[Dim, Dim] | None:
    """The start and the length of a slice that moves, such as `x[i : i + 1]` in a loop."""
    if isinstance(start, int) or not (shapes.ge(start, 0).holds and shapes.le(start, stop).holds):
        return None
    if facts.proves(shapes.le(stop, size)):
        return start, stop - start
    if not isinstance(span := stop - start, int):
        return None
    first = shapes.minimum(start, size)
    return first, shapes.minimum(size - first, span)


def _slice_by_any_step(x: Tensor, axis: int, start: Tensor, stop: Tensor, step: Tensor) -> Tensor:
    ops.require_all(step != 0, "the step of a slice must not be 0")
    size, backward = as_tensor(x.shape[axis]), (step < 0).cast(INT64)
    first = ops.clamp(ops.where(start < 0, start + size, start), 0, size - backward)
    last = ops.clamp(ops.where(stop < 0, stop + size, stop), -backward, size - backward)
    return ops.gather(x, first + ops.iota(count_steps(last - first, step)) * step, axis=axis)


def count_steps(span: Tensor, step: Tensor) -> Dim:
    """How many of 0, step, 2*step, ... lie before `span`. Both are int64 scalars."""
    return ((ops.maximum(span * ops.sign(step), 0) + abs(step) - 1) / abs(step)).dim(low=0)


@operator("Split")
def split(
    x: Tensor,
    sizes: Tensor | None = None,
    *,
    axis: int,
    num_outputs: int | None = None,
    outputs: int,
) -> list[Tensor]:
    if sizes is not None and sizes.size != 0:
        return ops.split(x, sizes.dims(low=0), axis)
    count, size = outputs if num_outputs is None else num_outputs, x.shape[x.axis(axis)]
    if count < max(outputs, 1):
        raise ModelError(f"num_outputs is {count}, but the node has {outputs} outputs")
    each = shapes.ceil_div(size, count)
    last = size - each * (count - 1)
    ops.require(shapes.ge(last, 0), f"a size of {size} cannot be split into {count} parts")
    return ops.split(x, [*[each] * (count - 1), last], axis)


#: For each mode, the element that a position outside the axis repeats.
_BORDERS: dict[str, Callable[[Tensor, Dim], Tensor] | None] = {
    "constant": None,
    "reflect": reflected,
    "edge": lambda index, size: ops.clamp(index, 0, size - 1),
    "wrap": lambda index, size: index % size,
}


@operator("Pad")
def pad(
    x: Tensor, pads: Tensor, fill: Tensor | None = None, axes: Tensor | None = None, *, mode: str
) -> Tensor:
    along = distinct_axes(x, range(x.rank) if axes is None else axes.ints())
    counts = per_axis(pads, 2).dims()
    expect_count(counts, 2 * len(along), "pads")
    before, after = _spread(x, along, counts), _spread(x, along, counts[len(along) :])
    if (border := choice("mode", mode, _BORDERS)) is None:
        fill = ops.zeros([], x.dtype) if fill is None or fill.size == 0 else fill
        return ops.pad(x, before, after, fill)
    x = ops.pad(x, [shapes.minimum(n, 0) for n in before], [shapes.minimum(n, 0) for n in after])
    for axis, size in enumerate(x.shape):
        left, right = shapes.maximum(before[axis], 0), shapes.maximum(after[axis], 0)
        if left + right != 0:
            message = f"axis {axis} is empty, so mode {mode!r} has nothing to repeat"
            ops.require(shapes.ge(size, 1) | shapes.eq(left + right, 0), message)
            x = ops.gather(x, border(ops.iota(left + size + right) - left, size), axis=axis)
    return x


@operator("CenterCropPad")
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    along = distinct_axes(x, range(x.rank) if axes is None else axes)
    sizes = per_axis(shape).dims(low=0)
    expect_count(sizes, len(along), "shape")
    for axis, size in zip(along, sizes):
        added = shapes.maximum(size - x.shape[axis], 0)
        start = shapes.maximum(x.shape[axis] - size, 0) // 2
        before, after = (_spread(x, [axis], [count]) for count in (added // 2, added - added // 2))
        x = ops.pad(x, before, after, ops.zeros([], x.dtype)).narrow(axis, start, size)
    return x


def _spread(x: Tensor, axes: Sequence[int], counts: Sequence[Dim]) -> list[Dim]:
    """One count for each axis of `x`: 0 for those that are not listed."""
    by_axis = dict(zip(axes, counts))
    return [by_axis.get(axis, 0) for axis in range(x.rank)]


@operator("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    if x.rank < 2:
        raise ShapeError(f"{x.node.type} is not a batch of matrices")
    diagonal = ops.positions(x.shape, -1) - ops.positions(x.shape, -2)
    offset = 0 if k is None else k.reshape([])
    kept = diagonal >= offset if upper else diagonal <= offset
    return ops.where(kept, x, ops.zeros([], x.dtype))
