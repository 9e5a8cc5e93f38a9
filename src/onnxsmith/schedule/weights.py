"""The weights: each constant that the code reads, packed as it reads it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

import numpy as np

from onnxsmith.core.dtypes import Array, DType, convert
from onnxsmith.core.evaluator import carried_value
from onnxsmith.core.graph import Node
from onnxsmith.runtime.weights import ALIGNMENT, aligned
from onnxsmith.schedule.terms import Buffer
from onnxsmith.shapes import typical


class Weights:
    """The code is given one block: of the values themselves, or a `table` of their addresses.

    Values are computed one at a time while they are written, and never all held.
    """

    def __init__(self, table: bool = False, alignment: int = ALIGNMENT) -> None:
        #: Of the block.
        self.size = 0
        self._table, self._alignment = table, alignment
        self._buffers: dict[tuple[Node, DType], Buffer] = {}

    def add(self, node: Node, dtype: DType) -> Buffer:
        if (node, dtype) not in self._buffers:
            self._buffers[node, dtype] = buffer = Buffer(dtype, node.shape, "weight", self.size)
            room = aligned(_size(buffer), self._alignment)
            self.size += np.dtype(np.uintp).itemsize if self._table else room
        return self._buffers[node, dtype]

    def values(self) -> Iterator[tuple[int, Callable[[], Array]]]:
        """In the block's order: the size of each, and what computes its bytes."""
        for (node, dtype), buffer in self._buffers.items():
            yield _size(buffer), partial(_bytes, node, dtype)

    def arrays(self) -> Iterator[tuple[int, Array]]:
        """Each byte offset, with the contiguous array that belongs there."""
        for (node, dtype), buffer in self._buffers.items():
            yield buffer.index, _array(node, dtype)

    def write(self, file: BinaryIO) -> None:
        for size, compute in self.values():
            file.write(compute().data)
            file.write(bytes(aligned(size, self._alignment) - size))


def _size(buffer: Buffer) -> int:
    return typical(buffer.count) * buffer.dtype.itemsize


def _array(node: Node, dtype: DType) -> Array:
    return np.ascontiguousarray(convert(carried_value(node), dtype))


def _bytes(node: Node, dtype: DType) -> Array:
    return _array(node, dtype).reshape(-1).view(np.uint8)
