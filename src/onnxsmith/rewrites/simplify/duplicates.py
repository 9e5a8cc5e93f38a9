"""Use an earlier value wherever a node computes it again.

The trace gives equal values the same core node, so this also removes whatever does nothing: an
Identity, a Cast to the same type, a Slice of everything, Transposes that cancel.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable

import onnx_ir as ir

from onnxsmith.core.graph import Literal
from onnxsmith.files import to_array
from onnxsmith.opsets import find_schema
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import (
    is_used,
)
from onnxsmith.rewrites.scopes import bodies

Earlier = ChainMap[Hashable, ir.Value]

_RANDOM = "Random", "Bernoulli", "Multinomial", "Dropout"
_PLAIN = frozenset(["INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS"])


def merge_duplicates(editor: Editor, graph: ir.Graph, outer: Earlier | None = None) -> None:
    earlier: Earlier = ChainMap() if outer is None else outer.new_child()
    for value in (*graph.inputs, *graph.initializers.values()):
        if value in editor.facts:
            earlier.setdefault(editor.facts[value].node, value)
    for node in graph:
        for inner in bodies(node):
            merge_duplicates(editor, inner, earlier)
        recipe = _recipe(editor, node)
        for index, value in enumerate(node.outputs):
            keys: list[Hashable] = [editor.facts[value].node] if value in editor.facts else []
            keys += [] if recipe is None else [(recipe, index)]
            twin = next((earlier[key] for key in keys if key in earlier), None)
            if twin is not None and is_used(value) and node.op_type != "Constant":
                editor.bypass(value, twin)
            for key in keys if is_used(value) or twin is not None else ():
                earlier.setdefault(key, value if twin is None else twin)


def _recipe(editor: Editor, node: ir.Node) -> Hashable | None:
    """What decides the outputs of a node, if nothing else does. It needs no trace."""
    if node.domain or node.op_type.startswith(_RANDOM) or not editor.opset:
        return None
    if find_schema("", node.op_type, editor.opset) is None:
        return None
    attributes: dict[str, Hashable] = {}
    for name, attribute in node.attributes.items():
        if attribute.type.name in _PLAIN:
            attributes[name] = repr(attribute.value)  # Tells -0.0 from 0.0.
        elif attribute.type == ir.AttributeType.TENSOR and attribute.value.size == 1:
            attributes[name] = Literal(to_array(attribute.value))
        else:
            return None
    return node.op_type, tuple(node.inputs), frozenset(attributes.items()), len(node.outputs)
