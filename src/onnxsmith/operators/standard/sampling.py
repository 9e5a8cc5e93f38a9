"""Sampling at coordinates that are data: grids and deformable convolution."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites.geometry import Ints, spatial_shape
from onnxsmith.core.composites.interpolation import (
    SUPPORT,
    corners,
    neighbours,
    total,
)
from onnxsmith.core.composites.sampling import grid_sample
from onnxsmith.core.dtypes import FLOAT64, wide_float
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ShapeError
from onnxsmith.operators.arguments import expect_word
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.convolution import conv
from onnxsmith.operators.standard.windows import tap_grid, window, window_counts
from onnxsmith.shapes import Dim, product


@operator("GridSample")
def grid_sample_operator(
    x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str
) -> Tensor:
    expect_word("mode", mode, "nearest", *SUPPORT)
    expect_word("padding_mode", padding_mode, "zeros", "border", "reflection")
    return grid_sample(x, grid, mode=mode, padding=padding_mode, align_corners=bool(align_corners))


@operator("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int) -> Tensor:
    wanted = size.dims(0)
    if len(wanted) not in (4, 5):
        raise ShapeError(f"size must have 4 or 5 elements, not {len(wanted)}")
    sizes, rank = wanted[2:], len(wanted) - 2
    theta = ops.with_shape(theta, [*theta.shape[:1], rank, rank + 1], "theta")
    batch = ops.common_dim([theta.shape[0], wanted[0]], "theta and size differ in their batch")
    matrices = theta.unsqueeze(*range(1, rank + 1))

    def centres(axis: int) -> Tensor:
        twice, count = (2 * ops.positions(sizes, axis)).cast(FLOAT64), sizes[axis]
        ramp = twice / shapes.maximum(count - 1, 1) if align_corners else (twice + 1) / count
        return (ramp - 1).cast(theta.dtype)[..., None]

    terms = [matrices[..., rank - 1 - axis] * centres(axis) for axis in range(rank)]
    return total([*terms, matrices[..., rank]]).reshape([batch, *sizes, rank])


@operator("DeformConv")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints | None = None,
    group: int,
    kernel_shape: Ints | None = None,
    offset_group: int,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    """Samples each tap of each window, then applies the weights as a pointwise convolution."""
    sizes, kernel = spatial_shape(x), kernel_shape or w.shape[2:]
    w = ops.with_shape(w, [*w.shape[:2], *kernel], "the kernel")
    steps = window(sizes, kernel, strides, dilations, pads)
    places = window_counts(sizes, kernel, steps)
    (batch, channels), rank, area = x.shape[:2], len(sizes), product(kernel)
    message = f"{channels} channels do not make {offset_group} groups of offsets"
    if offset_group < 1:
        raise ShapeError(message)
    ops.require(shapes.eq(channels % offset_group, 0), message)

    grid: list[Dim] = [batch, offset_group, *kernel, *places]
    offset = ops.with_shape(offset, [batch, offset_group * area * rank, *places], "the offset")
    offset = offset.reshape([batch, offset_group, *kernel, rank, *places]).move_axis(2 + rank, 0)
    offset = offset.cast(wide_float(x.dtype))
    axes = []
    for axis, size in enumerate(sizes):
        regular = tap_grid(places, kernel, steps, axis).cast(offset.dtype)
        axes.append(neighbours(regular + offset[axis], size, "linear", "zeros"))
    image = x.reshape([batch, offset_group, channels // offset_group, *sizes]).move_axis(2, -1)
    columns = total(corners(image, [ops.positions(grid, 0), ops.positions(grid, 1)], axes))
    if mask is not None:
        mask = ops.with_shape(mask, [batch, offset_group * area, *places], "the mask")
        columns = columns * mask.reshape([*grid, 1])
    columns = columns.move_axis(-1, 2).reshape([batch, channels * area, *places])
    return conv(columns, w.reshape([w.shape[0], w.shape[1] * area, *[1] * rank]), bias, group=group)
