"""Operators that read a shape, or rearrange elements without dropping any."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from onnxsmith import shapes
from onnxsmith.core import facts, ops
from onnxsmith.core.contents import dims_of
from onnxsmith.core.tensor import Tensor, as_tensor, broadcast, emit
from onnxsmith.errors import ShapeError
from onnxsmith.operators.arguments import (
    choice,
    expect_count,
    expect_rank,
    expect_word,
    per_axis,
    scalars,
)
from onnxsmith.operators.cases import without_ones
from onnxsmith.operators.registry import operator
from onnxsmith.operators.values import Either
from onnxsmith.shapes import Dim

#: A size of a Concat that may be any of more is a symbol, for each part's requirement repeats it.
_MOST_SPELT_OUT = 4


@operator("Shape")
def shape_of(x: Tensor, *, start: int, end: int | None = None) -> Tensor:
    return ops.from_dims(x.shape[start:end])


@operator("Size")
def size_of(x: Tensor) -> Tensor:
    return as_tensor(x.size)


@operator("Reshape")
def reshape(x: Tensor, shape: Tensor, *, allowzero: int) -> Tensor:
    entries = scalars(per_axis(shape))
    if not allowzero:
        entries = [_copy_if_zero(x, axis, entry) for axis, entry in enumerate(entries)]
    if not any(entry.is_constant and entry.value() == -1 for entry in entries):
        entries = _fill_in_rest(x, entries)
    return x.reshape([_size(entry) for entry in entries])


def _is_data(entry: Tensor) -> bool:
    return dims_of(entry.node) is None


def _copy_if_zero(x: Tensor, axis: int, entry: Tensor) -> Tensor:
    if axis >= x.rank:
        if not _is_data(entry) and entry.dim() == 0 and shapes.eq(x.size, 0).holds is False:
            raise ShapeError(f"the 0 at position {axis} has no size to copy in {x.node.type}")
        return entry
    copied = x.shape[axis]
    if _is_data(entry):
        return ops.where(entry == 0, copied, entry)
    if (size := entry.dim()) == 0:
        return as_tensor(copied)
    # A formula that happens to be 0 is not meant to copy. Reading it literally keeps shapes simple.
    if shapes.exact_div(copied, size) is None:
        message = f"the new size {size} is 0, which would copy the old size {copied}"
        ops.require(shapes.ne(size, 0) | shapes.eq(copied, 0), message)
    return entry


def _fill_in_rest(x: Tensor, entries: list[Tensor]) -> list[Tensor]:
    """Replace a -1 that is only met at run time."""
    if not any(map(_is_data, entries)):
        return entries
    rest = as_tensor(x.size) / abs(ops.prod(ops.stack(entries)))
    return [ops.where(entry == -1, rest, entry) if _is_data(entry) else entry for entry in entries]


def _size(entry: Tensor) -> Dim:
    return entry.dim(-1 if entry.is_constant else 0)


@operator("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape([shapes.product(x.shape[:axis]), shapes.product(x.shape[axis:])])


@operator("Squeeze")
def squeeze(x: Tensor, axes: Tensor | None = None) -> Tensor | Either:
    """As in onnxruntime, an empty list of axes is the same as none."""
    if axes is not None and axes.size != 0:
        return x.squeeze(*{x.axis(axis) for axis in axes.ints()})
    return without_ones(x)


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    return x.unsqueeze(*per_axis(axes).ints())


@operator("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.transpose(range(x.rank)[::-1] if perm is None else perm)


@operator("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return broadcast(x, ops.full(per_axis(shape).dims(low=0), False))[0]


@operator("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = per_axis(repeats).dims(low=0)
    expect_count(counts, x.rank, "repeats")
    spread = x.unsqueeze(*range(0, 2 * x.rank, 2))
    copies = spread.broadcast_to([size for pair in zip(counts, x.shape) for size in pair])
    return copies.reshape([count * size for count, size in zip(counts, x.shape)])


@operator("Concat")
def concat(first: Tensor, *others: Tensor, axis: int) -> Tensor:
    """As in onnxruntime, a part of length 0 is skipped whatever its other sizes."""
    # Exporters write an absent part as an empty vector, whatever the rank of the others.
    parts = [part for part in (first, *others) if part.shape != (0,)] or [first]
    axis = parts[0].axis(axis)
    if len({(part.rank, part.dtype) for part in parts}) > 1:
        return ops.concat(parts, axis)
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    if facts.parts_fit():
        return ops.concat(parts, axis)
    lengths = [part.shape[axis] for part in parts]
    message = f"cannot join {', '.join(str(p.node.type) for p in parts[:8])} along axis {axis}"
    shape = [
        0 if at == axis else _size_across(column, lengths, message)
        for at, column in enumerate(zip(*(part.shape for part in parts)))
    ]
    fitted = [(*shape[:axis], length, *shape[axis + 1 :]) for length in lengths]
    parts = [x if x.shape == to else emit("reshape", x, shape=to) for x, to in zip(parts, fitted)]
    return ops.concat(parts, axis)


def _size_across(sizes: Sequence[Dim], lengths: Sequence[Dim], message: str) -> Dim:
    """The size that the parts of some length must share, or if there are none, the first's."""
    if len(set(sizes)) == 1:
        return sizes[0]
    groups = defaultdict(list)
    for size, length in zip(sizes, lengths):
        groups[size].append(length)
    # For each size, a number that is 0 where the parts that have it are skipped.
    votes = {size: shapes.total(group) for size, group in groups.items()}
    if not (certain := [size for size in votes if shapes.ge(votes[size], 1).holds]):
        votes[sizes[0]] += shapes.indicator(shapes.eq(shapes.total(lengths), 0))
    numbers = [size for size in votes if isinstance(size, int)]
    if certain or len(numbers) == 1:
        # Kernels want a number, even at the price that a part which has it is not skipped.
        common = min(certain or votes, key=shapes.complexity)
    else:
        common = 0
        for size, vote in votes.items():
            common = shapes.maximum(common, size * shapes.minimum(vote, 1))
            common = ops.as_symbol(common) if len(votes) > _MOST_SPELT_OUT else common
    for size, vote in votes.items():
        if size != common:
            ops.require(shapes.eq(size, common) | shapes.eq(vote, 0), message)
    return common


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str) -> Tensor:
    batch, channels, height, width = _image_shape(x, blocksize)
    depth = channels // blocksize**2
    expect_word("mode", mode, "DCR", "CRD")
    if mode == "DCR":
        blocks = x.reshape([batch, blocksize, blocksize, depth, height, width]).move_axis(3, 1)
    else:
        blocks = x.reshape([batch, depth, blocksize, blocksize, height, width])
    result = blocks.transpose([0, 1, 4, 2, 5, 3])
    return result.reshape([batch, depth, height * blocksize, width * blocksize])


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = _image_shape(x, blocksize)
    rows, columns = height // blocksize, width // blocksize
    order = choice("mode", mode, {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]})
    blocks = x.reshape([batch, channels, rows, blocksize, columns, blocksize]).transpose(order)
    return blocks.reshape([batch, channels * blocksize**2, rows, columns])


def _image_shape(x: Tensor, blocksize: int) -> shapes.Shape:
    expect_rank(x, 4, "the input")
    ops.require(shapes.ge(blocksize, 1), "blocksize must be at least 1")
    return x.shape
