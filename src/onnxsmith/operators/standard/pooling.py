"""Pools over sliding windows and over whole images."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites import pool, widened, windows
from onnxsmith.core.composites.geometry import Ints, Window, rounded_up, spatial_shape
from onnxsmith.core.composites.pooling import average_pool
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ShapeError
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.windows import pads_to_same, window
from onnxsmith.shapes import product


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    auto_pad: str,
    ceil_mode: int,
    dilations: Ints | None = None,
    kernel_shape: Ints,
    pads: Ints | None = None,
    storage_order: int,
    strides: Ints | None = None,
    outputs: int,
) -> list[Tensor]:
    steps = window(spatial_shape(x), kernel_shape, strides, dilations, pads, auto_pad)
    if ceil_mode and not pads_to_same(auto_pad):
        steps = rounded_up(x.shape[2:], kernel_shape, steps)
    greatest = pool(x, combine="max", kernel=kernel_shape, **steps)
    if outputs == 1:
        return [greatest]
    return [greatest, _places_of(greatest, x, kernel_shape, steps, bool(storage_order))]


def _places_of(
    greatest: Tensor, x: Tensor, kernel: Ints, steps: Window, column_major: bool
) -> Tensor:
    """The flat index in `x` of the first element of each window that is its maximum."""
    sizes, area = x.shape[2:], product(x.shape[2:])
    within = range(x.rank, x.rank + len(kernel))
    values = windows(x, kernel, **steps)
    places = windows(ops.iota(area).reshape([1, 1, *sizes]), kernel, **steps, fill=area)
    hit = (values == greatest.unsqueeze(*within)) | (values != values)
    place = ops.min(ops.where(hit, places, area), within)
    if column_major:
        renumbered = ops.iota(area).reshape(sizes[::-1]).transpose(range(len(sizes))[::-1])
        place = ops.gather(renumbered.reshape([area]), place)
    images = ops.iota(product(x.shape[:2])).reshape([*x.shape[:2], *[1] * len(sizes)])
    return images * area + place


@operator("AveragePool")
def average_pool_operator(
    x: Tensor,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    steps = window(spatial_shape(x), kernel_shape, strides, dilations, pads, auto_pad)
    rounds_up = bool(ceil_mode) and not pads_to_same(auto_pad)
    if rounds_up and count_include_pad and max(steps["dilations"]) > 1:
        # The standard's text does not say whether what ceil_mode adds counts as padding. Models
        # come from PyTorch, where it does not. But PyTorch has no dilated average, and in the
        # standard's test of one it does.
        steps, rounds_up = rounded_up(x.shape[2:], kernel_shape, steps), False
    return average_pool(
        x,
        kernel=kernel_shape,
        **steps,
        ceil_mode=rounds_up,
        count_include_pad=bool(count_include_pad),
    )


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    auto_pad: str,
    ceil_mode: int,
    dilations: Ints | None = None,
    kernel_shape: Ints,
    p: float,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    steps = window(spatial_shape(x), kernel_shape, strides, dilations, pads, auto_pad)
    if ceil_mode and not pads_to_same(auto_pad):
        steps = rounded_up(x.shape[2:], kernel_shape, steps)
    return _root(pool(_power(x, p), combine="add", kernel=kernel_shape, **steps), p)


@operator("GlobalAveragePool")
@widened
def global_average_pool(x: Tensor) -> Tensor:
    return ops.mean(x, range(2, x.rank), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return ops.max(x, range(2, x.rank), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float) -> Tensor:
    return _root(ops.sum(_power(x, p), range(2, x.rank), keepdims=True), p)


def _power(x: Tensor, p: float) -> Tensor:
    if p <= 0:
        raise ShapeError(f"p must be positive, not {p}")
    return abs(x) if p == 1 else x * x if p == 2 else abs(x) ** p


def _root(x: Tensor, p: float) -> Tensor:
    return x if p == 1 else ops.sqrt(x) if p == 2 else x ** (1 / p)


@operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    if output_shape is None:
        steps = window(spatial_shape(x), kernel_shape, strides, None, pads)
        axes = zip(x.shape[2:], steps["strides"], kernel_shape, steps["before"], steps["after"])
        shape = [*x.shape[:2], *((n - 1) * stride + k - a - b for n, stride, k, a, b in axes)]
    else:
        shape = ops.with_shape(output_shape, [x.rank], "output_shape").dims(0)
    for size in shape:
        ops.require(shapes.ge(size, 0), "the pads are larger than the result")
    indices = ops.with_shape(indices, x.shape, "the indices")
    return ops.scatter(ops.full([product(shape)], 0, x.dtype), x, indices).reshape(shape)
