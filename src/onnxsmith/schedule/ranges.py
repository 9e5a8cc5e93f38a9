"""The values that an index can take, so that one which is in range needs no check."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core.contents import dims_of, is_small
from onnxsmith.core.dtypes import INT64
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Node
from onnxsmith.core.primitives import VIEWS
from onnxsmith.shapes import Dim

_LARGEST_TABLE = 1 << 22
_DEPTH = 10
#: The least and the greatest value, where they are known.
Range = tuple["Dim | None", "Dim | None"]


def is_in_range(index: Node, size: Dim) -> bool:
    """Whether every element is from 0 to `size - 1`, unless the size is 0."""
    low, high = _range(index, _DEPTH, size)
    return (
        low is not None
        and high is not None
        and bool(shapes.ge(low, 0).holds and shapes.lt(high, size).holds)
    )


def _range(node: Node, depth: int, size: Dim) -> Range:
    if node.dtype != INT64 or not depth:
        return None, None
    if node.op == "iota":
        return 0, node.shape[0] - 1
    if node.op in VIEWS or node.op == "gather":
        return _range(node.inputs[0], depth - 1, size)
    if node.op == "sizes" and (dims := dims_of(node)) is not None:
        return shapes.minimum(*dims.flat), shapes.maximum(*dims.flat)
    if node.static and is_small(node, _LARGEST_TABLE) and (values := static_value(node)).size:
        return int(values.min()), int(values.max())
    if node.op in ("argsort", "argreduce", "nonzero"):
        return 0, node.inputs[0].shape[node.params.get("axis", 0)] - 1
    if node.op not in ("min", "max"):
        return None, None
    lows, highs = zip(*(_range(source, depth - 1, size) for source in node.inputs))
    # What may be 0 elements has no last one, and so `size - 1` counts as an index.
    lows = tuple(0 if low == size - 1 else low for low in lows)
    known_lows, known_highs = ([end for end in ends if end is not None] for ends in (lows, highs))
    if node.op == "min":
        low = shapes.minimum(*lows) if len(known_lows) == 2 else None
        return low, shapes.minimum(*known_highs) if known_highs else None
    high = shapes.maximum(*highs) if len(known_highs) == 2 else None
    return shapes.maximum(*known_lows) if known_lows else None, high
