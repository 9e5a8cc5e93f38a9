"""Reductions that would otherwise stay on one thread."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.shapes import product
from onnxsmith.targets.c.options import Options
from onnxsmith.targets.c.terms import typical

_LONG_ROW, _MANY_ROWS = 128, 16


def in_two_stages(node: Node, options: Options) -> Tensor | None:
    """Threads share a loop by its results, so one with a single result reduces its rows first."""
    x, combine = Tensor(node.inputs[0]), node.params["combine"]
    if not options.threaded or node.tensor_type.size != 1 or x.rank < 2:
        return None
    if typical(x.shape[-1]) < _LONG_ROW or typical(product(x.shape[:-1])) < _MANY_ROWS:
        return None
    return ops.reduce(combine, ops.reduce(combine, x, -1, keepdims=True), keepdims=True)
