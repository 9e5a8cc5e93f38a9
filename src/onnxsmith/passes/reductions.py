"""Reductions that would otherwise stay on one thread."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, elementwise
from onnxsmith.passes.driver import Uses, on
from onnxsmith.shapes import product, typical

_LONG_ROW, _MANY_ROWS = 128, 16
#: With this many results a loop can be shared as it is; and the terms in a part of a long axis.
_MANY_RESULTS, _PART = 128, 1 << 13


@on("reduce")
def in_two_stages(node: Node, uses: Uses) -> Tensor | None:
    """Threads share a loop by its results, so one with few reduces parts of its input first."""
    x, combine, axes = Tensor(node.inputs[0]), node.params["combine"], node.params["axes"]
    length, results = x.shape[axes[0]], typical(node.tensor_type.size)
    is_outermost = product(x.shape[: axes[0]]) == 1
    if isinstance(length, int) and length >= 8 * _PART and is_outermost and results < _MANY_RESULTS:
        whole, axis = length - length % _PART, axes[0]
        parts = x.narrow(axis, 0, whole).reshape(
            [*x.shape[:axis], whole // _PART, _PART, *x.shape[axis + 1 :]]
        )
        first = ops.reduce(combine, ops.reduce(combine, parts, axis + 1), axes, keepdims=True)
        if whole == length:
            return first
        return elementwise(
            combine,
            first,
            ops.reduce(combine, x.narrow(axis, whole, length - whole), axes, keepdims=True),
        )
    if node.tensor_type.size != 1 or x.rank < 2:
        return None
    inner = [-1] if typical(x.shape[-1]) >= _LONG_ROW else [-2, -1]
    outer = typical(product(x.shape[: -len(inner)]))
    if outer < _MANY_ROWS or typical(x.size) < outer * _LONG_ROW:
        return None
    return ops.reduce(combine, ops.reduce(combine, x, inner, keepdims=True), keepdims=True)
