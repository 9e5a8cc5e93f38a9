"""The attributes that convolutions and pools share, read into explicit strides and padding."""

from __future__ import annotations

from collections.abc import Sequence

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites import window_count
from onnxsmith.core.composites.geometry import (
    Ints,
    Window,
    reaches,
    taps,
)
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ShapeError
from onnxsmith.operators.arguments import expect_word
from onnxsmith.shapes import Dim, Shape


def per_axis(name: str, values: Sequence[int] | None, count: int, default: int) -> Ints:
    """An attribute with a number for each axis. The default is also the least that is valid."""
    if not values:
        return (default,) * count
    if len(values) != count:
        raise ShapeError(f"{name} needs {count} values, not {list(values)}")
    if min(values) < default:
        raise ShapeError(f"{name} must be at least {default}, not {list(values)}")
    return tuple(values)


def pads_to_same(auto_pad: str) -> bool:
    expect_word("auto_pad", auto_pad or "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    return auto_pad.startswith("SAME")


def window(
    sizes: Shape,
    kernel: Shape,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    auto_pad: str = "NOTSET",
) -> Window:
    rank = len(sizes)
    if len(kernel) != rank:
        raise ShapeError(f"a kernel of rank {len(kernel)} does not suit {rank} spatial axes")
    for size in kernel:
        ops.require(shapes.ge(size, 1), "the kernel is empty")
    strides = per_axis("strides", strides, rank, 1)
    dilations = per_axis("dilations", dilations, rank, 1)
    if pads_to_same(auto_pad):
        axes = zip(sizes, reaches(kernel, dilations), strides)
        before, after = zip(*(_same(*axis, auto_pad == "SAME_LOWER") for axis in axes))
    else:
        pads = per_axis("pads", None if auto_pad == "VALID" else pads, 2 * rank, 0)
        before, after = pads[:rank], pads[rank:]
    return Window(strides=strides, dilations=dilations, before=before, after=after)


def _same(size: Dim, reach: Dim, stride: int, lower: bool) -> tuple[Dim, Dim]:
    total = shapes.maximum(reach - 1 - (size - 1) % stride, 0)
    before = (total + lower) // 2
    # No window gets to the surplus, and with it their count is plainly ceil(size / stride).
    return before, (total if isinstance(total, int) else reach - 1) - before


def tap_grid(counts: Shape, kernel: Shape, steps: Window, axis: int) -> Tensor:
    """The same, shaped to broadcast to [*kernel, *counts]."""
    others = (i for i in range(2 * len(kernel)) if i % len(kernel) != axis)
    return taps(counts[axis], kernel, steps, axis).mT.unsqueeze(*others)


def padded_sizes(sizes: Shape, steps: Window) -> Shape:
    return tuple(a + size + b for a, size, b in zip(steps["before"], sizes, steps["after"]))


def window_counts(sizes: Shape, kernel: Shape, steps: Window) -> Shape:
    padded = padded_sizes(sizes, steps)
    return tuple(map(window_count, padded, kernel, steps["strides"], steps["dilations"]))
