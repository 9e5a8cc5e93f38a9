"""Sequences whose length or positions are known only at run time."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.dtypes import INT64
from onnxsmith.core.tensor import Tensor, list_length
from onnxsmith.operators.values import Listed, Packed, TensorSequence, common_pattern
from onnxsmith.shapes import Dim, Shape


def pack(sequence: TensorSequence) -> Packed:
    if isinstance(sequence, Packed):
        return sequence
    items = sequence.items
    width = max((item.rank for item in items), default=0)
    sizes = [n for item in items for n in (*item.shape, *[-1] * (width - item.rank))]
    data = ops.concat([flat(item) for item in items] or [ops.zeros([0], sequence.dtype)])
    return Packed(data, ops.from_dims(sizes).reshape([len(items), width]), sequence.pattern)


def flat(x: Tensor) -> Tensor:
    return x.reshape([x.size])


def element_shape(sequence: Packed, position: Dim) -> Shape:
    row, pattern = sequence.table.narrow(0, position, 1), sequence.pattern
    if pattern is None:
        pattern = (None,) * list_length(sequence.table.shape[1])
        ops.require_all(row >= 0, "an element that is read has a lower rank than others")
    return tuple(row[0, axis].dim(0) if n is None else n for axis, n in enumerate(pattern))


def element(sequence: Packed, position: Dim) -> Tensor:
    """The caller makes sure that the position exists, here and below."""
    shape = element_shape(sequence, position)
    start = _offset(sequence, position)
    return sequence.data.narrow(0, start, shapes.product(shape)).reshape(shape)


def insert(sequence: TensorSequence, x: Tensor, position: Dim) -> Packed:
    old, new = pack(sequence), pack(Listed(x.dtype, (x,)))
    width = shapes.maximum(old.table.shape[1], x.rank)
    table, row = (ops.pad(s.table, [0, 0], [0, width - s.table.shape[1]], -1) for s in (old, new))
    start = _offset(old, position)
    return Packed(
        _splice(old.data, start, start, new.data),
        _splice(table, position, position, row),
        x.shape if old.length == 0 else common_pattern([old.pattern, x.shape]),
    )


def erase(sequence: Packed, position: Dim) -> Packed:
    start, stop = _offset(sequence, position), _offset(sequence, position + 1)
    table = _splice(sequence.table, position, position + 1)
    return Packed(_splice(sequence.data, start, stop), table, sequence.pattern)


def split(x: Tensor, sizes: Tensor, axis: int) -> Packed:
    """Cut along an axis into pieces of these sizes, which add up to its length."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    rows, columns = shapes.product(before), shapes.product(after)
    if rows != 1:
        blank = ops.zeros([rows * length, columns], x.dtype)
        x = ops.scatter(blank, x.reshape([rows, length, columns]), _places(sizes, rows, length))
    own = ops.iota(len(before) + 1 + len(after)) == axis
    table = ops.where(own, sizes[:, None], ops.from_dims([*before, 0, *after]))
    return Packed(flat(x), table, (*before, None, *after))


def concat(sequence: Packed, axis: int, first: Shape) -> Tensor:
    """Join the elements along an axis. `first` is the shape of the first."""
    table, before, after = sequence.table[:, : len(first)], first[:axis], first[axis + 1 :]
    if sequence.pattern is None or None in sequence.pattern[:axis] + sequence.pattern[axis + 1 :]:
        fits = (table == ops.from_dims(first)) | ((ops.iota(len(first)) == axis) & (table >= 0))
        ops.require_all(fits, f"the elements differ in shape other than along axis {axis}")
    rows, columns, sizes = shapes.product(before), shapes.product(after), table[:, axis]
    if shapes.gt(rows * columns, 0).holds:
        length = sequence.data.size // (rows * columns)
    else:
        length = ops.sum(sizes).dim(0)
    x = sequence.data.reshape([rows * length, columns])
    if rows != 1:
        x = ops.gather(x, _places(sizes, rows, length))
    return x.reshape([*before, length, *after])


def _places(sizes: Tensor, rows: Dim, length: Dim) -> Tensor:
    """Where each cell of a [rows, length] grid lies once its columns are packed in pieces."""
    ends = ops.cumulative("add", sizes, 0)
    marks = ops.scatter(ops.full([length + 1], 0, INT64), ops.constant(1), ends, combine="add")
    piece = ops.cumulative("add", marks, 0).narrow(0, 0, length)
    start, size = ops.gather(ends - sizes, piece), ops.gather(sizes, piece)
    return start * rows + ops.iota(rows)[:, None] * size + ops.iota(length) - start


def _offset(sequence: Packed, position: Dim) -> Dim:
    """How much of the data the elements before a position take."""
    if position == 0:
        return 0
    if position == sequence.length:
        return sequence.data.size
    if sequence.pattern is not None and None not in sequence.pattern:
        return position * shapes.product(n for n in sequence.pattern if n is not None)
    return ops.sum(ops.prod(abs(sequence.table.narrow(0, 0, position)), 1)).dim(0)


def _splice(x: Tensor, start: Dim, stop: Dim, *middle: Tensor) -> Tensor:
    return ops.concat([x.narrow(0, 0, start), *middle, x.narrow(0, stop, x.shape[0] - stop)])
