"""Softmax, normalisations and GELU. Axes are counted from the front."""

from __future__ import annotations

import math

from onnxsmith.core import ops
from onnxsmith.core.composites.definition import composite, widened
from onnxsmith.core.tensor import Tensor


@composite
def softmax(x: Tensor, *, axis: int) -> Tensor:
    weights = ops.exp(x - ops.max(x, axis, keepdims=True))
    return weights / ops.sum(weights, axis, keepdims=True)


@composite
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = x - ops.max(x, axis, keepdims=True)
    # The greatest term is 1. Leaving it out of the sum keeps the digits of a result near 0.
    greatest = shifted == 0
    ties = ops.sum(greatest.cast(x.dtype), axis, keepdims=True) - 1
    others = ops.sum(ops.where(greatest, 0, ops.exp(shifted)), axis, keepdims=True)
    return shifted - ops.log1p(others + ties)


@composite
@widened
def layer_norm(
    x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, *, axis: int, epsilon: float
) -> Tensor:
    """Normalises over `axis` and all later ones. Scale and bias broadcast to `x`."""
    centred = x - ops.mean(x, range(axis, x.rank), keepdims=True)
    result = _normalise(centred, scale, axis, epsilon)
    return result if bias is None else result + bias.broadcast_to(x.shape)


@composite
@widened
def rms_norm(x: Tensor, scale: Tensor | None = None, *, axis: int, epsilon: float) -> Tensor:
    return _normalise(x, scale, axis, epsilon)


def _normalise(x: Tensor, scale: Tensor | None, axis: int, epsilon: float) -> Tensor:
    result = x / ops.sqrt(ops.mean(x * x, range(axis, x.rank), keepdims=True) + epsilon)
    return result if scale is None else result * scale.broadcast_to(x.shape)


@composite
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    """With `approximate`, the form with tanh."""
    if approximate:
        # (1 + tanh(u))/2 is sigmoid(2u), in which nothing cancels.
        return x * ops.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5)))
