"""Sampling an image at coordinates that are data."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.composites.definition import composite
from onnxsmith.core.composites.geometry import spatial_shape
from onnxsmith.core.composites.interpolation import (
    Tap,
    corners,
    neighbours,
    padded,
    total,
    whole,
    working_type,
)
from onnxsmith.core.dtypes import wide_float
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.errors import ShapeError


@composite
def grid_sample(x: Tensor, grid: Tensor, *, mode: str, padding: str, align_corners: bool) -> Tensor:
    """The mode is "nearest", "linear" or "cubic"; all else is as in PyTorch."""
    sizes = spatial_shape(x)
    if grid.rank != x.rank:
        raise ShapeError(f"the grid {grid.node.type} does not suit {x.node.type}")
    grid = ops.with_shape(grid, [x.shape[0], *grid.shape[1:-1], len(sizes)], "the grid")
    grid = grid.cast(wide_float(x.dtype, grid.dtype))
    if padding == "reflection":
        padding = "centres" if align_corners else "edges"
    coordinates = [
        (grid[..., -1 - axis] + 1) / 2 * (size - 1)
        if align_corners
        else ((grid[..., -1 - axis] + 1) * size - 1) / 2
        for axis, size in enumerate(sizes)
    ]
    image, batch = x.move_axis(1, -1), ops.positions(grid.shape[:-1], 0)
    if mode != "nearest":
        axes = [neighbours(*pair, mode, padding) for pair in zip(coordinates, sizes)]
        sample = total(corners(image.cast(working_type(x.dtype)), [batch], axes))
        return sample.cast(x.dtype).move_axis(-1, 1)
    nearest = [
        padded(Tap(whole(ops.round(coordinate)), as_tensor(1.0)), size, padding)
        for coordinate, size in zip(coordinates, sizes)
    ]
    sample = ops.gather(image, batch, *(tap.index for tap in nearest))
    for inside in (tap.inside for tap in nearest if tap.inside is not None):
        sample = ops.where(inside[..., None], sample, ops.zeros([], x.dtype))
    return sample.move_axis(-1, 1)
