"""Quantised products, and the QLinear operators: a float operator between two scales."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnxsmith.core import ops
from onnxsmith.core.composites import dequantize, quantize, softmax
from onnxsmith.core.dtypes import FLOAT32, DType
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.microsoft.fused import biased
from onnxsmith.operators.registry import operator
from onnxsmith.operators.signatures import forward
from onnxsmith.operators.standard import quantisation
from onnxsmith.operators.standard.nonlinearities import leaky_relu
from onnxsmith.operators.standard.pooling import average_pool_operator, global_average_pool
from onnxsmith.operators.standard.quantisation import matmul_integer, per_column, quantise
from onnxsmith.operators.standard.recurrent import lstm
from onnxsmith.shapes import product


@operator("QuantizeLinear", domain=DOMAIN)
def quantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    return quantisation.quantize_linear(
        x, scale, zero, axis=axis, block_size=0, output_dtype=0, precision=0, saturate=1
    )


@operator("DequantizeLinear", domain=DOMAIN)
def dequantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    return quantisation.dequantize_linear(x, scale, zero, axis=axis, block_size=0, output_dtype=0)


@operator("MatMulIntegerToFloat", domain=DOMAIN)
def scaled_product(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = matmul_integer(a, b, a_zero, b_zero).cast(FLOAT32)
    factor = per_column(a_scale).cast(FLOAT32) * per_column(b_scale).cast(FLOAT32)
    return biased((sums * factor.broadcast_to(sums.shape)).cast(b_scale.dtype), bias)


@operator("DynamicQuantizeMatMul", domain=DOMAIN)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    codes, scale, zero = quantisation.dynamic_quantize_linear(a)
    return scaled_product(codes, b, scale, b_scale, zero, b_zero, bias)


@operator("QGemm", domain=DOMAIN)
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    sums = matmul_integer(a.mT if transA else a, b.mT if transB else b, a_zero, b_zero)
    sums = biased(sums, c).cast(FLOAT32)
    factor = alpha * a_scale.reshape([]) * per_column(b_scale)
    if scale is None or zero is None:
        return sums * factor
    return quantise(sums * (factor / scale.reshape([])), zero.reshape([]), zero.dtype)


@operator("DynamicQuantizeLSTM", domain=DOMAIN)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    hidden: Tensor | None,
    memory: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    """Only the weights are rounded. onnxruntime rounds the activations too, to gain speed."""

    def weights(codes: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        scale, zero = (each.reshape([codes.shape[0], 1, -1]) for each in (scale, zero))
        return dequantize(codes, scale, zero).mT

    w, r = weights(w, w_scale, w_zero), weights(r, r_scale, r_zero)
    rest = bias, lengths, hidden, memory, peepholes
    return forward(lstm, x, w, r, *rest, input_forget=input_forget, **attributes)


def real(codes: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """The values that these codes stand for."""
    return dequantize(codes, scale.reshape([]), None if zero is None else zero.reshape([]))


def _codes(x: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    return quantize(x, scale.reshape([]), None if zero is None else zero.reshape([]), dtype=dtype)


def _unary(name: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Define a QLinear operator by the function that it applies to real values."""

    def define(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @operator(name, domain=DOMAIN)
        def quantised(
            x: Tensor,
            x_scale: Tensor,
            x_zero: Tensor | None,
            scale: Tensor,
            zero: Tensor | None = None,
            **attributes: Any,
        ) -> Tensor:
            return _codes(
                forward(function, real(x, x_scale, x_zero), **attributes), scale, zero, x.dtype
            )

        return function

    return define


def _binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(name, domain=DOMAIN)
    def quantised(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        scale: Tensor,
        zero: Tensor | None = None,
    ) -> Tensor:
        result = function(real(a, a_scale, a_zero), real(b, b_scale, b_zero))
        return _codes(result, scale, zero, a.dtype)


_binary("QLinearAdd", Tensor.__add__)
_binary("QLinearMul", Tensor.__mul__)
_unary("QLinearSigmoid")(ops.sigmoid)


@_unary("QLinearLeakyRelu")
def _leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return leaky_relu(x, alpha=alpha)


@_unary("QLinearSoftmax")
def _softmax(x: Tensor, *, axis: int = -1, opset: int) -> Tensor:
    axis = x.axis(axis)
    rows = x if opset >= 13 else x.reshape([*x.shape[:axis], product(x.shape[axis:])])
    return softmax(rows, axis=axis).reshape(x.shape)


@_unary("QLinearAveragePool")
def _average_pool(x: Tensor, *, channels_last: int = 0, **attributes: Any) -> Tensor:
    channels = -1 if channels_last else 1
    return forward(average_pool_operator, x.move_axis(channels, 1), **attributes).move_axis(
        1, channels
    )


@_unary("QLinearGlobalAveragePool")
def _global_average_pool(x: Tensor, *, channels_last: int = 0) -> Tensor:
    channels = -1 if channels_last else 1
    return global_average_pool(x.move_axis(channels, 1)).move_axis(1, channels)


@operator("QLinearConcat", domain=DOMAIN)
def qlinear_concat(scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    if not inputs or len(inputs) % 3:
        raise ModelError("each tensor to join needs a scale and a zero point")
    parts = [real(*triple) for triple in zip(inputs[::3], inputs[1::3], inputs[2::3])]
    return ops.concat([_codes(part, scale, zero, zero.dtype) for part in parts], axis)


@operator("QLinearWhere", domain=DOMAIN)
def qlinear_where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    chosen = ops.where(condition, real(a, a_scale, a_zero), real(b, b_scale, b_zero))
    return _codes(chosen, scale, zero, a.dtype)
