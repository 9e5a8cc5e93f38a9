"""Take nodes out of a graph, so that nothing is left reading on their behalf."""

from __future__ import annotations

import onnx_ir as ir

from onnxsmith.files import subgraphs


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def remove_node(node: ir.Node) -> None:
    assert node.graph is not None
    detach_subgraphs(node)
    node.graph.remove(node, safe=True)


def detach_subgraphs(node: ir.Node) -> None:
    """Stop the node's subgraphs from counting as readers of outer values."""
    for graph in subgraphs(node):
        for inner in graph.all_nodes():
            inner.resize_inputs(0)
