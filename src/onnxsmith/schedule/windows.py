"""A gather whose indices advance evenly is a view, as the windows of a pool or an STFT are."""

from __future__ import annotations

import numpy as np

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.contents import dims_of, is_small
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Node, Primitive, TensorType
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.passes.driver import Replacement, Uses, on
from onnxsmith.shapes import Dim, Layout, product

#: Replaces one axis by several, which `indices` walks. Its elements may overlap.
WINDOWS = Primitive(
    "windows",
    lambda x, axis, indices: TensorType(
        x.dtype, x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    ),
)
_LARGEST_TABLE = 1 << 22


def slide(layout: Layout, *, axis: int, indices: Layout) -> Layout:
    stride = layout.strides[axis]
    shape = layout.shape[:axis] + indices.shape + layout.shape[axis + 1 :]
    steps = tuple(step * stride for step in indices.strides)
    strides = layout.strides[:axis] + steps + layout.strides[axis + 1 :]
    return Layout(shape, strides, layout.offset + indices.offset * stride)


@on("gather")
def find_windows(node: Node, uses: Uses) -> Replacement:
    source, index, *others = node.inputs
    if others or not index.shape or (indices := _as_layout(index)) is None:
        return None
    if not all(shapes.ge(step, 0).holds for step in (*indices.strides, indices.offset)):
        return None
    size = source.shape[node.params["axis"]]
    last = indices.offset + sum((n - 1) * step for n, step in zip(indices.shape, indices.strides))
    fits = shapes.lt(last, size) | shapes.eq(product(indices.shape), 0)
    if fits.holds is False:
        return None
    ops.require(fits, f"index {last} is out of range for a size of {size}")
    return emit(WINDOWS, Tensor(source), axis=node.params["axis"], indices=indices)


def _as_layout(index: Node) -> Layout | None:
    """The layout whose addresses are the elements."""
    if index.op == "iota":
        return Layout.dense(index.shape)
    if index.op == "sizes" and (dims := dims_of(index)) is not None and dims.size == 1:
        return Layout(index.shape, (0,) * len(index.shape), dims.item())
    if index.op in ("broadcast", "reshape", "add", "mul"):
        operands = [found for x in index.inputs if (found := _as_layout(x)) is not None]
        return _combined(index, *operands) if len(operands) == len(index.inputs) else None
    return _measured(index) if index.static and is_small(index, _LARGEST_TABLE) else None


def _combined(node: Node, a: Layout, b: Layout | None = None) -> Layout | None:
    if b is None:
        return a.broadcast(node.shape) if node.op == "broadcast" else a.reshape(node.shape)
    if node.op == "add":
        return Layout(
            a.shape, tuple(x + y for x, y in zip(a.strides, b.strides)), a.offset + b.offset
        )
    for moving, factor in (a, b), (b, a):
        if all(stride == 0 for stride in factor.strides):
            strides: tuple[Dim, ...] = tuple(stride * factor.offset for stride in moving.strides)
            return Layout(a.shape, strides, moving.offset * factor.offset)
    return None


def _measured(index: Node) -> Layout | None:
    values = static_value(index)
    if not values.size:
        return None
    gaps = [np.unique(np.diff(values, axis=axis)) for axis in range(values.ndim)]
    if any(len(gap) > 1 for gap in gaps):
        return None
    return Layout(index.shape, tuple(int(gap.sum()) for gap in gaps), int(values.flat[0]))
