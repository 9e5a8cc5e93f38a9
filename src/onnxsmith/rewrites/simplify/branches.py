"""Replace an If whose condition never changes by the branch that runs."""

from __future__ import annotations

import onnx_ir as ir

from onnxsmith.rewrites.removal import is_used
from onnxsmith.rewrites.scopes import own_values
from onnxsmith.rewrites.simplify.editor import Editor, array_of


def inline_branch(editor: Editor, node: ir.Node) -> None:
    condition = array_of(node.inputs[0])
    if condition is None or condition.size != 1 or (graph := node.graph) is None:
        return
    branch = node.attributes["then_branch" if condition.item() else "else_branch"].as_graph()
    for value in own_values(branch):
        if editor.names[value.name] > 1:  # Other branches may use the same name.
            value.name = editor.fresh_name(value.name)
    results, weights, nodes = list(branch.outputs), list(branch.initializers.values()), list(branch)
    branch.outputs.clear()
    branch.inputs.clear()
    branch.initializers.clear()
    branch.remove(nodes)
    for weight in weights:
        graph.register_initializer(weight)
    for inner in nodes:
        if inner.name and editor.node_names[inner.name] > 1:
            inner.name = editor.fresh_name(f"{node.name or 'If'}/{inner.name}")
    graph.insert_before(node, nodes)
    for old, result in zip(node.outputs, results):
        if is_used(old):
            # One result may be given twice, or be an output already. Other rules drop the rest.
            copy = ir.Node("", "Identity", [result], name="")
            copy.outputs[0].name = editor.fresh_name(old.name)
            graph.insert_before(node, copy)
            editor.take_over(old, copy.outputs[0])
    editor.remove(node)
