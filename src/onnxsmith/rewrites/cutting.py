"""Cut a graph at named values, which become its inputs or its outputs."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnxsmith.errors import InputError
from onnxsmith.operators import trace_model
from onnxsmith.operators.tracing import needed_nodes, pick_values, values_by_name
from onnxsmith.rewrites.annotate import annotate
from onnxsmith.rewrites.defaults import overridable
from onnxsmith.rewrites.removal import is_used, remove_node


def cut(model: ir.Model, inputs: Iterable[str] = (), outputs: Iterable[str] = ()) -> None:
    """Of the old inputs, those stay that are still needed. They follow the new ones."""
    graph, named = model.graph, values_by_name(model.graph)
    starts = pick_values(named, dict.fromkeys(inputs), "value")
    ends = pick_values(named, dict.fromkeys(outputs), "value") or list(graph.outputs)
    names = [value.name or "" for value in (*starts, *ends)]
    annotate(model, trace_model(model, outputs=names, overridden=overridable(model), lenient=True))
    for value in (*starts, *ends):
        if value.type is None:
            raise InputError(f"the graph cannot be cut at {value.name!r}, whose type is not known")
    graph.outputs[:] = ends
    starts = [_as_input(graph, value) for value in starts]
    needed = set(needed_nodes(graph, graph.outputs))
    for node in reversed(graph):
        if node not in needed:
            remove_node(node)
    others = [value for value in graph.inputs if value not in starts and is_used(value)]
    graph.inputs[:] = [*starts, *others]


def _as_input(graph: ir.Graph, value: ir.Value) -> ir.Value:
    if value.is_graph_input():
        return value
    new = ir.Value(name=value.name, type=value.type, shape=value.shape, doc_string=value.doc_string)
    value.replace_all_uses_with(new, replace_graph_outputs=True)
    if value.is_initializer():
        del graph.initializers[value.name or ""]
    else:
        value.name = f"{value.name}/unused"  # Its node may stay, for another of its outputs.
    return new
