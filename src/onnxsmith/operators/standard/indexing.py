"""Reading and writing at positions that another tensor gives."""

from __future__ import annotations

from collections.abc import Sequence

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.contents import dims_of
from onnxsmith.core.dtypes import BOOL, FLOAT64, INT64, UINT64, is_float, is_integer
from onnxsmith.core.tensor import Tensor, as_tensor, list_length
from onnxsmith.errors import ModelError, ShapeError
from onnxsmith.operators.arguments import choice, expect_rank, expect_word
from onnxsmith.operators.registry import operator


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = x.axis(axis)
    if indices.size == 1 and is_integer(indices.dtype) and dims_of(indices.node) is not None:
        taken = x[(*[slice(None)] * axis, indices.dim())]
        return taken.reshape([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])
    return ops.gather(x, indices, axis=axis)


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    expect_rank(indices, x.rank, "the indices")
    return ops.take_along_axis(x, indices, axis)


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int) -> Tensor:
    if not 0 <= batch_dims < min(x.rank, indices.rank):
        raise ShapeError(
            f"batch_dims={batch_dims} does not suit {x.node.type}, {indices.node.type}"
        )
    for pair in zip(x.shape[:batch_dims], indices.shape):
        ops.common_dim(pair, "the data and the indices must have the same batch sizes")
    batch = [ops.positions(indices.shape[:-1], axis) for axis in range(batch_dims)]
    if not (coordinates := [*batch, *_coordinates(indices)]):
        return x.broadcast_to(indices.shape[:-1] + x.shape)
    return ops.gather(x, coordinates[0].broadcast_to(indices.shape[:-1]), *coordinates[1:])


def _coordinates(indices: Tensor) -> list[Tensor]:
    """One tensor for each position along the last axis."""
    count = list_length(indices.shape[indices.axis(-1)])
    return [indices[..., position] for position in range(count)]


@operator("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str
) -> Tensor:
    expect_rank(indices, x.rank, "the indices")
    places = [ops.positions(indices.shape, i) for i in range(x.rank)]
    places[x.axis(axis)] = indices
    return _scatter(x, ops.with_shape(updates, indices.shape, "updates"), places, reduction)


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str) -> Tensor:
    places = _coordinates(indices)
    updates = ops.with_shape(updates, indices.shape[:-1] + x.shape[len(places) :], "updates")
    if not places:
        return _scatter(x[None], updates, [ops.full(indices.shape[:-1], 0)], reduction)[0]
    return _scatter(x, updates, places, reduction)


def _scatter(x: Tensor, updates: Tensor, places: Sequence[Tensor], reduction: str) -> Tensor:
    if reduction == "mean":
        return _scatter_mean(x, updates, places)
    add, mul = ("max", "min") if x.dtype == BOOL else ("add", "mul")
    combiners = {"none": None, "add": add, "mul": mul, "max": "max", "min": "min"}
    return ops.scatter(x, updates, *places, combine=choice("reduction", reduction, combiners))


def _scatter_mean(x: Tensor, updates: Tensor, places: Sequence[Tensor]) -> Tensor:
    if not (is_float(x.dtype) or is_integer(x.dtype)):
        raise ModelError(f"there is no mean of {x.node.type}")
    indexed = x.shape[: len(places)]
    counts = ops.scatter(ops.full(indexed, 1), as_tensor(1), *places, combine="add")
    wide = FLOAT64 if is_float(x.dtype) else UINT64 if x.dtype == UINT64 else INT64
    shares = counts.unsqueeze(*range(len(places), x.rank)).cast(wide)
    update_shares = ops.gather(shares, *places)

    def total(old: Tensor, new: Tensor) -> Tensor:
        return ops.scatter(old, new, *places, combine="add")

    # Dividing first keeps the sums in range, since a mean always is.
    old, new = x.cast(wide), updates.cast(wide)
    if is_float(wide):
        return total(old / shares, new / update_shares).cast(x.dtype)
    wholes = total(_floor_div(old, shares), _floor_div(new, update_shares))
    return (wholes + total(old % shares, new % update_shares) / shares).cast(x.dtype)


def _floor_div(a: Tensor, positive: Tensor) -> Tensor:
    return a / positive - ((a < 0) & (a % positive != 0)).cast(a.dtype)


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, write_indices: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    expect_rank(update, cache.rank, "the update")
    if (axis := cache.axis(axis)) == 0:
        raise ModelError("axis 0 is the batch, and cannot be the sequence")
    capacity, length = cache.shape[axis], update.shape[axis]
    shape = [*cache.shape[:axis], length, *cache.shape[axis + 1 :]]
    ops.require(shapes.le(length, capacity), "the update is longer than the cache")
    *places, index = (ops.positions(shape[: axis + 1], i) for i in range(axis + 1))
    if write_indices is not None:
        starts = ops.with_shape(write_indices, shape[:1], "write_indices")
        index = index + starts.unsqueeze(*range(1, axis + 1))
    expect_word("mode", mode, "linear", "circular")
    if mode == "circular":
        index = index % capacity
    return ops.scatter(cache, ops.with_shape(update, shape, "the update"), *places, index)


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    if {batch_axis, time_axis} != {0, 1} or x.rank < 2:
        raise ShapeError("batch_axis and time_axis must be the first two axes of the input")
    ends = ops.with_shape(lengths, [x.shape[batch_axis]], "sequence_lens").unsqueeze(time_axis)
    places = [ops.positions(x.shape[:2], axis) for axis in (0, 1)]
    time = places[time_axis]
    places[time_axis] = ops.where(time < ends, ends - 1 - time, time)
    return ops.gather(x, *places)
