"""Operators that only move elements, in terms of Reshape, Slice and Concat."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onnxsmith.core.dtypes import Array
from onnxsmith.opsets import Operation
from onnxsmith.shapes import Shape, product
from onnxsmith.targets.onnx.equivalents.registry import equivalent, fixed, numbers, real
from onnxsmith.targets.onnx.pending import Value
from onnxsmith.targets.onnx.reshaping import known_shape, reshape
from onnxsmith.targets.onnx.sizes import Sizes
from onnxsmith.targets.onnx.substitutes.registry import only_if

if TYPE_CHECKING:
    from onnxsmith.targets.onnx.writer import Writer

#: Indices that take more Slices than this are left to Gather.
_MOST_RUNS = 32


@equivalent("Identity")
def _copy_as_reshape(write: Writer, x: Value) -> Value:
    sizes = known_shape(write, x)
    return write("Reshape", x, [size if isinstance(size, int) else 0 for size in sizes])


@equivalent("Identity")
def _copy_as_concat(write: Writer, x: Value) -> Value:
    only_if(bool(known_shape(write, x)))
    return write("Concat", x, axis=0)


@equivalent("Identity")
def _copy_as_product(write: Writer, x: Value) -> Value:
    return write("Mul", x, 1)


@equivalent("Squeeze")
def _squeeze(write: Writer, x: Value, axes: Value | None = None) -> Value:
    shape = known_shape(write, x)
    dropped = (numbers(axes) % len(shape)).tolist()
    only_if(bool(dropped))
    return reshape(write, x, tuple(n for axis, n in enumerate(shape) if axis not in dropped))


@equivalent("Unsqueeze")
def _unsqueeze(write: Writer, x: Value, axes: Value) -> Value:
    shape = list(known_shape(write, x))
    for axis in sorted(numbers(axes).ravel() % (len(shape) + numbers(axes).size)):
        shape.insert(axis, 1)
    return reshape(write, x, tuple(shape))


@equivalent("Transpose")
def _transpose(write: Writer, x: Value, *, perm: tuple[int, ...] | None = None) -> Value:
    """If it moves only axes of size 1."""
    shape = known_shape(write, x)
    order = [axis % len(shape) for axis in perm or range(len(shape))[::-1]]
    long = [axis for axis in order if shape[axis] != 1]
    only_if(long == sorted(long))
    return reshape(write, x, tuple(shape[axis] for axis in order))


@equivalent("Expand")
def _expand(write: Writer, x: Value, shape: Value) -> Value:
    return write("Mul", real(x), np.ones(numbers(shape), x.dtype))


@equivalent("Tile")
def _tile(write: Writer, x: Value, repeats: Value) -> Value:
    for axis, count in enumerate(fixed(numbers(repeats).tolist())):
        only_if(count <= _MOST_RUNS)
        x = write("Concat", *[x] * count, axis=axis) if count > 1 else x
    return x


@equivalent("Slice")
def _slice_as_split(write: Writer, x: Value, *bounds: Value) -> Value:
    shape = list(known_shape(write, x))
    starts, ends, *optional = (numbers(bound).tolist() for bound in bounds)
    only_if(len(optional) < 2 or set(optional[1]) == {1})
    for start, end, axis in zip(starts, ends, optional[0] if optional else range(len(shape))):
        (size,) = fixed([shape[axis]])
        taken = range(size)[start:end]
        only_if(len(taken) > 0)
        parts = [count for count in (taken.start, len(taken), size - taken.stop) if count]
        inputs = [x, write("Identity", parts)]
        pieces = write.write(Operation("", "Split", inputs, {"axis": axis}, len(parts)))
        x, shape[axis] = pieces[taken.start > 0], len(taken)
    return x


class _Run(NamedTuple):
    """Evenly spaced positions, each taken some times in a row."""

    positions: range
    repeats: int


def _runs(indices: Array) -> Iterator[_Run]:
    firsts = np.flatnonzero(np.diff(indices, prepend=-1))
    values, counts = indices[firsts].tolist(), np.diff(firsts, append=len(indices)).tolist()
    start = 0
    while start < len(values):
        end = start + 1
        step = values[end] - values[start] if end < len(values) else 1
        while counts[end : end + 1] == [counts[start]] and values[end] == values[end - 1] + step:
            end += 1
        step = step if end - start > 1 else 1
        stop = values[end - 1] + (1 if step > 0 else -1)
        yield _Run(range(values[start], stop, step), counts[start])
        start = end


@equivalent("Gather")
def _gather_by_slices(write: Writer, x: Value, indices: Value, *, axis: int) -> Value:
    """As in a step of a loop, a reflected border or an enlarged image."""
    shape, sizes, listed = known_shape(write, x), Sizes.of(write, [x]), numbers(indices)
    axis %= len(shape)
    outer, (size,), inner = shape[:axis], fixed([shape[axis]]), shape[axis + 1 :]
    only_if(listed.size > 0 and -size <= listed.min() and listed.max() < size)
    runs = list(_runs(listed.ravel().astype(np.int64) % size))
    only_if(len(runs) <= _MOST_RUNS and all(run.repeats <= _MOST_RUNS for run in runs))

    def shaped(value: Value, have: Shape) -> Value:
        value.shape = have
        return value

    def take(positions: range, repeats: int) -> Value:
        part, count = x, len(positions)
        if positions != range(size):
            end = positions.stop if positions.stop >= 0 else -size - 1
            steps = [[positions.step]] if positions.step != 1 else []
            part = write("Slice", x, [positions.start], [end], [axis], *steps)
            part = shaped(part, (*outer, count, *inner))
        if repeats == 1:
            return part
        rows = reshape(write, part, (product(outer) * count, 1, product(inner)), sizes)
        copies = write("Concat", *[rows] * repeats, axis=1)
        copies = shaped(copies, (product(outer) * count, repeats, product(inner)))
        return reshape(write, copies, (*outer, count * repeats, *inner), sizes)

    parts = [take(*run) for run in runs]
    whole = write("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]
    whole = shaped(whole, (*outer, listed.size, *inner))
    return reshape(write, whole, (*outer, *listed.shape, *inner), sizes)
