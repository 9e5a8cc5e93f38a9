"""Functions on tensors: what an operator definition uses beside `Tensor`'s own methods."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from onnxsmith import shapes
from onnxsmith.core.builder import current
from onnxsmith.core.contents import MAX_COMPLEXITY
from onnxsmith.core.dtypes import (
    BOOL,
    FLOAT32,
    INT64,
    Array,
    DType,
    dtype_name,
    is_integer,
    is_narrow_float,
)
from onnxsmith.core.graph import TensorType, TupleType, Weight
from onnxsmith.core.tensor import (
    SIZE_LIMIT,
    Operand,
    Tensor,
    as_tensor,
    broadcast,
    elementwise,
    emit,
    normalise_axes,
)
from onnxsmith.errors import ShapeError
from onnxsmith.shapes import Condition, Dim, Shape, format_shape

Axes = int | Sequence[int] | None


def _row(op: str) -> Callable[..., Tensor]:
    return partial(elementwise, op)


sign, floor, ceil, round = map(_row, ["sign", "floor", "ceil", "round"])
sqrt, exp, expm1, log, log1p = map(_row, ["sqrt", "exp", "expm1", "log", "log1p"])
sin, cos, tanh, erf, sigmoid = map(_row, ["sin", "cos", "tanh", "erf", "sigmoid"])
isnan, minimum, maximum, where = map(_row, ["isnan", "min", "max", "where"])


def clamp(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def bitcast(x: Tensor, dtype: DType) -> Tensor:
    return x if dtype == x.dtype else emit("bitcast", x, dtype=dtype)


# Sources.


def constant(value: Any, dtype: DType | None = None) -> Tensor:
    return Tensor(current().constant(np.array(value, dtype)))


def weight(name: str, dtype: DType, shape: Shape, load: Callable[[], Array]) -> Tensor:
    """A constant with a name, which is not read until its numbers are needed."""
    return emit("weight", source=Weight(name, TensorType(dtype, shape), load))


def from_dims(dims: Sequence[Dim]) -> Tensor:
    """An int64 vector of these sizes."""
    return Tensor(current().sizes(np.fromiter(dims, object, len(dims)), INT64))


def full(shape: Sequence[Dim], value: Operand, dtype: DType | None = None) -> Tensor:
    return as_tensor(value, dtype).broadcast_to(shape)


def zeros(shape: Sequence[Dim], dtype: DType) -> Tensor:
    """For strings, the empty one."""
    return constant("" if dtype.hasobject else 0, dtype).broadcast_to(shape)


def iota(size: Dim) -> Tensor:
    """The int64 vector 0, 1, ..., size - 1."""
    return emit("iota", size=size)


def positions(shape: Sequence[Dim], axis: int) -> Tensor:
    """Each element's index along one axis, with size 1 along the others."""
    axis %= len(shape)
    return iota(shape[axis]).reshape([n if i == axis else 1 for i, n in enumerate(shape)])


def random(shape: Sequence[Dim], distribution: str = "uniform", seed: int | None = None) -> Tensor:
    """Fresh float32 draws in every call: "uniform" on [0, 1), or standard "normal"."""
    stream = next(current().trace.counter)
    return emit("random", shape=tuple(shape), distribution=distribution, seed=seed, stream=stream)


# Requirements.


def require(condition: Condition, message: str) -> None:
    """Refuse now if the condition cannot hold; test it in each call if it may not."""
    current().require(condition, message)


def require_all(flags: Tensor, message: str) -> None:
    """The same for a condition on data."""
    require(shapes.eq(min(flags).cast(INT64).dim(), 1), message)


def common_dim(dims: Sequence[Dim], message: str) -> Dim:
    """Require that the sizes are equal, and return the simplest."""
    simplest = builtins.min(dims, key=shapes.complexity)
    for dim in dims:
        if dim != simplest:
            require(shapes.eq(dim, simplest), message)
    return simplest


def with_shape(x: Tensor, shape: Sequence[Dim], what: str = "a tensor") -> Tensor:
    """Require that `x` has this shape, and return it with the sizes spelt this way."""
    message = f"{what} has shape {format_shape(x.shape)}, not {format_shape(shape)}"
    if x.rank != len(shape):
        raise ShapeError(message)
    for pair in zip(x.shape, shape):
        common_dim(pair, message)
    return x if x.shape == tuple(shape) else emit("reshape", x, shape=tuple(shape))


def limit_complexity(x: Tensor) -> Tensor:
    """Give each size whose formula has grown too long a symbol of its own."""
    shape = tuple(map(_shortened, x.shape))
    if has_long_product(shape):
        shape = tuple(as_symbol(size) if has_long_product([size], 1) else size for size in shape)
    return x if shape == x.shape else emit("reshape", x, shape=shape)


def has_long_product(shape: Sequence[Dim], most_terms: int = 256) -> bool:
    """Whether the formula for the number of elements, multiplied out, may have more terms."""
    return math.prod(len(n.terms) for n in shape if isinstance(n, shapes.Expr)) > most_terms


def _shortened(size: Dim) -> Dim:
    return size if shapes.complexity(size) <= MAX_COMPLEXITY else as_symbol(size)


def as_symbol(size: Dim) -> Dim:
    """A symbol that stands for this formula."""
    builder, key = current(), ("short", size)
    if key not in builder.memo:
        builder.memo[key] = short = builder.fresh_symbol(0, SIZE_LIMIT)
        emit("size", as_tensor(size), binds=tuple(short.symbols), low=0, high=SIZE_LIMIT)
    return builder.memo[key]  # type: ignore[no-any-return]


# Copies.


def concat(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    first = parts[0]
    axis = first.axis(axis)
    message = f"cannot join {', '.join(str(p.node.type) for p in parts[:8])} along axis {axis}"
    if any(part.rank != first.rank or part.dtype != first.dtype for part in parts):
        raise ShapeError(message)
    columns = enumerate(zip(*(part.shape for part in parts)))
    shape = [0 if i == axis else common_dim(column, message) for i, column in columns]
    kept = [
        with_shape(part, [*shape[:axis], part.shape[axis], *shape[axis + 1 :]])
        for part in [part for part in parts if part.shape[axis] != 0] or [first]
    ]
    return kept[0] if len(kept) == 1 else emit("concat", *kept, axis=axis)


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concat([part.unsqueeze(axis) for part in parts], axis)


def split(x: Tensor, sizes: Sequence[Dim], axis: int) -> list[Tensor]:
    message = f"cannot split {format_shape(x.shape)} into {format_shape(sizes)} along axis {axis}"
    require(shapes.eq(shapes.total(sizes), x.shape[x.axis(axis)]), message)
    starts = accumulate([0, *sizes[:-1]], lambda start, size: _shortened(start + size))
    return [x.narrow(axis, start, size) for start, size in zip(starts, sizes)]


def flip(x: Tensor, *axes: int) -> Tensor:
    for axis in axes:
        x = x.slice(axis, None, None, -1)
    return x


def pad(x: Tensor, before: Sequence[Dim], after: Sequence[Dim], fill: Operand = 0) -> Tensor:
    """Add this many elements on each side of each axis. A negative count removes them."""
    added = [tuple(shapes.maximum(count, 0) for count in side) for side in (before, after)]
    result = x
    if any(count != 0 for count in (*added[0], *added[1])):
        value = as_tensor(fill, x.dtype).reshape([])
        result = emit("pad", x, value, before=added[0], after=added[1])
    for axis, (size, left, right) in enumerate(zip(x.shape, before, after, strict=True)):
        require(shapes.ge(size + left + right, 0), f"the pads remove more than axis {axis} holds")
        result = result.narrow(axis, shapes.maximum(-left, 0), size + left + right)
    return result


def pad_to_multiple(x: Tensor, axis: int, unit: int) -> Tensor:
    """Add zeros at the end of an axis, until it holds whole units."""
    after: list[Dim] = [0] * x.rank
    after[axis] = shapes.ceil_div(x.shape[axis], unit) * unit - x.shape[axis]
    return pad(x, [0] * x.rank, after)


# Indexing by data. Negative indices count from the end; one out of range is an error.


def _indices(x: Tensor, indices: Sequence[Tensor], axis: int) -> list[Tensor]:
    if axis + len(indices) > x.rank:
        raise ShapeError(f"{len(indices)} indices are too many for {format_shape(x.shape)}")
    for index in indices:
        if not is_integer(index.dtype):
            raise ShapeError(f"indices must be integers, not {dtype_name(index.dtype)}")
    return broadcast(*(index.cast(INT64) for index in indices))


def gather(x: Tensor, *indices: Tensor, axis: int = 0) -> Tensor:
    """NumPy's `x[:, i, j]`: the indices broadcast, and select along consecutive axes."""
    axis = x.axis(axis)
    return emit("gather", x, *_indices(x, indices, axis), axis=axis)


def take_along_axis(x: Tensor, index: Tensor, axis: int) -> Tensor:
    axis = x.axis(axis)
    return gather(x, *(index if i == axis else positions(index.shape, i) for i in range(x.rank)))


def scatter(x: Tensor, updates: Tensor, *indices: Tensor, combine: str | None = None) -> Tensor:
    """A copy of `x` after `x[i, j] = updates`, or after "add", "mul", "max" or "min" there."""
    if updates.dtype != x.dtype:
        raise ShapeError(f"cannot write {updates.node.type} into {x.node.type}")
    places = _indices(x, indices, 0)
    updates = updates.broadcast_to(places[0].shape + x.shape[len(indices) :])
    return emit("scatter", x, updates, *places, combine=combine)


def nonzero(flags: Tensor) -> Tensor:
    """The positions of the true elements of a vector."""
    flags = flags.cast(BOOL).reshape([flags.size])
    if flags.is_constant:
        return constant(np.flatnonzero(flags.value()), INT64)
    builder, key = current(), ("nonzero", flags.node)
    if key not in builder.memo:
        count = builder.fresh_symbol(0, builtins.min(shapes.bounds(flags.size)[1], SIZE_LIMIT))
        type = TensorType(INT64, (count,))
        builder.memo[key] = emit("nonzero", flags, type=type, binds=tuple(count.symbols))
    return builder.memo[key]  # type: ignore[no-any-return]


# Along axes. No axes given means all of them.


def _axes(x: Tensor, axes: Axes) -> tuple[int, ...]:
    listed = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    return normalise_axes(listed, x.rank)


def reduce(combine: str, x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    axes = _axes(x, axes)
    if any(x.shape[axis] != 1 for axis in axes):
        x = emit("reduce", x, combine=combine, axes=axes)
    return x if keepdims else x.squeeze(*axes)


sum, prod, max, min = (partial(reduce, combine) for combine in ("add", "mul", "max", "min"))


def mean(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    if is_narrow_float(x.dtype):  # The count may be more than the type can hold.
        return mean(x.cast(FLOAT32), axes, keepdims).cast(x.dtype)
    return sum(x, axes, keepdims) / shapes.product(x.shape[axis] for axis in _axes(x, axes))


def argreduce(combine: str, x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
    axis = x.axis(axis)
    require(shapes.ge(x.shape[axis], 1), f"an empty axis has no {combine}imum")
    result = emit("argreduce", x, combine=combine, axis=axis)
    return result if keepdims else result.squeeze(axis)


argmax, argmin = partial(argreduce, "max"), partial(argreduce, "min")


def cumulative(combine: str, x: Tensor, axis: int) -> Tensor:
    """Running results, each including its own element."""
    return emit("cumulative", x, combine=combine, axis=x.axis(axis))


def argsort(x: Tensor, axis: int = -1, descending: bool = False) -> Tensor:
    """Equal elements keep their order."""
    return emit("argsort", x, axis=x.axis(axis), descending=descending)


# Several results.


def items(results: Tensor) -> list[Tensor]:
    return [emit("item", results, index=index) for index in range(len(results.node.result_types))]


def host(
    function: Callable[..., Sequence[Array]],
    inputs: Sequence[Tensor],
    results: Sequence[tuple[DType, Sequence[Dim | None]]],
) -> list[Tensor]:
    """Call Python at run time, for what has no native form. None is a size that it decides.

    Any Python object, such as a map, travels as the element of a tensor of `object`.
    """
    fresh: list[Dim] = []

    def size(stated: Dim | None) -> Dim:
        if stated is not None:
            return stated
        fresh.append(current().fresh_symbol())
        return fresh[-1]

    types = tuple(TensorType(dtype, tuple(map(size, shape))) for dtype, shape in results)
    binds = tuple(sorted(shapes.symbols_of(fresh)))
    return items(emit("host", *inputs, function=function, type=TupleType(types), binds=binds))
