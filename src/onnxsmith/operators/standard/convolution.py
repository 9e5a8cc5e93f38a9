"""Convolutions."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import composites, ops
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ShapeError
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.windows import (
    Ints,
    pads_to_same,
    per_axis,
    reaches,
    spatial_shape,
    window,
)
from onnxsmith.shapes import Dim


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


def _weights(x: Tensor, w: Tensor, kernel_shape: Ints | None, group: int) -> Tensor:
    if w.rank != x.rank or w.dtype != x.dtype:
        raise ShapeError(f"weights {w.node.type} do not suit the input {x.node.type}")
    if group < 1:
        raise ShapeError(f"group must be at least 1, not {group}")
    return ops.with_shape(w, [*w.shape[:2], *kernel_shape], "the kernel") if kernel_shape else w
