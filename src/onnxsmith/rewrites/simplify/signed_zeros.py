"""Where the sign of a zero matters: -0.0 + 0.0 is 0.0, and 1/-0.0 is not 1/0.0."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnxsmith.core.dtypes import Array
from onnxsmith.files import to_array

#: The results of these are the same for both zeros.
_BLIND = frozenset(
    [
        *("Abs", "Cos", "Equal", "Exp", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
        *("LogSoftmax", "Shape", "Sigmoid", "Size", "Softmax", "Softplus"),
    ]
)


def sign_sensitive_values(graph: ir.Graph) -> set[ir.Value | None]:
    """The values in which the sign of a zero may change more than the sign of another zero."""
    found: set[ir.Value | None] = {value for inner in graph.subgraphs() for value in inner.outputs}
    for node in reversed(list(graph.all_nodes())):
        found.update(_revealed(node))
        if not found.isdisjoint(node.outputs) and not _hides(node):
            found.update(node.inputs)
    return found


def _revealed(node: ir.Node) -> Sequence[ir.Value | None]:
    if node.domain or node.op_type in ("Reciprocal", "BitCast", "Loop", "Scan"):
        return node.inputs
    if node.op_type == "Cast" and node.attributes.get_int("to") == ir.DataType.STRING:
        return node.inputs
    if node.op_type == "Pow" and not _always(node.inputs[1], lambda exponent: exponent >= 0):
        return node.inputs[:1]
    return node.inputs[1:] if node.op_type == "Div" else ()


def _hides(node: ir.Node) -> bool:
    if node.op_type in ("Add", "Sub"):
        return any(_always(value, lambda shift: shift != 0) for value in node.inputs)
    return node.op_type in _BLIND


def _always(value: ir.Value | None, test: Callable[[Array], Array]) -> bool:
    if value is None or value.const_value is None or value.is_graph_input():
        return False
    return bool(test(to_array(value.const_value)).all())
