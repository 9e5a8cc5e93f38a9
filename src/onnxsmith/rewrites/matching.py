"""Questions about nodes and values that need no trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxsmith import shapes
from onnxsmith.core.dtypes import Array
from onnxsmith.files import to_array
from onnxsmith.operators.signatures import attribute_value
from onnxsmith.rewrites.wiring import reader_count
from onnxsmith.shapes import Dim, Shape

#: Each element of the result depends only on the operands' elements at its place.
ELEMENTWISE = (
    *("Abs", "Add", "And", "Cast", "Ceil", "Celu", "Clip", "Cos", "Div", "Elu", "Equal", "Erf"),
    *("Exp", "Floor", "Gelu", "Greater", "GreaterOrEqual", "HardSigmoid", "HardSwish", "IsNaN"),
    *("LeakyRelu", "Less", "LessOrEqual", "Log", "Max", "Mean", "Min", "Mish", "Mul", "Neg"),
    *("Not", "Or", "Pow", "PRelu", "Reciprocal", "Relu", "Round", "Selu", "Sigmoid", "Sign"),
    *("Sin", "Softplus", "Softsign", "Sqrt", "Sub", "Sum", "Swish", "Tanh", "Where", "Xor"),
)


def is_used(value: ir.Value) -> bool:
    return reader_count(value) > 0 or value.is_graph_output()


def is_live(node: ir.Node) -> bool:
    return node.graph is not None and any(map(is_used, node.outputs))


def is_private(value: ir.Value) -> bool:
    """Whether it is read exactly once."""
    return reader_count(value) == 1 and not value.is_graph_output()


def input_of(node: ir.Node, position: int) -> ir.Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def writer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node whose first output this is, if it is one of these standard operators."""
    node = None if value is None else value.producer()
    if node is None or node.domain or node.op_type not in op_types or node.outputs[0] is not value:
        return None
    return node


def private_writer(reader: ir.Node, value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The same, where `reader` is in the same graph and is all that depends on the node."""
    node = writer(value, *op_types)
    if node is None or node.graph is not reader.graph or any(map(is_used, node.outputs[1:])):
        return None
    return node if is_private(node.outputs[0]) else None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return attribute_value(node.attributes[name]) if name in node.attributes else default


def stored(value: ir.Value | None) -> ir.TensorProtocol | None:
    """The tensor of an initializer that no caller can override."""
    return None if value is None or value.is_graph_input() else value.const_value


def array_of(value: ir.Value | None) -> Array | None:
    return None if (tensor := stored(value)) is None else to_array(tensor)


def constant_target(old: Shape, new: Shape, asked: Sequence[Dim] | None) -> list[int] | None:
    """Numbers that mean `new` at every size: 0 copies a size, and -1 takes what is left."""
    target = [
        size if isinstance(size, int) and size > 0 else 0 if old[axis : axis + 1] == (size,) else -1
        for axis, size in enumerate(new)
    ]
    if -1 not in target:
        return target
    rest = target.index(-1)
    # Beside a size of 0, a -1 could be anything. That is no loss only if it was there before.
    safe = shapes.ge(shapes.product(new[:rest] + new[rest + 1 :]), 1).holds
    was_there = asked is not None and asked[rest] == -1
    return target if target.count(-1) == 1 and (safe or was_there) else None
