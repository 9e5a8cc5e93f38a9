"""Lets nodes compute in another float type, between casts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from onnxsmith.core.dtypes import DType
from onnxsmith.files import subgraphs
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import stored
from onnxsmith.rewrites.quantize.inserter import Inserter
from onnxsmith.rewrites.quantize.layers import standard_nodes, values_of

#: The standard lets their floats differ in type, and engines do not.
_OF_ONE_TYPE = {"Attention", "RMSNormalization", "BatchNormalization"}


class Site(NamedTuple):
    """The positions at which a node's values change their type."""

    inputs: list[int]
    outputs: list[int]


def find_site(editor: Editor, node: ir.Node, old: DType, new: DType) -> Site | None:
    """The inputs and outputs that have the type of the first output, if that may be `new`."""
    if node.domain or subgraphs(node) or not onnx.defs.has(node.op_type, editor.opset):
        return None
    types = {x: editor.dtype(x) for x in (*node.inputs, *node.outputs) if x and x.name}
    if any(dtype is None for dtype in types.values()):
        return None
    floats = {x for x, dtype in types.items() if dtype == old}
    schema = onnx.defs.get_schema(node.op_type, editor.opset)
    first = schema.outputs[0]

    def alike(values: Sequence[ir.Value | None], formals: Sequence[Any]) -> list[int]:
        names = (formals[min(at, len(formals) - 1)].type_str for at in range(len(values)))
        return [
            at
            for at, (x, name) in enumerate(zip(values, names))
            if x in floats and (name == first.type_str or node.op_type in _OF_ONE_TYPE)
        ]

    site = Site(alike(node.inputs, schema.inputs), alike(node.outputs, schema.outputs))
    is_allowed = f"tensor({ir.DataType.from_numpy(new).name.lower()})" in first.types
    return site if site.inputs and site.outputs and is_allowed else None


def retype(editor: Editor, sites: Mapping[ir.Node, Site], old: DType, new: DType) -> None:
    """Each node is put between casts. A cast back that nothing needs is left for `prune`."""
    back, there = map(ir.DataType.from_numpy, (old, new))
    changed: dict[ir.Value, ir.Value] = {}
    casts: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}

    def convert(x: ir.Value, reader: ir.Node) -> ir.Value:
        write = Inserter(editor, reader, x)
        if x not in changed and stored(x) is not None:
            changed[x] = write.constant(new.name, values_of(x).astype(new))
        if x not in changed and (x, reader.graph) not in casts:
            casts[x, reader.graph] = write.cast(x, there)
        return changed.get(x) or casts[x, reader.graph]

    for node in list(standard_nodes(editor.graph)):
        if node.op_type in ("Shape", "Size") and (x := node.inputs[0]) in changed:
            editor.set_input(node, 0, changed[x])
        if (site := sites.get(node)) is None:
            continue
        for at, x in enumerate(node.inputs):
            if x is not None and at in site.inputs:
                editor.set_input(node, at, convert(x, node))
        for y in (node.outputs[at] for at in site.outputs):
            cast = editor.insert(node, "Cast", [], to=back.value)
            editor.take_over(y, as_before := cast.outputs[0])
            editor.set_input(cast, 0, y)
            editor.move_to_source(y, [cast])
            y.type, changed[as_before] = ir.TensorType(there), y
    for as_before, y in changed.items():
        if y.producer() and not editor.is_needed(as_before):
            y.name, as_before.name = as_before.name, y.name
