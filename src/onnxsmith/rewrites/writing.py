"""Put nodes into a graph at its own opset, whatever that is."""

from __future__ import annotations

import onnx_ir as ir

from onnxsmith.rewrites.editor import Editor
from onnxsmith.targets.onnx import Assembler, Value


def described(editor: Editor, value: ir.Value) -> Value:
    """A value of the graph, as a `Writer` takes it."""
    return Value(editor.dtype(value), editor.shape(value), existing=value)


def insert_before(editor: Editor, node: ir.Node, result: Value) -> ir.Value:
    """Insert what a `Writer` wrote for this result."""
    assert node.graph is not None
    stem = node.name or node.outputs[0].name or node.op_type
    assembler = Assembler(
        editor.opset, editor.names, stem, lambda array: editor.constant(editor.graph, stem, array)
    )
    nodes, (value,) = assembler.assemble([result])
    node.graph.insert_before(node, nodes)
    return value
