"""What is kept of a value while samples stream past. None of it grows with their number."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onnxsmith.core.dtypes import FLOAT32, FLOAT64, Array

#: A bin is all the floats that agree but for so many low bits, which makes it about 1% wide.
_DROPPED_BITS = 17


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
    rows: int = 0
    #: The sum over the rows of their greatest square.
    row_peaks: float = 0.0
    #: Of the last sample, after the channels.
    sizes: tuple[int, ...] = ()

    @staticmethod
    def empty(count: int) -> Channels:
        low, high, total, squares = np.zeros((4, count))
        return Channels(low, high, total, squares)

    def add(self, x: Array, axis: int) -> None:
        self.sizes = x.shape[axis:][1:]
        rows = np.moveaxis(x, axis, -1).reshape(-1, len(self.low))
        self.low = np.minimum(self.low, rows.min(0, initial=0))
        self.high = np.maximum(self.high, rows.max(0, initial=0))
        squares = np.square(rows, dtype=FLOAT64)
        self.total += rows.sum(0, FLOAT64)
        self.squares += squares.sum(0)
        self.row_peaks += squares.max(1).sum()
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
        """The mean square error, if each row were scaled to its own peak and rounded to a byte."""
        return self.row_peaks / max(self.rows, 1) / 127**2 / 12
