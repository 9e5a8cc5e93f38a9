"""Convolutions: plain, transposed, quantised and causal; and the sum of windows into an image."""

from __future__ import annotations

from typing import Any

from onnxsmith import shapes
from onnxsmith.core import composites, ops
from onnxsmith.core.composites.geometry import Ints, reaches, spatial_shape
from onnxsmith.core.composites.quantisation import centred
from onnxsmith.core.dtypes import FLOAT32, INT32
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ShapeError
from onnxsmith.operators.arguments import expect_word
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.quantisation import quantise
from onnxsmith.operators.standard.windows import (
    padded_sizes,
    pads_to_same,
    per_axis,
    tap_grid,
    window,
    window_counts,
)
from onnxsmith.shapes import Dim, product


@operator("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    w = _weights(x, w, kernel_shape, group)
    steps = window(spatial_shape(x), w.shape[2:], strides, dilations, pads, auto_pad)
    return composites.conv(x, w, bias, groups=group, **steps)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    dilations: Ints | None = None,
    group: int,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    w = _weights(x, w, kernel_shape, group)
    sizes, kernel = spatial_shape(x), w.shape[2:]
    x = ops.with_shape(x, [x.shape[0], w.shape[0], *sizes], "the input")
    ops.require(shapes.eq(w.shape[0] % group, 0), f"the channels do not make {group} groups")
    steps = window(sizes, kernel, strides, dilations, None if auto_pad == "VALID" else pads)
    extra = per_axis("output_padding", output_padding, len(sizes), 0)
    if output_shape or pads_to_same(auto_pad):
        axes = list(zip(sizes, steps["strides"], reaches(kernel, steps["dilations"]), extra))
        whole = [(size - 1) * stride + reach + more for size, stride, reach, more in axes]
        wanted: list[Dim] = [size * stride for size, stride, _, _ in axes]
        if output_shape:
            # Some exporters list the batch and the channels too.
            wanted = [*per_axis("output_shape", output_shape[-len(sizes) :], len(sizes), 0)]
        cuts = [have - want for have, want in zip(whole, wanted)]
        before = [(shapes.maximum(cut, 0) + (auto_pad != "SAME_UPPER")) // 2 for cut in cuts]
        steps["before"] = tuple(before)
        steps["after"] = tuple(cut - start for cut, start in zip(cuts, before))
    steps["after"] = tuple(cut - more for cut, more in zip(steps["after"], extra))
    return composites.conv_transpose(x, w, bias, groups=group, **steps)


@operator("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    return _integer_conv(x, w, x_zero, w_zero, None, **attributes)


@operator("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    sums = _integer_conv(x, w, x_zero, w_zero, bias, **attributes)
    factor = x_scale.reshape([]) * _per_filter(w_scale, w, x.rank - 2) / scale.reshape([])
    return quantise(sums.cast(FLOAT32) * factor, zero.reshape([]), zero.dtype)


def _integer_conv(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None,
    w_zero: Tensor | None,
    bias: Tensor | None,
    **attributes: Any,
) -> Tensor:
    x = centred(x, None if x_zero is None else x_zero.reshape([]), INT32)
    w = centred(w, None if w_zero is None else _per_filter(w_zero, w, w.rank - 1), INT32)
    return conv(x, w, bias, **attributes)


def _per_filter(parameter: Tensor, w: Tensor, trailing: int) -> Tensor:
    if parameter.size == 1:
        return parameter.reshape([])
    return parameter.broadcast_to(w.shape[:1]).unsqueeze(*range(1, 1 + trailing))


@operator("CausalConvWithState")
def causal_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str,
    dilation: int = 1,
) -> list[Tensor]:
    expect_word("activation", activation, "none", "silu", "swish")
    if x.rank != 3:
        raise ShapeError(f"expected [batch, channels, length], not {x.node.type}")
    batch, channels, length = x.shape
    w = ops.with_shape(w, [channels, 1, *w.shape[-1:]], "the weight")
    ops.require(shapes.ge(w.shape[2], 1), "the kernel is empty")
    shape = [batch, channels, (w.shape[2] - 1) * per_axis("dilation", [dilation], 1, 1)[0]]
    past = ops.full(shape, 0, x.dtype) if past is None else ops.with_shape(past, shape, "the state")
    joined = ops.concat([past, x], 2)
    if isinstance(channels, int) and channels:
        y = conv(joined, w, bias, dilations=(dilation,), group=channels)
    else:
        y = ops.sum(composites.windows(joined, w.shape[2:], (1,), (dilation,), (0,), (0,)) * w, 3)
        y = y if bias is None else y + ops.with_shape(bias, [channels], "the bias")[:, None]
    return [y if activation == "none" else y * ops.sigmoid(y), joined.narrow(2, length, shape[2])]


@operator("Col2Im")
def col2im(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    sizes, block = tuple(image_shape.dims(0)), tuple(block_shape.dims(1))
    steps, rank = window(sizes, block, strides, dilations, pads), len(sizes)
    places = window_counts(sizes, block, steps)
    x = ops.with_shape(x, [*x.shape[:2], product(places)], "the input")
    batch, rows, _ = x.shape
    ops.require(shapes.eq(rows % product(block), 0), f"{rows} rows are not whole blocks")
    channels = rows // product(block)
    blocks = x.reshape([batch, channels, *block, *places]).move_axis(0, -1).move_axis(0, -1)
    indices = [tap_grid(places, block, steps, i) + steps["before"][i] for i in range(rank)]
    image = ops.full([*padded_sizes(sizes, steps), batch, channels], 0, x.dtype)
    image = ops.scatter(image, blocks, *indices, combine="add")
    for axis, size in enumerate(sizes):
        image = image.narrow(axis, steps["before"][axis], size)
    return image.transpose([rank, rank + 1, *range(rank)])


def _weights(x: Tensor, w: Tensor, kernel_shape: Ints | None, group: int) -> Tensor:
    if w.rank != x.rank or w.dtype != x.dtype:
        raise ShapeError(f"weights {w.node.type} do not suit the input {x.node.type}")
    if group < 1:
        raise ShapeError(f"group must be at least 1, not {group}")
    return ops.with_shape(w, [*w.shape[:2], *kernel_shape], "the kernel") if kernel_shape else w
