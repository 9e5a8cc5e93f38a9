"""What onnxruntime's optimiser for diffusion models fuses."""

from __future__ import annotations

from typing import Any

from onnxsmith.core import composites, ops
from onnxsmith.core.composites.channel_norms import group_norm
from onnxsmith.core.tensor import Tensor
from onnxsmith.operators.arguments import choice, expect_rank
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.microsoft.fused import biased
from onnxsmith.operators.registry import operator
from onnxsmith.operators.signatures import forward
from onnxsmith.operators.standard.nonlinearities import swish


@operator("GroupNorm", domain=DOMAIN)
def group_norm_operator(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
    groups: int,
) -> Tensor:
    channels = -1 if channels_last else 1
    y = group_norm(x.move_axis(channels, 1), gamma, beta, groups=groups, epsilon=epsilon)
    has_silu = choice("activation", activation, {0: False, 1: True})
    return (swish(y, alpha=1) if has_silu else y).move_axis(1, channels)


@operator("SkipGroupNorm", domain=DOMAIN)
def skip_group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    channels_last: int = 1,
    **attributes: Any,
) -> list[Tensor]:
    """`skip` is an image, or [batch, channels]."""
    expect_rank(x, 4, "the input")
    channels = -1 if channels_last else 1
    skip = skip.unsqueeze(1, 2) if skip.rank == 2 else skip.move_axis(channels, -1)
    total = biased(biased(x.move_axis(channels, -1), bias), skip).move_axis(-1, channels)
    y = forward(group_norm_operator, total, gamma, beta, channels_last=channels_last, **attributes)
    return [y, total]


@operator("BiasSplitGelu", domain=DOMAIN)
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    values, gates = ops.split(biased(x, bias), [x.shape[x.axis(-1)] // 2] * 2, -1)
    return values * composites.gelu(gates)


@operator("BiasAdd", domain=DOMAIN)
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return biased(biased(x, bias), skip)
