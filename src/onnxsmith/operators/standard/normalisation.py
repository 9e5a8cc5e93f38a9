"""Normalisations over the batch, an image, a group of channels or the last axes."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites import composite, layer_norm, pool, rms_norm, widened
from onnxsmith.core.dtypes import FLOAT32, DType, wide_float
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError, ShapeError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators.registry import operator
from onnxsmith.shapes import product


def common_float(*tensors: Tensor | None) -> DType:
    """A type that holds the values of all these floats."""
    dtypes = {x.dtype for x in tensors if x is not None}
    return dtypes.pop() if len(dtypes) == 1 else wide_float(*dtypes)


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


@operator("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
) -> list[Tensor]:
    dtype = common_float(x, scale, bias, mean, variance)
    data = (x[:, None] if x.rank == 1 else x).cast(dtype)
    statistics, running = [mean.cast(dtype), variance.cast(dtype)], []
    if training_mode:
        others = [0, *range(2, data.rank)]
        wide = data.cast(wide_float(dtype))
        statistics = [moment.squeeze(*others).cast(dtype) for moment in moments(wide, others)]
        running = [
            (old.cast(dtype) * momentum + new * (1 - momentum)).cast(old.dtype)
            for old, new in zip((mean, variance), statistics)
        ]
    y = batch_norm(data, scale.cast(dtype), bias.cast(dtype), *statistics, epsilon=epsilon)
    return [y.cast(x.dtype).reshape(x.shape), *running]


@operator("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return instance_norm(x, scale, bias, epsilon=epsilon)


@operator("GroupNormalization")
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int, stash_type: int
) -> Tensor:
    return group_norm(x, scale, bias, groups=num_groups, epsilon=epsilon)


@operator("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    outputs: int,
) -> list[Tensor]:
    axis, dtype = x.axis(axis), common_float(x, scale, bias)
    shift = None if bias is None else bias.cast(dtype)
    y = layer_norm(x.cast(dtype), scale.cast(dtype), shift, axis=axis, epsilon=epsilon)
    if outputs == 1:
        return [y.cast(scale.dtype)]
    stash = dtype_from_onnx(stash_type)
    mean, variance = moments(x.cast(FLOAT32), range(axis, x.rank))
    return [y.cast(scale.dtype), mean.cast(stash), (1 / ops.sqrt(variance + epsilon)).cast(stash)]


@operator("RMSNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int
) -> Tensor:
    dtype = common_float(x, scale)
    y = rms_norm(x.cast(dtype), scale.cast(dtype), axis=x.axis(axis), epsilon=epsilon)
    return y.cast(scale.dtype)


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int, p: int) -> Tensor:
    if p not in (1, 2):
        raise ModelError(f"p must be 1 or 2, not {p}")
    total = ops.sum(abs(x) if p == 1 else x * x, axis, keepdims=True)
    return ops.where(total == 0, 0, x / (total if p == 1 else ops.sqrt(total)))


@operator("LRN")
@widened
def lrn(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    if size < 1 or x.rank < 2:
        raise ShapeError(f"cannot sum {size} neighbouring channels of {x.node.type}")
    squares = (x * x).reshape([x.shape[0], 1, x.shape[1], product(x.shape[2:])])
    sums = pool(
        squares,
        combine="add",
        kernel=(size, 1),
        strides=(1, 1),
        dilations=(1, 1),
        before=((size - 1) // 2, 0),
        after=(size // 2, 0),
    )
    return x / (bias + alpha / size * sums.reshape(x.shape)) ** beta


@operator("MeanVarianceNormalization")
@widened
def mean_variance_normalization(
    x: Tensor, *, axes: tuple[int, ...], epsilon: float = 1e-9
) -> Tensor:
    mean, variance = moments(x, axes or None)
    return (x - mean) / (ops.sqrt(variance) + epsilon)
