"""The GELU family, and products and convolutions that end in an activation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxsmith.core import composites, ops
from onnxsmith.core.tensor import Tensor
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.registry import operator
from onnxsmith.operators.signatures import forward
from onnxsmith.operators.standard.convolution import conv
from onnxsmith.operators.standard.linear_algebra import gemm
from onnxsmith.operators.standard.named_activations import named_activation
from onnxsmith.operators.standard.nonlinearities import swish


@operator("Gelu", "BiasGelu", domain=DOMAIN)
def gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return composites.gelu(biased(x, bias))


@operator("FastGelu", domain=DOMAIN)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return composites.gelu(biased(x, bias), approximate=True)


@operator("GemmFastGelu", domain=DOMAIN)
def gemm_fast_gelu(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    return fast_gelu(x @ weights, bias)


@operator("QuickGelu", domain=DOMAIN)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)


@operator("FusedMatMul", "TransposeMatMul", domain=DOMAIN)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, rows_first: int, transposed: int) -> Tensor:
        x = x.move_axis(0, -2) if rows_first else x
        return x.mT if transposed and x.rank > 1 else x

    product = arranged(a, transBatchA, transA) @ arranged(b, transBatchB, transB)
    return product if alpha == 1 else product * alpha


@operator("FusedGemm", domain=DOMAIN)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    firsts = (value for value in [activation_alpha] if value is not None)
    seconds = (value for value in [activation_beta, activation_gamma] if value is not None)
    return named_activation(activation, firsts, seconds)(y) if activation else y


@operator("FusedConv", domain=DOMAIN)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    y = forward(conv, x, w, bias, **attributes)
    y = y if residual is None else y + ops.with_shape(residual, y.shape, "input Z")
    parameters = iter(activation_params)
    return named_activation(activation, parameters, parameters)(y) if activation else y


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias.broadcast_to(x.shape)
