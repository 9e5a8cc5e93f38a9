"""Constants: make initializers of them, keep one of each, and compute what never changes."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

import numpy as np
import onnx_ir as ir

from onnxsmith.core.graph import ancestors
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import OnnxsmithError
from onnxsmith.files import to_array
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.operators.signatures import type_string
from onnxsmith.opsets import find_schema
from onnxsmith.rewrites.removal import is_used
from onnxsmith.rewrites.simplify.editor import (
    Editor,
    bodies,
    is_private,
    stored,
)
from onnxsmith.targets.onnx import to_tensor

#: Folding a node may add this many bytes to the file.
_ALLOWANCE = 1024
#: No folded value may need a temporary of more elements, unless its weights are as large.
_LARGEST_TEMPORARY = 2**24


def lift_constants(editor: Editor, graph: ir.Graph) -> None:
    """Turn Constant nodes into initializers, which is the one form that the rules look for."""
    for node in graph:
        if node.op_type != "Constant" or node.domain or len(node.attributes) != 1:
            continue
        for value in node.outputs[:1]:
            if not value.is_graph_output() and value.name:
                tensor = ir.convenience.get_const_tensor(value)
                assert tensor is not None
                _replace_with_initializer(editor, node, value, tensor)
                editor.remove(node)


def merge_initializers(editor: Editor, graph: ir.Graph) -> None:
    """Keep one of those that agree in type, shape and bits."""
    seen: dict[object, list[ir.Value]] = defaultdict(list)
    for value in graph.initializers.values():
        tensor = stored(value)
        if tensor is None or not value.uses() or value.is_graph_output() or _is_pending(value):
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
    return np.array_equal(*(to_array(x).ravel().view("u1") for x in (a.const_value, b.const_value)))


def _is_pending(value: ir.Value) -> bool:
    return "pending" in value.meta and value.meta["pending"] is value.const_value


def fold_constants(editor: Editor, graph: ir.Graph, quantised: set[ir.Value] | None = None) -> None:
    """Replace each node that is the same in every call, unless the file would grow."""
    # A DequantizeLinear tells an engine to use integer kernels, so it stays, and so do its readers.
    quantised = set() if quantised is None else quantised
    for node in graph:
        if node.op_type in ("DequantizeLinear", "DequantizePacked") or (
            node.op_type not in ("Shape", "Size") and not quantised.isdisjoint(node.inputs)
        ):
            quantised.update(node.outputs)
        elif node.op_type != "Constant" and _fold(editor, node):
            continue
        for inner in bodies(node):
            fold_constants(editor, inner, quantised)


def _fold(editor: Editor, node: ir.Node) -> bool:
    outputs = [value for value in node.outputs if is_used(value)]
    if not outputs or not all(v in editor.facts and editor.facts[v].is_constant for v in outputs):
        return False
    facts = [editor.facts[value] for value in outputs]
    if node.domain and any(x.dtype.hasobject for x in facts):
        return False  # It may be a map.
    weights = (stored(value) for value in node.inputs if value is not None and is_private(value))
    freed = sum(_bytes(tensor) for tensor in weights if tensor is not None)
    needed = sum(_count(x) * _bits(x) // 8 for x in facts)
    if needed > freed + _ALLOWANCE or not all(map(_is_affordable, facts)):
        return False
    is_output = any(value.is_graph_output() for value in outputs)
    if is_output and not _may_become_constant(editor, node, facts[0]):
        return False
    # What fails in a branch that never runs does no harm, so there it must be found out now.
    lazily = needed > _ALLOWANCE and node.graph is editor.model.graph
    try:
        tensors = [_evaluate(x, lazily and not x.dtype.hasobject) for x in facts]
    except OnnxsmithError:
        return False
    if is_output:
        editor.become(node, "Constant", [], value=tensors[0])
        return True
    for value, tensor in zip(outputs, tensors):
        folded = _replace_with_initializer(editor, node, value, tensor)
        folded.meta["pending"] = tensor if lazily else None
    editor.remove(node)
    return True


def _evaluate(x: Tensor, lazily: bool) -> ir.TensorProtocol:
    """A large result is computed when it is written, so that only one is in memory at a time."""
    if not lazily:
        return to_tensor(x.value())
    dtype = ir.DataType(dtype_to_onnx(x.dtype))
    return ir.LazyTensor(partial(_evaluate, x, False), dtype, ir.Shape(x.shape, frozen=True))  # type: ignore[arg-type]


def _replace_with_initializer(
    editor: Editor, node: ir.Node, old: ir.Value, tensor: ir.TensorProtocol
) -> ir.Value:
    new = editor.initializer(node, old.name or "", tensor)
    new.doc_string = old.doc_string
    new.metadata_props.update(old.metadata_props)
    old.replace_all_uses_with(new)
    if old in editor.facts:
        editor.facts[new] = editor.facts.pop(old)
    return new


def _is_affordable(x: Tensor) -> bool:
    steps = ancestors([x.node])
    sizes = {step: max(_number(t.size) for t in step.result_types) for step in steps}
    limit = max([_LARGEST_TEMPORARY, *(sizes[step] for step in steps if step.op == "weight")])
    return all(step.op != "loop" and sizes[step] <= limit for step in steps)


def _may_become_constant(editor: Editor, node: ir.Node, x: Tensor) -> bool:
    # Engines know a counted loop by the Identity that passes its condition on.
    if len(node.outputs) > 1 or (node.op_type == "Identity" and stored(node.inputs[0]) is None):
        return False
    schema = find_schema("", "Constant", editor.opset) if editor.opset else None
    return schema is not None and type_string(x) in schema.outputs[0].types


def _bytes(tensor: ir.TensorProtocol) -> int:
    return tensor.size * 8 if tensor.dtype == ir.DataType.STRING else tensor.nbytes


def _bits(x: Tensor) -> int:
    return 64 if x.dtype.hasobject else ir.DataType(dtype_to_onnx(x.dtype)).bitwidth


def _count(x: Tensor) -> int:
    return _number(x.size)


def _number(size: object) -> int:
    assert isinstance(size, int), "a constant has no symbolic size"
    return size
