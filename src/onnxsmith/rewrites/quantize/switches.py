"""A model that quantises whichever layers a call asks for, so that one build can try them all."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.quantize.layers import standard_nodes
from onnxsmith.rewrites.quantize.scheme import Scheme


def with_switches(scheme: Scheme, names: Sequence[str]) -> tuple[ir.Model, str]:
    """The model, and the name of its new input: a flag for each of these nodes."""
    model, places = scheme.model.clone(), {name: at for at, name in enumerate(names)}
    with Editor(model) as editor:
        name, type = editor.names.fresh("switches"), ir.TensorType(ir.DataType.BOOL)
        model.graph.inputs.append(
            flags := ir.Value(name=name, type=type, shape=ir.Shape([len(names)]))
        )
        for node in list(standard_nodes(model.graph)):
            if node.name in places:
                place = editor.constant(model.graph, "place", np.array(places[node.name], np.int64))
                flag = editor.insert(node, "Gather", [flags, place]).outputs
                then, otherwise = _branch(editor, node, node.name), _branch(editor, node, None)
                node.name = None
                for y in node.outputs:  # An If cannot leave one out.
                    y.name = y.name or editor.names.fresh("unused")
                editor.become(node, "If", flag, then_branch=then, else_branch=otherwise)
    return scheme.quantised(places, model), name


def _branch(editor: Editor, node: ir.Node, name: str | None) -> ir.Graph:
    results = [ir.Value(name=editor.names.fresh(f"{y.name}_branch")) for y in node.outputs]
    copy = ir.Node(
        "", node.op_type, node.inputs, node.attributes.values(), outputs=results, name=name
    )
    return ir.Graph([], results, nodes=[copy], name=results[0].name)
