"""Concatenations of whole values, each of which can then be kept in its place."""

from __future__ import annotations

from itertools import pairwise

from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.passes.driver import Uses, on


@on("concat")
def undo_split(node: Node, uses: Uses) -> Tensor | None:
    """Neighbouring parts that a split has just cut apart, as in YOLO's blocks."""
    axis, parts = node.params["axis"], [node.inputs[0]]
    for part in node.inputs[1:]:
        joined = _rejoined(parts[-1], part, axis)
        parts[-1:] = [parts[-1], part] if joined is None else [joined]
    if len(parts) == len(node.inputs):
        return None
    result = emit("concat", *parts, axis=axis) if parts[1:] else Tensor(parts[0])
    return result if result.shape == node.shape else None


def _rejoined(first: Node, second: Node, axis: int) -> Node | None:
    if not (first.op == second.op == "slice" and first.inputs == second.inputs):
        return None
    (source,), starts = first.inputs, first.params["starts"]
    follows = tuple(n + first.shape[axis] * (at == axis) for at, n in enumerate(starts))
    steps = {*first.params["steps"], *second.params["steps"]}
    if steps != {1} or second.params["starts"] != follows:
        return None
    shape = tuple(n + second.shape[axis] * (at == axis) for at, n in enumerate(first.shape))
    is_whole = shape == source.shape and set(starts) == {0}
    return source if is_whole else emit("slice", source, **{**first.params, "shape": shape}).node


@on("concat")
def extend_earlier(node: Node, uses: Uses) -> Tensor | None:
    """Each layer of a dense block lists again all that the one before has joined."""
    if (
        len(node.inputs) < 3
        or (old := uses.previous(node)) is None
        or len(old.inputs) != len(node.inputs)
    ):
        return None
    ends = {
        len(other.inputs)
        for other in uses.graph.readers[old.inputs[0]]
        if other.op == "concat"
        and (other.params, other.inputs) == (old.params, old.inputs[: len(other.inputs)])
    }
    joined = Tensor(node.inputs[0])
    for start, end in pairwise(sorted({1, *ends, len(node.inputs)})):
        joined = emit("concat", joined, *node.inputs[start:end], **node.params)
    return joined
