"""What all kernels that slide a window over channels-last images have in common."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnxsmith.core import ops
from onnxsmith.core.graph import Node, TensorType
from onnxsmith.core.tensor import Operand, Tensor, emit
from onnxsmith.schedule.block import Kernel
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim, Shape

#: With fewer channels than this, one tap is too short a run, and a line of the kernel is one tap.
_FEW_CHANNELS = 16


class Window(NamedTuple):
    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape


def window_of(node: Node, kernel: Sequence[Dim]) -> Window:
    return Window(tuple(kernel), *(node.params[key] for key in ("strides", "dilations", "before")))


def is_slidable(node: Node) -> bool:
    known = all(isinstance(size, int) and size > 0 for w in node.inputs[1:2] for size in w.shape)
    return 3 <= len(node.shape) <= 5 and known


def reads_everything(node: Node) -> bool:
    """Whether a convolution has one group and no stride."""
    return node.params["groups"] == 1 and set(node.params["strides"]) == {1}


def channels_last(x: Tensor, channels: Dim) -> Tensor:
    return ops.with_shape(x, [x.shape[0], channels, *x.shape[2:]]).move_axis(1, -1)


def join_taps(node: Node, x: Tensor, window: Window, fill: Operand) -> tuple[Tensor, Window, Dim]:
    """The image, its window, and how many neighbouring pixels each tap now reads."""
    channels, width = x.shape[-1], window.kernel[-1]
    few = isinstance(channels, int) and channels < _FEW_CHANNELS
    if not few or node.params["groups"] != 1 or window.dilations[-1] != 1:
        return x, window, 1
    others = [0] * (x.rank - 2)
    x = ops.pad(x, [*others, window.before[-1], 0], [*others, node.params["after"][-1], 0], fill)
    kernel, before = (*window.kernel[:-1], 1), (*window.before[:-1], 0)
    return x, window._replace(kernel=kernel, before=before), width


def slide(
    primitive: Kernel, node: Node, window: Window, *inputs: Tensor, **params: object
) -> Tensor:
    """The inputs are the image, a pixel of padding, and then any weights and bias."""
    batch, channels, *spatial = node.shape
    type = TensorType(node.dtype, (batch, *spatial, channels))
    return emit(primitive, *inputs, type=type, window=window, **params).move_axis(-1, 1)


@dataclass(frozen=True)
class Geometry:
    """A `smith_window`: always three spatial axes."""

    images: Dim
    channels: Dim
    pitch: Dim
    input: Shape
    output: Shape
    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape


def geometry(node: Node, image: View, channels_in_word: int = 1) -> Geometry:
    """Of a node that `slide` made."""
    *counts, before = node.params["window"]
    images, *sizes, channels = node.inputs[0].shape
    missing = 3 - len(sizes)
    rows = [(*[1] * missing, *row) for row in (sizes, node.shape[1:-1], *counts)]
    assert image.pitch is not None
    words = channels // channels_in_word, image.pitch // channels_in_word
    return Geometry(images, *words, *rows, before=(*[0] * missing, *before))  # type: ignore[misc]
