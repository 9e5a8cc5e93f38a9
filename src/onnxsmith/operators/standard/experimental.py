"""The experimental operators of opsets 1 to 9. The standard dropped them; old files have them."""

from __future__ import annotations

from collections.abc import Sequence

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites.channel_norms import per_channel
from onnxsmith.core.composites.geometry import Ints
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators.arguments import expect_count, expect_rank
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.nonlinearities import softplus
from onnxsmith.operators.standard.slicing import slice_
from onnxsmith.shapes import Dim


@operator("Affine")
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return alpha * x + beta


@operator("Scale")
def scale_(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


@operator("ScaledTanh")
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return alpha * ops.tanh(beta * x)


@operator("ParametricSoftplus")
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return alpha * softplus(beta * x)


@operator("ImageScaler")
def image_scaler(x: Tensor, *, bias: Sequence[float] = (), scale: float = 1.0) -> Tensor:
    expect_rank(x, 4, "the image")
    y = x * scale
    return y + per_channel(ops.constant(bias, x.dtype), x, "the bias") if bias else y


@operator("Crop")
def crop(x: Tensor, *, border: Ints, scale: Ints = ()) -> Tensor:
    """`border` is left, top, right and bottom. `scale` is the result's height and width."""
    expect_rank(x, 4, "the image")
    expect_count(border, 4, "border")
    if min(*border, *scale) < 0:
        raise ModelError("border and scale must not be negative")
    left, top, right, bottom = border
    sizes = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    expect_count(sizes, 2, "scale")
    for axis, start, size in zip((2, 3), (top, left), sizes):
        for fits in shapes.ge(size, 0), shapes.le(start + size, x.shape[axis]):
            ops.require(fits, "the crop does not fit in the image")
        x = x.narrow(axis, start, size)
    return x


@operator("DynamicSlice")
def dynamic_slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None) -> Tensor:
    return slice_(x, starts, ends, axes)


@operator("ConstantFill")
def constant_fill(
    like: Tensor | None = None,
    *,
    dtype: int = 1,
    extra_shape: Ints = (),
    input_as_shape: int = 0,
    shape: Ints = (),
    value: float = 0.0,
) -> Tensor:
    fill = ops.constant(value, FLOAT32).cast(dtype_from_onnx(dtype))
    return fill.broadcast_to(_filled_shape(like, shape, extra_shape, input_as_shape))


@operator("GivenTensorFill")
def given_tensor_fill(
    like: Tensor | None = None,
    *,
    extra_shape: Ints = (),
    input_as_shape: int = 0,
    shape: Ints = (),
    values: Sequence[float] = (),
) -> Tensor:
    filled = _filled_shape(like, shape, extra_shape, input_as_shape)
    return ops.constant(values, FLOAT32).reshape(filled)


def _filled_shape(like: Tensor | None, shape: Ints, extra: Ints, as_shape: int) -> list[Dim]:
    if like is None:
        return [*shape]
    return [*(like.dims(low=0) if as_shape else like.shape), *extra]
