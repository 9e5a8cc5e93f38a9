"""Cut a graph at named values, which become its inputs or its outputs."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnxsmith.errors import InputError
from onnxsmith.operators.tracing import pick_values, values_by_name
from onnxsmith.rewrites.annotate import annotate
from onnxsmith.rewrites.editor import Editor


def cut(model: ir.Model, inputs: Iterable[str] = (), outputs: Iterable[str] = ()) -> None:
    """Of the old inputs, those stay that are still needed. They follow the new ones."""
    graph, named = model.graph, values_by_name(model.graph)
    starts = pick_values(named, dict.fromkeys(inputs), "value")
    ends = pick_values(named, dict.fromkeys(outputs), "value") or list(graph.outputs)
    with Editor(model) as editor:
        annotate(editor, outputs=[value.name or "" for value in (*starts, *ends)])
        for value in (*starts, *ends):
            if value.type is None:
                message = f"the graph cannot be cut at {value.name!r}, whose type is not known"
                raise InputError(message)
        graph.outputs[:] = ends
        starts = [_as_input(editor, value) for value in starts]
        editor.prune()
        old = list(graph.inputs)
        graph.inputs[:] = list(dict.fromkeys([*starts, *filter(editor.is_needed, old)]))
        editor.prune(old)


def _as_input(editor: Editor, value: ir.Value) -> ir.Value:
    if value.is_graph_input():
        return value
    # The old value gets this name, since its node may stay for another of its outputs.
    new = ir.Value(name=editor.names.fresh(f"{value.name}/unused"))
    editor.take_over(value, new)
    return new
