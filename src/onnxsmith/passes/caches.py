"""Writes to a key-value cache."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import composites, ops
from onnxsmith.core.composite import Composite
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.passes.driver import Uses, on
from onnxsmith.shapes import Dim

#: Caches are [batch, heads, length, width].
LENGTH_AXIS = 2


@on(composites.write_cache)
def write_cache(node: Node, uses: Uses) -> Tensor:
    kept, rest = changed_rows(node)
    joined = ops.concat([Tensor(node.inputs[0]).narrow(LENGTH_AXIS, 0, kept), rest], LENGTH_AXIS)
    return ops.with_shape(joined, node.shape)


def changed_rows(node: Node) -> tuple[Dim, Tensor]:
    """How many rows a `write_cache` leaves as they are, and all that follow them."""
    assert isinstance(node.primitive, Composite)
    past, fresh, starts = map(Tensor, node.inputs)
    held = past.shape[LENGTH_AXIS]
    kept = shapes.minimum(ops.min(starts).dim(0), held)
    rest = past.narrow(LENGTH_AXIS, kept, held - kept)
    capacity = node.params["capacity"] - kept
    return kept, node.primitive.expand(rest, fresh, starts - kept, capacity=capacity)
