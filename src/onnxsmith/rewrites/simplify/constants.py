"""Constants: make initializers of them, and keep one of each."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import onnx_ir as ir

from onnxsmith.files import to_array
from onnxsmith.rewrites.simplify.editor import Editor, stored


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
    seen: dict[object, list[ir.Value]] = defaultdict(list)
    for value in graph.initializers.values():
        if (tensor := stored(value)) is None or tensor in editor.deferred:
            continue
        if not value.uses() or value.is_graph_output():
            continue
        array = to_array(tensor)
        if array.dtype.hasobject:
            continue
        # A sample tells nearly all weights apart, without reading them.
        sample = array.ravel()[:: max(array.size // 16, 1)].tobytes()
        alike = seen[array.dtype, array.shape, sample]
        if (first := next((x for x in alike if _same_bits(x, value)), None)) is None:
            alike.append(value)
        else:
            value.replace_all_uses_with(first)
            editor.changed = True


def _same_bits(a: ir.Value, b: ir.Value) -> bool:
    assert a.const_value is not None and b.const_value is not None
    left, right = (to_array(x).ravel().view("u1") for x in (a.const_value, b.const_value))
    return np.array_equal(left, right)
