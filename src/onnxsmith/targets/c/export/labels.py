"""Gives a classifier's outputs a form in C: indices for strings, and scores for maps."""

from __future__ import annotations

import numpy as np

from onnxsmith.core.builder import Builder
from onnxsmith.core.dtypes import INT64, STRING
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Graph, Node
from onnxsmith.core.primitives import VIEWS
from onnxsmith.operators import TracedModel
from onnxsmith.operators.lookup import PickStrings as PickLabels
from onnxsmith.operators.ml.maps import ZipMap
from onnxsmith.runtime.strings import Labels


def without_labels(traced: TracedModel) -> tuple[Graph, dict[str, Labels]]:
    """The graph, and the labels of each output that was changed."""
    nodes = iter(traced.graph.outputs)
    outputs, tables = [], {}
    with traced.builder as builder:
        for port in traced.outputs:
            for node in (next(nodes) for _ in port.parts):
                plain = node.dtype == STRING and port.kind in ("tensor", "map")
                if plain and (found := _scores(node) or _indices(node, builder)):
                    node, tables[port.name] = found
                outputs.append(node)
    return (builder.finish(outputs) if tables else traced.graph), tables


def _host_function(node: Node) -> object:
    is_result = node.op == "item" and node.inputs[0].op == "host"
    return node.inputs[0].params["function"] if is_result else None


def _scores(node: Node) -> tuple[Node, Labels] | None:
    if isinstance(function := _host_function(node), ZipMap):
        return node.inputs[0].inputs[0], Labels("scores", list(function.labels))
    return None


def _indices(node: Node, builder: Builder) -> tuple[Node, Labels] | None:
    """Follows strings that are only picked and rearranged back to their table."""
    if node.static:
        strings = static_value(node)
        if not all(isinstance(item, str) for item in strings.flat):
            return None
        positions = np.arange(strings.size, dtype=INT64).reshape(strings.shape)
        return builder.constant(positions), Labels("index", strings.ravel().tolist())
    if isinstance(function := _host_function(node), PickLabels):
        return node.inputs[0].inputs[0], Labels("index", list(function.labels))
    if node.op in (*VIEWS, "gather") and (found := _indices(node.inputs[0], builder)):
        with builder.origin(*node.origins):
            return builder.emit(node.primitive, found[0], *node.inputs[1:], **node.params), found[1]
    return None
