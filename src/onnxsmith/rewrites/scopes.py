"""Which values a graph has of its own, and which it reads from the graphs around it."""

from __future__ import annotations

import onnx_ir as ir

from onnxsmith.files import subgraphs


def own_values(graph: ir.Graph) -> list[ir.Value]:
    written = (value for node in graph for value in node.outputs if value.name)
    return list(dict.fromkeys([*graph.inputs, *graph.initializers.values(), *written]))


def outer_values(node: ir.Node) -> list[ir.Value]:
    """What the node's subgraphs read from around them."""
    graphs = [inner for graph in subgraphs(node) for inner in (graph, *graph.subgraphs())]
    read = [value for graph in graphs for inner in graph for value in inner.inputs]
    read += [value for graph in graphs for value in graph.outputs]
    own = {value for graph in graphs for value in own_values(graph)}
    return [value for value in dict.fromkeys(read) if value is not None and value not in own]
