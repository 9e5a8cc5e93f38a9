"""What lets exported code notice that its weights file is damaged."""

from __future__ import annotations

import zlib
from pathlib import Path

import numpy as np

_PIECE = 1 << 22


def crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while piece := file.read(_PIECE):
            checksum = zlib.crc32(piece, checksum)
    return checksum


def fletcher_sums(path: Path, size: int) -> tuple[int, int]:
    """As `api.c` adds them over the first `size` bytes: the 32-bit words, and the sums so far."""
    first = second = 0
    for offset in range(0, size, _PIECE):
        words = np.fromfile(path, "<u4", min(_PIECE, size - offset) // 4, offset=offset)
        sums = words.cumsum(dtype=np.uint64)
        second += first * words.size + int(sums.sum())
        first += int(sums[-1])
    return first % 2**64, second % 2**64
