"""Sequences: Python lists while lengths and positions are known, otherwise packed."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.dtypes import INT64
from onnxsmith.core.tensor import Tensor, as_tensor, from_front, needs_value, normalise_axis
from onnxsmith.errors import ShapeError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators import packing
from onnxsmith.operators.registry import operator
from onnxsmith.operators.values import Listed, Packed, TensorSequence, describe
from onnxsmith.shapes import Dim

#: A split into more pieces than this is packed, so that it does not flood the graph.
_MOST_LISTED = 1024


@operator("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> Listed:
    return Listed(dtype_from_onnx(dtype))


@operator("SequenceConstruct")
def sequence_construct(*items: Tensor) -> Listed:
    return Listed(items[0].dtype, items)


@operator("SequenceLength")
def sequence_length(sequence: TensorSequence) -> Tensor:
    return as_tensor(sequence.length, INT64)


@operator("SequenceAt")
def sequence_at(sequence: TensorSequence, position: Tensor) -> Tensor:
    index = _index(position.dim(), sequence.length, sequence.length - 1)
    if isinstance(sequence, Listed):
        if isinstance(index, int):
            return sequence.items[index]
        if sequence.pattern is None:
            raise needs_value(position.node)
    return packing.element(packing.pack(sequence), index)


@operator("SequenceInsert")
def sequence_insert(
    sequence: TensorSequence, x: Tensor, position: Tensor | None = None
) -> TensorSequence:
    length = sequence.length
    if length == 0:
        sequence = Listed(x.dtype)  # Exporters leave SequenceEmpty's type at its default.
    if x.dtype != sequence.dtype:
        raise ShapeError(f"cannot insert a {describe(x)} into a {describe(sequence)}")
    index = length if position is None else _index(position.dim(), length, length)
    if isinstance(sequence, Listed) and isinstance(index, int):
        return Listed(x.dtype, (*sequence.items[:index], x, *sequence.items[index:]))
    return packing.insert(sequence, x, index)


@operator("SequenceErase")
def sequence_erase(sequence: TensorSequence, position: Tensor | None = None) -> TensorSequence:
    length = sequence.length
    index = _index(-1 if position is None else position.dim(), length, length - 1)
    if isinstance(sequence, Listed) and isinstance(index, int):
        return Listed(sequence.dtype, sequence.items[:index] + sequence.items[index + 1 :])
    return packing.erase(packing.pack(sequence), index)


@operator("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int
) -> TensorSequence:
    axis = x.axis(axis)
    length = x.shape[axis]
    if split is not None and split.rank > 1:
        raise ShapeError(f"split must be a scalar or a vector, not a {describe(split)}")
    if split is not None and split.rank:
        if isinstance(split.size, int) and split.size <= _MOST_LISTED:
            return Listed(x.dtype, tuple(ops.split(x, split.dims(0), axis)))
        if split.node.op == "broadcast" and (each := Tensor(split.node.inputs[0])).size == 1:
            size = each.dim(0)
            message = "the pieces do not add up to the axis"
            ops.require(shapes.eq(split.size * size, length), message)
            return _even_pieces(x, axis, split.size, size, squeeze=False)
        sizes = split.cast(INT64)
        ops.require_all(sizes >= 0, "a piece has a negative size")
        ops.require_all(ops.sum(sizes) == length, "the pieces do not add up to the axis")
        return packing.split(x, sizes, axis)
    size = 1 if split is None else split.dim(1)
    count, squeeze = shapes.ceil_div(length, size), split is None and not keepdims
    if isinstance(count, int) and count <= _MOST_LISTED:
        starts = [index * size for index in range(count)]
        pieces = [x.narrow(axis, at, shapes.minimum(size, length - at)) for at in starts]
        return Listed(x.dtype, tuple(piece.squeeze(axis) if squeeze else piece for piece in pieces))
    if count * size != length:
        return packing.split(x, ops.minimum(length - ops.iota(count) * size, size), axis)
    return _even_pieces(x, axis, count, size, squeeze)


def _even_pieces(x: Tensor, axis: int, count: Dim, size: Dim, squeeze: bool) -> Packed:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    stacked = x.reshape([*before, count, size, *after]).move_axis(axis, 0)
    shape = (*before, *after) if squeeze else (*before, size, *after)
    return Packed(packing.flat(stacked), ops.full([count, len(shape)], ops.from_dims(shape)), shape)


@operator("ConcatFromSequence")
def concat_from_sequence(sequence: TensorSequence, *, axis: int, new_axis: int) -> Tensor:
    length = sequence.length
    ops.require(shapes.ge(length, 1), "there is nothing to join in an empty sequence")
    if isinstance(sequence, Listed):
        return (ops.stack if new_axis else ops.concat)(sequence.items, axis)
    shape, pattern = packing.element_shape(sequence, 0), sequence.pattern
    axis = normalise_axis(axis, len(shape) + bool(new_axis))
    if not new_axis and (pattern is None or pattern[axis] is None):
        return packing.concat(sequence, axis, shape)
    if pattern is None or None in pattern:
        alike = sequence.table[:, : len(shape)] == ops.from_dims(shape)
        ops.require_all(alike, "the elements differ in shape")
    stacked = sequence.data.reshape([length, *shape]).move_axis(0, axis)
    if new_axis:
        return stacked
    return stacked.reshape([*shape[:axis], length * shape[axis], *shape[axis + 1 :]])


def _index(position: Dim, length: Dim, last: Dim) -> Dim:
    """The position counted from the front."""
    message = "a position is out of range for the sequence"
    ops.require(shapes.ge(position, -length), message)
    ops.require(shapes.le(position, last), message)
    return from_front(position, length)
