"""What is kept of a value while samples stream past. None of it grows with their number."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onnxsmith.core.dtypes import FLOAT32, FLOAT64, Array

#: A bin is all the floats that agree but for so many low bits, which makes it about 1% wide.
_DROPPED_BITS = 17
#: The zero points that are tried for rows with scales of their own. Low ones suit rectifiers.
_ROW_ZEROS = np.array([128, 160, 192, 224, 96, 64, 48, 32, 24, 16, 8, 4, 1])


class Histogram:
    """Its bins are spaced as floats are, so it needs no range beforehand."""

    def __init__(self) -> None:
        self._counts = np.zeros(1 << (32 - _DROPPED_BITS), np.int64)
        #: The least and the greatest value, or zero.
        self.low = self.high = 0.0

    def add(self, x: Array) -> None:
        bins = x.ravel().view(np.uint32) >> _DROPPED_BITS
        self._counts += np.bincount(bins, minlength=len(self._counts))
        self.low, self.high = float(x.min(initial=self.low)), float(x.max(initial=self.high))

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.high - self.low))

    def points(self) -> tuple[Array, Array]:
        """The middle of each bin that is not empty, and its share of all values."""
        (bins,) = self._counts.nonzero()
        bits = ((2 * bins + 1) << (_DROPPED_BITS - 1)).astype(np.uint32)
        middles = bits.view(FLOAT32).astype(FLOAT64).clip(self.low, self.high)
        return middles, self._counts[bins] / max(self._counts.sum(), 1)


@dataclass
class Channels:
    """For each channel of a layer's input. A row has one value of every channel."""

    low: Array
    high: Array
    total: Array
    squares: Array
    #: For each of `_ROW_ZEROS`, the sum over the rows of the squared step that each would need.
    row_steps: Array
    rows: int = 0
    #: Of the last sample, after the channels.
    sizes: tuple[int, ...] = ()

    @staticmethod
    def empty(count: int) -> Channels:
        low, high, total, squares = np.zeros((4, count))
        return Channels(low, high, total, squares, np.zeros(len(_ROW_ZEROS)))

    def add(self, x: Array, axis: int) -> None:
        self.sizes = x.shape[axis:][1:]
        rows = np.moveaxis(x, axis, -1).reshape(-1, len(self.low))
        self.low = np.minimum(self.low, rows.min(0, initial=0))
        self.high = np.maximum(self.high, rows.max(0, initial=0))
        self.total += rows.sum(0)
        self.squares += np.einsum("rc,rc->c", rows, rows)
        below, above = rows.min(1)[:, None] / -_ROW_ZEROS, rows.max(1)[:, None] / (255 - _ROW_ZEROS)
        self.row_steps += np.square(np.maximum(below, above)).sum(0)
        self.rows += len(rows)

    def divide(self, factors: Array) -> None:
        """Follow a change of scale. What is known of the rows is then out of date."""
        self.low, self.high, self.total = (x / factors for x in (self.low, self.high, self.total))
        self.squares = self.squares / factors**2

    @property
    def mean(self) -> Array:
        return self.total / max(self.rows, 1)

    @property
    def power(self) -> Array:
        return self.squares / max(self.rows, 1)

    @property
    def noise_by_rows(self) -> float:
        """The mean square error, if each row were rounded to bytes with a scale of its own."""
        return float(self.row_steps.min()) / max(self.rows, 1) / 12

    @property
    def zero_by_rows(self) -> int:
        return int(_ROW_ZEROS[self.row_steps.argmin()])
