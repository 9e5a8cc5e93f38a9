"""Chooses the scales and zero points of blocks of weights, by least error."""

from __future__ import annotations

from typing import NamedTuple

import ml_dtypes
import numpy as np

from onnxsmith.core.dtypes import BFLOAT16, FLOAT32, INT8, Array, DType, limits

#: The work goes by pieces of about this many weights, which stay in the cache.
_PIECE = 1 << 16
#: In steps of a block without a zero point.
_MOST_CLIPPED = 0.8


class BlockFormat(NamedTuple):
    """A weight is `(code - zero) * scale`. Scales are bfloat16, which has float32's range."""

    dtype: DType
    #: How many weights share a scale.
    block: int
    has_zero: bool
    #: The scales to try, as multiples of the one that just spans the block.
    trials: tuple[float, ...]

    @property
    def code_bits(self) -> int:
        return ml_dtypes.iinfo(self.dtype).bits  # type: ignore[no-untyped-call]

    @property
    def parameter_bits(self) -> float:
        """For each weight. A zero point takes a byte."""
        return (16 + 8 * self.has_zero) / self.block


#: With 8 bits clipping never pays, but each next scale rounds every weight anew, and some luckily.
COARSE_INT8 = BlockFormat(INT8, 64, False, tuple(1 + np.arange(8) / 160))
FINE_INT8 = COARSE_INT8._replace(block=32)
INT4 = BlockFormat(np.dtype(ml_dtypes.int4), 32, True, tuple(np.linspace(0.86, 1.04, 8)))


def quantise_blocks(rows: Array, format: BlockFormat) -> tuple[Array, Array, Array]:
    """The codes of a matrix, and its scales and zero points as [rows, blocks along a row]."""
    (count, length), block = rows.shape, format.block
    blocks, step = -(-length // block), max(_PIECE // length, 1)
    codes = np.empty(rows.shape, INT8)
    scales, zeros = np.empty((count, blocks), BFLOAT16), np.empty((count, blocks), INT8)
    for start in range(0, count, step):
        piece = slice(start, start + step)
        values = np.pad(rows[piece].astype(FLOAT32), [(0, 0), (0, blocks * block - length)])
        found, scale, zero = _quantise_columns(values.reshape(-1, block).T.copy(), format)
        codes[piece] = found.T.reshape(len(values), -1)[:, :length]
        scales[piece], zeros[piece] = scale.reshape(-1, blocks), zero.reshape(-1, blocks)
    return codes.astype(format.dtype), scales, zeros.astype(format.dtype)


def _quantise_columns(values: Array, format: BlockFormat) -> tuple[Array, Array, Array]:
    """Each column is a block, since NumPy reduces quickest along the first axis."""
    low, high = map(np.float32, limits(format.dtype))
    most, least = np.maximum(values.max(0), 0), np.minimum(values.min(0), 0)
    if format.has_zero:
        spanning = most / (high - low) - least / (high - low)
    else:  # The scale's sign gives the block's extreme the one code without a mirror.
        spanning = np.where(most > -least, most, least) / low
    spanning[np.abs(spanning) < np.finfo(FLOAT32).tiny] = 1  # Such a block becomes zeros.
    scales = (np.array(format.trials, FLOAT32)[:, None] * spanning).astype(BFLOAT16).astype(FLOAT32)
    zeros, errors = np.zeros_like(scales), np.empty_like(scales)
    if format.has_zero:
        zeros = np.rint((low + high - (most + least) / scales) / 2).clip(low, high)
    for scale, zero, error in zip(scales, zeros, errors):
        misses = values / scale
        steps = np.rint(misses)
        misses -= np.minimum(np.maximum(steps, low - zero, out=steps), high - zero, out=steps)
        error[:] = np.einsum("kb,kb->b", misses, misses) * np.square(scale / spanning)
    # The largest weights matter more than their squared error says, so none may move far.
    ends = (
        np.clip(end / scales, low - zeros, high - zeros) * scales - end for end in (most, least)
    )
    errors[np.maximum(*map(np.abs, ends)) > np.maximum(most, -least) * (_MOST_CLIPPED / -low)] = (
        np.inf
    )
    scale, zero = (np.choose(errors.argmin(0), x) for x in (scales, zeros))
    return (np.rint(values / scale) + zero).clip(low, high), scale, zero
