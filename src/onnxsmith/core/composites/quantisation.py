"""Linear quantisation: `real = (code - zero) * scale`.

The scale and the zero point broadcast to the codes, so their shape says whether they serve a
tensor or a channel. Along `axis`, if there is one, each serves `block` codes, and the last fewer.
"""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.composites.definition import composite
from onnxsmith.core.dtypes import FLOAT32, DType, is_float, limits
from onnxsmith.core.tensor import Tensor
from onnxsmith.shapes import Shape


@composite
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    dtype: DType,
    axis: int | None = None,
    block: int = 1,
    saturate: bool = True,
) -> Tensor:
    """It divides in the type of `x` and `scale`. Only codes that are floats may not saturate."""
    steps = (x / spread(scale, x.shape, axis, block)).cast(FLOAT32, rounds=True)
    steps = steps if is_float(dtype) else ops.round(steps)
    if zero is not None:
        steps += spread(zero, x.shape, axis, block).cast(FLOAT32)
    return (ops.clamp(steps, *limits(dtype)) if saturate else steps).cast(dtype, rounds=True)


@composite
def dequantize(
    codes: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int | None = None,
    block: int = 1,
    tolerant: bool = False,
) -> Tensor:
    """In float32. A product with `tolerant` weights may round its other operand to 16 bits."""
    offset = None if zero is None else spread(zero, codes.shape, axis, block)
    return centred(codes, offset, FLOAT32) * spread(scale, codes.shape, axis, block).cast(FLOAT32)


@composite
def fake_quantize(x: Tensor, scale: Tensor, zero: Tensor, *, low: int, high: int) -> Tensor:
    """To codes from `low` to `high` and back, in floats, which a target can train through."""
    return (ops.clamp(ops.round(x / scale) + zero, low, high) - zero) * scale


def centred(codes: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    if zero is None:
        return codes.cast(dtype)
    return codes.cast(dtype) - zero.cast(dtype).broadcast_to(codes.shape)


def spread(parameter: Tensor, shape: Shape, axis: int | None, block: int) -> Tensor:
    """Repeat a scale or a zero point for each block, so that it broadcasts to `shape`."""
    if axis is None or parameter.rank == 0:
        return parameter
    outer, (count, *inner) = parameter.shape[:axis], parameter.shape[axis:]
    repeated = parameter.unsqueeze(axis + 1).broadcast_to([*outer, count, block, *inner])
    return repeated.reshape([*outer, count * block, *inner]).narrow(axis, 0, shape[axis])
