"""Where a sliding window reads."""

from __future__ import annotations

from typing import TypedDict

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ShapeError
from onnxsmith.shapes import Dim, Shape

Ints = tuple[int, ...]


class Window(TypedDict):
    """How a kernel moves over the spatial axes, as the composites' keywords."""

    strides: Ints
    dilations: Ints
    before: Shape
    after: Shape


def spatial_shape(x: Tensor) -> Shape:
    if x.rank < 3:
        raise ShapeError(f"{x.node.type} needs a batch, a channel and a spatial axis")
    return x.shape[2:]


def reaches(kernel: Shape, dilations: Ints) -> Shape:
    """How far a dilated kernel extends along each axis."""
    return tuple((size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations))


def rounded_up(sizes: Shape, kernel: Shape, steps: Window) -> Window:
    """`ceil_mode` as more padding: room for a last window that starts inside the data."""

    def padding(size: Dim, reach: Dim, stride: int, before: Dim, after: Dim) -> Dim:
        wider, room = shapes.minimum(after + stride - 1, reach - 1), size + before - reach
        return after if (room + after) // stride == (room + wider) // stride else wider

    reach = reaches(kernel, steps["dilations"])
    after = map(padding, sizes, reach, steps["strides"], steps["before"], steps["after"])
    return {**steps, "after": tuple(after)}


def taps(count: Dim, kernel: Shape, steps: Window, axis: int) -> Tensor:
    """Where each of `count` windows reads along one spatial axis, as [count, kernel]."""
    starts = ops.iota(count) * steps["strides"][axis] - steps["before"][axis]
    return starts[:, None] + ops.iota(kernel[axis]) * steps["dilations"][axis]
