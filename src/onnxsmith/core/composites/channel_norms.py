"""Normalisations of [batch, channels, *spatial], with a scale and a bias for each channel."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites.definition import composite, widened
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ShapeError


def per_channel(vector: Tensor, x: Tensor, what: str) -> Tensor:
    """A value for each channel of `x`, shaped to broadcast against it."""
    if x.rank < 2:
        raise ShapeError(f"{x.node.type} has no axis of channels")
    return ops.with_shape(vector, [x.shape[1]], what).unsqueeze(*range(1, x.rank - 1))


def moments(x: Tensor, axes: ops.Axes) -> tuple[Tensor, Tensor]:
    """The mean and the variance, with the reduced axes kept."""
    mean = ops.mean(x, axes, keepdims=True)
    return mean, ops.mean((x - mean) * (x - mean), axes, keepdims=True)


@composite
@widened
def batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float
) -> Tensor:
    """With given statistics, so it is one product and one sum for each channel."""
    deviation = ops.sqrt(per_channel(variance, x, "the variance") + epsilon)
    factor = per_channel(scale, x, "the scale") / deviation
    shift = per_channel(bias, x, "the bias") - per_channel(mean, x, "the mean") * factor
    return x * factor + shift


@composite
@widened
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    scale, bias = per_channel(scale, x, "the scale"), per_channel(bias, x, "the bias")
    mean, variance = moments(x, range(2, x.rank))
    return (x - mean) * (scale / ops.sqrt(variance + epsilon)) + bias


@composite
@widened
def group_norm(x: Tensor, scale: Tensor, bias: Tensor, *, groups: int, epsilon: float) -> Tensor:
    """Scale and bias have a value for each channel."""
    scale, bias = per_channel(scale, x, "the scale"), per_channel(bias, x, "the bias")
    batch, channels, *sizes = x.shape
    message = f"{channels} channels do not make {groups} groups"
    if groups < 1:
        raise ShapeError(message)
    ops.require(shapes.eq(channels % groups, 0), message)
    grouped = x.reshape([batch, groups, channels // groups, *sizes])
    mean, variance = moments(grouped, range(2, grouped.rank))
    return ((grouped - mean) / ops.sqrt(variance + epsilon)).reshape(x.shape) * scale + bias
