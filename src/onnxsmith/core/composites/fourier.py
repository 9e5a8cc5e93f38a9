"""The discrete Fourier transform."""

from __future__ import annotations

import math
from typing import TypeAlias

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites.definition import composite
from onnxsmith.core.dtypes import FLOAT64, DType
from onnxsmith.core.tensor import Tensor
from onnxsmith.shapes import Dim

#: The real and the imaginary part. None spares the work on an imaginary part of zero.
Complex: TypeAlias = tuple[Tensor, Tensor | None]

#: Up to this length, one matrix product beats splitting a transform into smaller ones.
_DIRECT = 512


@composite
def fourier(
    real: Tensor, imaginary: Tensor | None = None, *, size: Dim, count: Dim, sign: int
) -> tuple[Tensor, Tensor]:
    """The first `count` frequencies along the last axis, as if zeros filled that up to `size`."""
    return _transform((real, imaginary), size, count, sign)


def _transform(x: Complex, size: Dim, count: Dim, sign: int) -> tuple[Tensor, Tensor]:
    real, imaginary = x
    if isinstance(size, int) and _DIRECT < size <= shapes.MAX_SIZE:
        columns = max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)
        if columns > 1:
            real, imaginary = _cooley_tukey(x, size // columns, columns, sign)
            return real.narrow(-1, 0, count), imaginary.narrow(-1, 0, count)
    cos, sin = _roots(real.shape[-1], count, size, sign, real.dtype)
    if imaginary is None:
        return real @ cos, real @ sin
    return real @ cos - imaginary @ sin, real @ sin + imaginary @ cos


def _cooley_tukey(x: Complex, rows: int, columns: int, sign: int) -> tuple[Tensor, Tensor]:
    """Write the signal as a matrix, transform its columns, turn each entry, transform its rows."""
    size, batch = rows * columns, x[0].shape[:-1]

    def by_columns(part: Tensor) -> Tensor:
        after = [*[0] * len(batch), size - part.shape[-1]]
        return ops.pad(part, [0] * part.rank, after).reshape([*batch, rows, columns]).mT

    parts = by_columns(x[0]), None if x[1] is None else by_columns(x[1])
    real, imaginary = _transform(parts, rows, rows, sign)
    cos, sin = _roots(columns, rows, size, sign, real.dtype)
    turned = (real * cos - imaginary * sin).mT, (real * sin + imaginary * cos).mT
    real, imaginary = _transform(turned, columns, columns, sign)
    return real.mT.reshape([*batch, size]), imaginary.mT.reshape([*batch, size])


def _roots(rows: Dim, columns: Dim, size: Dim, sign: int, dtype: DType) -> tuple[Tensor, Tensor]:
    """The parts of `exp(sign*2j*pi*row*column/size)`. Only `size` of them are distinct."""
    angles = ops.iota(size).cast(FLOAT64) * (sign * math.tau) / size
    turns = ops.iota(rows)[:, None] * ops.iota(columns) % size
    cos, sin = ops.cos(angles).cast(dtype), ops.sin(angles).cast(dtype)
    return ops.gather(cos, turns), ops.gather(sin, turns)
