"""Constants: make initializers of them, and keep one of each."""

from __future__ import annotations

import hashlib
from collections import defaultdict

import onnx_ir as ir

from onnxsmith.files import to_array
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import (
    is_used,
    stored,
)
from onnxsmith.rewrites.simplify.folding import Deferred


def lift_constants(editor: Editor, graph: ir.Graph) -> None:
    """Turn Constant nodes into initializers, which is the one form that the rules look for."""
    for node in graph:
        if node.op_type != "Constant" or len(node.outputs) != 1:
            continue
        (value,) = node.outputs
        try:
            tensor = ir.convenience.get_const_tensor(value)
        except (TypeError, ValueError):
            continue  # The trace says what is wrong with it.
        if tensor is not None and value.name and not value.is_graph_output():
            editor.make_initializer(value, tensor)
            editor.remove(node)


def merge_initializers(editor: Editor, graph: ir.Graph) -> None:
    """Keep one of those that agree in type, shape and bits."""
    alike: dict[object, list[ir.Value]] = defaultdict(list)
    for value in graph.initializers.values():
        if (tensor := stored(value)) is None or isinstance(tensor, Deferred):
            continue
        if not is_used(value) or value.is_graph_output():
            continue
        array = to_array(tensor)
        if not array.dtype.hasobject:
            # A sample tells nearly all weights apart, without reading them.
            sample = array.ravel()[:: max(array.size // 16, 1)].tobytes()
            alike[array.dtype, array.shape, sample].append(value)
    for values in (values for values in alike.values() if len(values) > 1):
        first: dict[bytes, ir.Value] = {}
        for value in values:
            if (twin := first.setdefault(_digest(value), value)) is not value:
                editor.merge(value, twin)


def _digest(value: ir.Value) -> bytes:
    assert value.const_value is not None
    return hashlib.sha256(to_array(value.const_value).ravel().view("u1").data).digest()
