"""The weights file: each constant that the code reads, packed as it reads it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from onnxsmith.core.dtypes import Array, DType, convert
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Node
from onnxsmith.targets.c.terms import Buffer, typical

ALIGNMENT = 64


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Weights:
    """Values are computed one at a time while the file is written, and never all held."""

    def __init__(self) -> None:
        self.size = 0
        self._buffers: dict[tuple[Node, DType], Buffer] = {}

    def add(self, node: Node, dtype: DType) -> Buffer:
        if (node, dtype) not in self._buffers:
            self._buffers[node, dtype] = buffer = Buffer(dtype, node.shape, "weight", self.size)
            self.size += aligned(typical(buffer.count) * dtype.itemsize)
        return self._buffers[node, dtype]

    @property
    def buffers(self) -> list[Buffer]:
        """In the file's order. The index of each is its byte offset."""
        return list(self._buffers.values())

    def arrays(self) -> Iterator[tuple[int, Array]]:
        """Each byte offset, with the contiguous array that belongs there."""
        for (node, dtype), buffer in self._buffers.items():
            yield buffer.index, np.ascontiguousarray(convert(static_value(node), dtype))

    def write(self, file: BinaryIO) -> None:
        for _, array in self.arrays():
            file.write(array.reshape(-1).view(np.uint8).data)
            file.write(bytes(aligned(array.nbytes) - array.nbytes))
