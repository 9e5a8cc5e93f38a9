"""Packed weights, ready for a library to read."""

from __future__ import annotations

import mmap
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from onnxsmith.errors import BuildError, ResourceError
from onnxsmith.runtime import digests

WEIGHTS = "model.weights"
ALIGNMENT = 64


class PackedWeights:
    """Memory of this process's own, or a mapped file that processes share."""

    def __init__(self, data: NDArray[np.uint8], file: digests.WatchedFile | None = None) -> None:
        self.data, self.file = data, file
        self.digest = file.digest if file else digests.digest(data.data)

    @staticmethod
    def open(path: Path) -> PackedWeights:
        """The caller compares its `digest` with the one that it expects."""
        try:
            if path.stat().st_size < digests.MAPPED_BYTES:
                return PackedWeights.copy_of(path.read_bytes())
            file = digests.WatchedFile(path)
            mapped = mmap.mmap(file.descriptor, file.size, access=mmap.ACCESS_READ)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise BuildError(f"cannot read {path}: {reason}") from None
        return PackedWeights(np.frombuffer(mapped, np.uint8), file)

    @staticmethod
    def copy_of(content: bytes) -> PackedWeights:
        data = aligned_zeros(len(content))
        data[:] = np.frombuffer(content, np.uint8)
        return PackedWeights(data)

    def check(self) -> None:
        """A write into a mapped file changes the numbers under a live model."""
        if self.file and not self.file.seems_unchanged():
            raise BuildError(f"{self.file.path} has changed under the model; load the model again")

    def to_bytes(self) -> bytes:
        self.check()
        return self.data.tobytes()


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def aligned_zeros(size: int) -> NDArray[np.uint8]:
    try:
        room = np.zeros(size + ALIGNMENT, np.uint8)
    except MemoryError:
        raise ResourceError(f"not enough memory for {size:,} bytes of weights") from None
    return room[-room.ctypes.data % ALIGNMENT :][:size]
