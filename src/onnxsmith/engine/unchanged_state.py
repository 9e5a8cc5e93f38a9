"""Optimum's merged decoders give a constant without elements for a state that is as before."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx_ir as ir

from onnxsmith.engine.state_pairs import partners

_GRAPH, _TENSOR = ir.AttributeType.GRAPH, ir.AttributeType.TENSOR


def pass_on_unchanged_state(model: ir.Model, state: Mapping[str, str]) -> ir.Model:
    """The model, or a copy whose branches give the state's input in place of such constants."""
    if not any(_placeholders(model.graph, state)):
        return model
    model = model.clone()
    for branch, position, past in list(_placeholders(model.graph, state)):
        branch.append(node := ir.node("Identity", [past]))
        branch.outputs[position] = node.outputs[0]
    return model


def _placeholders(
    graph: ir.Graph, state: Mapping[str, str]
) -> Iterator[tuple[ir.Graph, int, ir.Value]]:
    inputs, outputs = ({x.name or "": x for x in side} for side in (graph.inputs, graph.outputs))
    for output, input in partners(state, list(outputs)):
        if input in inputs and outputs[output].dtype in (None, inputs[input].dtype):
            for branch, position in _branch_outputs(outputs[output]):
                if _is_empty_constant(branch.outputs[position]):
                    yield branch, position, inputs[input]


def _branch_outputs(value: ir.Value) -> Iterator[tuple[ir.Graph, int]]:
    """Those that become this output of a graph, and nothing else."""
    node = value.producer()
    while node and len(value.uses()) + value.is_graph_output() == 1:
        if (node.domain, node.op_type) == ("", "If"):
            position = node.outputs.index(value)
            for branch in (a.as_graph() for a in node.attributes.values() if a.type == _GRAPH):
                if position < len(branch.outputs):
                    yield branch, position
                    yield from _branch_outputs(branch.outputs[position])
        if not (source := _copied(value)):
            return
        value, node = source, source.producer()


def _is_empty_constant(value: ir.Value) -> bool:
    while source := _copied(value):
        value = source
    tensor, node = value.const_value, value.producer()
    if node and (node.domain, node.op_type) == ("", "Constant"):
        tensor = next((a.as_tensor() for a in node.attributes.values() if a.type == _TENSOR), None)
    return tensor is not None and tensor.size == 0 and not value.is_graph_input()


def _copied(value: ir.Value) -> ir.Value | None:
    node = value.producer()
    is_copy = node and (node.domain, node.op_type, len(node.inputs)) == ("", "Identity", 1)
    return node.inputs[0] if node and is_copy else None
