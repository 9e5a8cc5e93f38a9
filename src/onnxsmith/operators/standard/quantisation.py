"""Linear quantisation, and matrix products of quantised values."""

from __future__ import annotations

from typing import Any

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites import dequantize, quantize
from onnxsmith.core.composites.quantisation import centred
from onnxsmith.core.dtypes import (
    FLOAT32,
    INT32,
    UINT8,
    DType,
    dtype_name,
    is_float,
)
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.errors import ShapeError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators.arguments import expect_rank
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.casts import FLOAT8E8M0, bit_width


@operator("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
    precision: int,
    saturate: int,
) -> Tensor:
    dtype = dtype_from_onnx(output_dtype) if output_dtype else UINT8 if zero is None else zero.dtype
    if zero is not None and zero.dtype != dtype:
        raise ShapeError(f"the zero point is {zero.node.type}, but the output {dtype_name(dtype)}")
    working = dtype_from_onnx(precision) if precision else _arithmetic_dtype(scale)
    x, scale = x.cast(working, rounds=True), scale.cast(working, rounds=True)
    parameters, blocks = _aligned(x, scale, zero, axis, block_size)
    # Types without infinity and NaN have nothing to overflow to.
    clamps = bool(saturate) or not is_float(dtype) or bit_width(dtype) < 8
    return quantize(x, *parameters, dtype=dtype, saturate=clamps, **blocks)


@operator("DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
) -> Tensor:
    dtype = dtype_from_onnx(output_dtype) if output_dtype else _arithmetic_dtype(scale)
    parameters, blocks = _aligned(x, scale.cast(FLOAT32), zero, axis, block_size)
    return dequantize(x, *parameters, **blocks).cast(dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> list[Tensor]:
    low, high = ops.minimum(ops.min(x), 0), ops.maximum(ops.max(x), 0)
    scale = ops.where(high == low, 1, (high - low) / 255)
    zero = quantise(-low / scale, None, UINT8)
    return [quantize(x, scale, zero, dtype=UINT8), scale, zero]


@operator("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return _product(a, b, a_zero, b_zero, INT32)


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    accumulator = FLOAT32 if is_float(a.dtype) or is_float(b.dtype) else INT32
    product = _product(a, b, a_zero, b_zero, accumulator).cast(FLOAT32)
    factor = _per_row(a_scale).cast(FLOAT32) * per_column(b_scale).cast(FLOAT32)
    steps = product * (factor / per_column(scale).cast(FLOAT32))
    return quantise(steps, per_column(zero), zero.dtype)


def quantise(steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """Turn a value that is already divided by its scale into a code of `dtype`."""
    return quantize(steps, as_tensor(1, steps.dtype), zero, dtype=dtype)


def _product(
    a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None, dtype: DType
) -> Tensor:
    left = centred(a, None if a_zero is None else _per_row(a_zero), dtype)
    return left @ centred(b, None if b_zero is None else per_column(b_zero), dtype)


def per_column(parameter: Tensor) -> Tensor:
    """A scale or a zero point: a scalar if there is one for the whole product."""
    return parameter.reshape([]) if parameter.size == 1 else parameter


def _per_row(parameter: Tensor) -> Tensor:
    parameter = per_column(parameter)
    return parameter[:, None] if parameter.rank == 1 else parameter


def _arithmetic_dtype(scale: Tensor) -> DType:
    return scale.dtype if is_float(scale.dtype) and scale.dtype != FLOAT8E8M0 else FLOAT32


def _aligned(
    x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, block: int
) -> tuple[list[Tensor], dict[str, Any]]:
    """The operands and the keywords of a quantiser, for the tensor, an axis or each block."""

    def align(parameter: Tensor) -> Tensor:
        if parameter.size == 1:
            return parameter.reshape([])
        if block <= 0:
            expect_rank(parameter, 1, "a scale or a zero point without block_size")
            at = 0 if x.rank == 1 else x.axis(axis)
            return parameter.broadcast_to([x.shape[at]]).unsqueeze(*range(1, x.rank - at))
        shape, at = list(x.shape), x.axis(axis)
        shape[at] = shapes.ceil_div(shape[at], block)
        return ops.with_shape(parameter, shape, "a scale or a zero point")

    parameters = [align(each) for each in (scale, zero) if each is not None]
    is_blocked = block > 0 and any(each.rank for each in parameters)
    return parameters, {"axis": x.axis(axis), "block": block} if is_blocked else {}
