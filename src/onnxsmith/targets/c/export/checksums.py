"""What lets exported code notice that its weights file is damaged."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from onnxsmith.core.dtypes import BOOL, is_integer
from onnxsmith.targets.c.terms import Buffer
from onnxsmith.targets.c.weights import Weights

#: Reading this much takes some milliseconds, so `model_create` checks such a file in full.
_ALWAYS_CHECKED = 64 << 20
_PIECE = 1 << 22


def span_rows(weights: Weights, path: Path) -> Iterator[str]:
    """The rows of `spans` in `ports.h`, for the weights that were written to this path."""
    for start, end, urgent in _spans(weights):
        first, second = _sums(path, start, end)
        yield f"    {{{start}u, {end}u, {first:#x}u, {second:#x}u, {int(urgent)}}},"


def _spans(weights: Weights) -> Iterator[tuple[int, int, bool]]:
    """Where each starts and ends, and whether every new context checks it."""
    start, urgent = 0, True
    if weights.size > _ALWAYS_CHECKED:
        for buffer in weights.buffers:
            if _may_steer(buffer) != urgent:
                yield start, buffer.index, urgent
                start, urgent = buffer.index, not urgent
    yield start, weights.size, urgent


def _may_steer(buffer: Buffer) -> bool:
    """Whether it could hold positions or counts, which the code trusts. Other damage only changes
    the numbers that come out."""
    return buffer.dtype == BOOL or (is_integer(buffer.dtype) and buffer.dtype.itemsize >= 4)


def _sums(path: Path, start: int, end: int) -> tuple[int, int]:
    """Fletcher's, as `api.c` adds them: of the 32-bit words, and of the sums so far."""
    first = second = 0
    for offset in range(start, end, _PIECE):
        words = np.fromfile(path, "<u4", min(_PIECE, end - offset) // 4, offset=offset)
        sums = words.cumsum(dtype=np.uint64)
        second += first * words.size + int(sums.sum())
        first += int(sums[-1])
    return first % 2**64, second % 2**64
