"""Reductions that would otherwise stay on one thread."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.passes.driver import Uses, on
from onnxsmith.shapes import product, typical

_LONG_ROW, _MANY_ROWS = 128, 16


@on("reduce")
def in_two_stages(node: Node, uses: Uses) -> Tensor | None:
    """Threads share a loop by its results, so one with a single result reduces its rows first."""
    x, combine = Tensor(node.inputs[0]), node.params["combine"]
    if node.tensor_type.size != 1 or x.rank < 2:
        return None
    if typical(x.shape[-1]) < _LONG_ROW or typical(product(x.shape[:-1])) < _MANY_ROWS:
        return None
    return ops.reduce(combine, ops.reduce(combine, x, -1, keepdims=True), keepdims=True)
