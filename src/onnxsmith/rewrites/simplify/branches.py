"""Replace an If whose condition never changes by the branch that runs."""

from __future__ import annotations

import onnx_ir as ir

from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import (
    array_of,
    is_used,
)
from onnxsmith.rewrites.scopes import own_values


def inline_branch(editor: Editor, node: ir.Node) -> None:
    """Also the Ifs in that branch, so that a nest does not take a round for each level."""
    pending = [node]
    while pending:
        moved = _inline(editor, pending.pop())
        pending += (inner for inner in moved if (inner.domain, inner.op_type) == ("", "If"))


def _inline(editor: Editor, node: ir.Node) -> list[ir.Node]:
    """Returns the nodes that have moved up."""
    condition = array_of(node.inputs[0])
    if condition is None or condition.size != 1 or (graph := node.graph) is None:
        return []
    branch = node.attributes["then_branch" if condition.item() else "else_branch"].as_graph()
    for value in filter(editor.has_namesake, own_values(branch)):
        value.name = editor.names.fresh(value.name or "")
    results, weights, nodes = list(branch.outputs), list(branch.initializers.values()), list(branch)
    branch.outputs.clear()
    branch.inputs.clear()
    branch.initializers.clear()
    branch.remove(nodes)
    for weight in weights:
        graph.register_initializer(weight)
    for inner in nodes:
        if inner.name and editor.has_namesake(inner):
            inner.name = editor.names.fresh(f"{node.name or 'If'}/{inner.name}")
    graph.insert_before(node, nodes)
    for old, result in zip(node.outputs, results):
        if is_used(old):
            # One result may be given twice, or be an output already. Other rules drop the rest.
            editor.take_over(old, editor.insert(node, "Identity", [result]).outputs[0])
    editor.remove(node)
    return nodes
