"""Spells weights so that onnxruntime's optimiser can load them. None of it changes a result."""

from __future__ import annotations

import onnx_ir as ir

from onnxsmith.core.dtypes import INT8
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import array_of, input_of, is_private, stored, writer
from onnxsmith.rewrites.quantize.grids import unsigned
from onnxsmith.rewrites.quantize.layers import standard_nodes, values_of
from onnxsmith.rewrites.scopes import bodies


def avoid_faults(editor: Editor, may_be_unsigned: bool) -> None:
    for outer in list(editor.graph):
        for body in bodies(outer):
            for node in _dequantisers(body):
                _hoist(node, outer)
    _part_signed_weights(editor, may_be_unsigned)


def _dequantisers(graph: ir.Graph) -> list[ir.Node]:
    nodes = (node for node in standard_nodes(graph) if node.op_type == "DequantizeLinear")
    return [node for node in nodes if stored(node.inputs[0]) is not None]


def _hoist(node: ir.Node, outer: ir.Node) -> None:
    """It fuses a DequantizeLinear with its product, and then finds no codes in the same graph."""
    assert node.graph is not None and outer.graph is not None
    nodes = [*filter(None, [writer(node.inputs[1], "Cast")]), node]
    sources = {x.graph for each in nodes for x in each.inputs if x and x.producer() not in nodes}
    if sources == {outer.graph} and not node.outputs[0].is_graph_output():
        for each in nodes:
            if each.graph is node.graph:
                node.graph.remove(each)
                outer.graph.insert_before(outer, each)


def _part_signed_weights(editor: Editor, may_be_unsigned: bool) -> None:
    """Told to make weights unsigned, it fails on codes or a zero point that two nodes share."""
    twins: dict[ir.Value, ir.Value] = {}
    for node in _dequantisers(editor.graph):
        codes, zero = node.inputs[0], array_of(input_of(node, 2))
        if codes is None or zero is None or zero.dtype != INT8:
            continue
        if may_be_unsigned and (codes in twins or not is_private(codes)):
            if codes not in twins:
                twins[codes] = editor.constant(editor.graph, codes.name, unsigned(values_of(codes)))
            editor.set_input(node, 0, twins[codes])
            zero = unsigned(zero)
        editor.set_weight(node, 2, "zero_point", zero)
