"""Work in which each row of the result comes from the same row of the operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onnxsmith.core import composites
from onnxsmith.core.builder import Builder
from onnxsmith.core.composite import Composite
from onnxsmith.core.graph import Graph, Node, TensorType
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.shapes import Shape, product

#: For each operand, the axis that the result's rows come from; None if it is needed whole.
Sources = list[int | None]


def row_sources(node: Node, axis: int) -> Sources | None:
    """None unless the node treats the places along this axis alike and apart."""
    if not isinstance(node.type, TensorType) or node.static or not node.inputs:
        return None
    first, rank = node.inputs[0], len(node.shape)
    whole: Sources = [None] * (len(node.inputs) - 1)
    if node.primitive.elementwise or node.kind is composites.gelu:
        return [axis] * len(node.inputs)
    if node.op == "transpose":
        return [node.params["order"][axis]]
    if node.op == "reshape":
        ends = product(node.shape[:axis]), node.shape[axis]
        same = (at for at, n in enumerate(first.shape) if (product(first.shape[:at]), n) == ends)
        return None if (at := next(same, None)) is None else [at]
    if node.op == "broadcast":
        at = axis + len(first.shape) - rank
        if at < 0 or first.shape[at] == 1:
            return [None]
        return [at] if first.shape[at] == node.shape[axis] else None
    if node.op == "reduce":
        return None if axis in node.params["axes"] else [axis]
    if node.op == "matmul" and axis < rank - 1:
        return [axis, None if axis == rank - 2 or len(node.inputs[1].shape) == 2 else axis]
    if node.kind in (composites.softmax, composites.log_softmax):
        return None if axis == node.params["axis"] else [axis]
    if node.kind in (composites.layer_norm, composites.rms_norm):
        are_vectors = all(len(x.shape) < rank - axis for x in node.inputs[1:])
        return [axis, *whole] if axis < node.params["axis"] and are_vectors else None
    return None


def on_rows(node: Node, operands: Sequence[Node], shape: Shape, **changes: Any) -> Node:
    """The node's operation on some rows of its operands, which give a result of this shape."""
    params = dict(node.params) | changes
    if isinstance(node.primitive, Composite):
        return node.primitive.function(*map(Tensor, operands), **params).node  # type: ignore[no-any-return]
    if node.op in ("reshape", "broadcast"):
        params["shape"] = shape
    return emit(node.primitive, *operands, **params).node


def retrace(
    graph: Graph,
    order: Sequence[Node],
    change: Callable[[Node, Mapping[Node, Node]], Node | None],
) -> Graph:
    """Copy the nodes in this order. `change` sees the copies so far, and may give another node."""
    with Builder(names=graph.names) as builder:
        copies = {
            node: builder.input(node.tensor_type, node.params["name"]) for node in graph.inputs
        }
        for requirement in graph.requirements:
            builder.add_requirement(requirement)
        for node in (node for node in order if node not in copies):
            with builder.origin(*node.origins):
                inputs = map(copies.__getitem__, node.inputs)
                copies[node] = change(node, copies) or builder.emit(
                    node.primitive, *inputs, **node.params
                )
    return builder.finish([copies[node] for node in graph.outputs])
