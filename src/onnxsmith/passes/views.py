"""Shorten chains of views, and fold views and pads into the products that read them."""

from __future__ import annotations

from collections.abc import Set

from onnxsmith import shapes
from onnxsmith.core import composites
from onnxsmith.core.graph import Node, Requirement
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.passes.driver import Replacement, Uses, on
from onnxsmith.passes.patterns import number, unbroadcast
from onnxsmith.passes.products import as_linear
from onnxsmith.shapes import Dim, Shape
from onnxsmith.shapes.axes import merged_axes


def reshaped(node: Node, shape: Shape) -> Tensor:
    """`reshape` where the sizes are known to agree, so that it adds no requirement."""
    source = node.inputs[0] if node.op == "reshape" else node
    return Tensor(source) if source.shape == shape else emit("reshape", source, shape=shape)


def is_respelling(reshape: Node, required: Set[Requirement]) -> bool:
    """Whether it only spells sizes in another way, which are required to be equal."""
    before, after = reshape.inputs[0].shape, reshape.shape
    return len(before) == len(after) and all(
        a == b or any(Requirement(shapes.eq(*sides), "") in required for sides in [(a, b), (b, a)])
        for a, b in zip(before, after)
    )


@on("reshape", "transpose", "broadcast", "slice")
def merge_views(node: Node, uses: Uses) -> Replacement:
    """Two views of one kind are one, and any view of a repeated number repeats that number."""
    (x,) = node.inputs
    if node.op in ("reshape", "broadcast") and x.shape == node.shape:
        return Tensor(x)
    if x.op == node.op == "broadcast":
        return emit("broadcast", unbroadcast(x), shape=node.shape)
    if x.op == "broadcast" and unbroadcast(x).tensor_type.size == 1:
        return reshaped(unbroadcast(x), ()).broadcast_to(node.shape)
    if node.op == "reshape":
        return reshaped(x, node.shape)
    if node.op == "transpose":
        return Tensor(x).transpose(node.params["order"])
    if node.op == "slice" and x.op == "slice":
        outer, inner = node.params, x.params
        starts = (a + b * n for a, b, n in zip(inner["starts"], outer["starts"], inner["steps"]))
        steps = (a * b for a, b in zip(inner["steps"], outer["steps"]))
        return emit("slice", *x.inputs, starts=tuple(starts), steps=tuple(steps), shape=node.shape)
    return None


@on("reshape")
def transpose_unmerged(node: Node, uses: Uses) -> Replacement:
    """Axes that are merged only to be transposed can be transposed as they are."""
    (moved,) = node.inputs
    if moved.op != "transpose" or (merged := moved.inputs[0]).op != "reshape":
        return None
    (x,) = merged.inputs
    if uses.count(moved) > 1 or (groups := merged_axes(x.shape, merged.shape)) is None:
        return None
    result = Tensor(x).transpose([axis for at in moved.params["order"] for axis in groups[at]])
    return result if result.shape == node.shape else None


@on("reshape")
def multiply_unflattened(node: Node, uses: Uses) -> Replacement:
    """Gemm takes matrices only, so exporters flatten the rows before it and restore them after."""
    linear = as_linear(node.inputs[0], uses)
    if linear is None or linear.x.node.op != "reshape" or uses.count(node.inputs[0]) > 1:
        return None
    width = linear.weight.shape[1]
    # Without columns, the result tells nothing of the number of rows.
    if linear.x.rank != 2 or len(node.shape) < 3 or node.shape[-1] != width or width == 0:
        return None
    return linear._replace(x=reshaped(linear.x.node, (*node.shape[:-1], linear.x.shape[1]))).trace()


@on("slice")
def slice_one_part(node: Node, uses: Uses) -> Replacement:
    """A slice that is exactly one part of a concatenation."""
    (joined,) = node.inputs
    if joined.op != "concat" or set(node.params["steps"]) != {1}:
        return None
    axis = joined.params["axis"]
    starts: list[Dim] = [0] * len(node.shape)
    for part in joined.inputs:
        if part.shape == node.shape and tuple(starts) == node.params["starts"]:
            return Tensor(part)
        starts[axis] += part.shape[axis]
    return None


@on(composites.conv)
def fold_pad(node: Node, uses: Uses) -> Replacement:
    """A convolution pads with zeros by itself."""
    padded, *weights = node.inputs
    if padded.op != "pad" or number(padded.inputs[1]) != 0:
        return None
    params = dict(node.params)
    for side in "before", "after":
        if padded.params[side][:2] != (0, 0) or not all(
            isinstance(count, int) and count >= 0 for count in params[side]
        ):
            return None
        params[side] = tuple(a + b for a, b in zip(padded.params[side][2:], params[side]))
    result = composites.conv(*map(Tensor, (padded.inputs[0], *weights)), **params)
    return result if result.shape == node.shape else None


RULES = [merge_views, transpose_unmerged, multiply_unflattened, slice_one_part, fold_pad]
