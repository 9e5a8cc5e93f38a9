"""Normalisations over the batch, an image, a group of channels or the last axes."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.composites import layer_norm, pool, rms_norm, widened
from onnxsmith.core.composites.channel_norms import (
    batch_norm,
    group_norm,
    instance_norm,
    moments,
)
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
