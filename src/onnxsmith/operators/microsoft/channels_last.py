"""Convolutions and pools on [batch, ..., channels]. The C target keeps that order in memory."""

from __future__ import annotations

from typing import Any

from onnxsmith.core.tensor import Tensor
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.microsoft.fused import fused_conv
from onnxsmith.operators.registry import operator
from onnxsmith.operators.signatures import forward
from onnxsmith.operators.standard import convolution, pooling

#: Where the processor computes in float16, onnxruntime's optimiser writes pools of this domain.
_INTERNAL = "com.ms.internal.nhwc"


def channels_first(x: Tensor) -> Tensor:
    return x.move_axis(-1, 1)


def channels_back(x: Tensor) -> Tensor:
    return x.move_axis(1, -1)


@operator("NhwcConv", domain=DOMAIN)
def nhwc_conv(x: Tensor, w: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    """Here alone the weights have their channels last too, whatever the schema says."""
    return channels_back(
        forward(convolution.conv, channels_first(x), channels_first(w), bias, **attributes)
    )


@operator("NhwcFusedConv", domain=DOMAIN)
def nhwc_fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    residual = None if residual is None else channels_first(residual)
    return channels_back(forward(fused_conv, channels_first(x), w, bias, residual, **attributes))


@operator("QLinearConv", domain=DOMAIN)
def qlinear_conv(x: Tensor, *inputs: Any, channels_last: int = 0, **attributes: Any) -> Tensor:
    if not channels_last:
        return forward(convolution.qlinear_conv, x, *inputs, **attributes)
    return channels_back(
        forward(convolution.qlinear_conv, channels_first(x), *inputs, **attributes)
    )


@operator("NhwcMaxPool", domain=DOMAIN)
@operator("MaxPool", domain=_INTERNAL)
def max_pool(x: Tensor, **attributes: Any) -> Tensor:
    attributes = {"auto_pad": "NOTSET", "ceil_mode": 0, "storage_order": 0, **attributes}
    return channels_back(forward(pooling.max_pool, channels_first(x), outputs=1, **attributes)[0])


@operator("AveragePool", domain=_INTERNAL)
def average_pool(x: Tensor, **attributes: Any) -> Tensor:
    return channels_back(forward(pooling.average_pool_operator, channels_first(x), **attributes))


@operator("GlobalAveragePool", domain=_INTERNAL)
def global_average_pool(x: Tensor) -> Tensor:
    return channels_back(pooling.global_average_pool(channels_first(x)))
