"""Which values a graph has of its own, and which it reads from the graphs around it."""

from __future__ import annotations

import onnx_ir as ir

from onnxsmith.files import subgraphs

#: The graphs of other operators may be run in ways that the trace does not show.
_CONTROL_FLOW = frozenset(["If", "Loop", "Scan", "SequenceMap"])


def bodies(node: ir.Node) -> list[ir.Graph]:
    """The subgraphs that may be edited."""
    return subgraphs(node) if node.op_type in _CONTROL_FLOW and not node.domain else []


def editable_graphs(graph: ir.Graph) -> list[ir.Graph]:
    """The graph and all the bodies in it, outer ones first."""
    found = [graph]
    for outer in found:
        found += (inner for node in outer for inner in bodies(node))
    return found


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
