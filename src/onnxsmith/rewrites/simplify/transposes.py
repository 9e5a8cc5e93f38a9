"""Remove Transposes that only lead into some operators and out of them again."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import onnx_ir as ir

from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import (
    ELEMENTWISE,
    array_of,
    attribute,
    input_of,
    is_live,
    is_private,
    stored,
    writer,
)
from onnxsmith.rewrites.scopes import editable_graphs
from onnxsmith.rewrites.simplify.views import permutation

_ELEMENTWISE = *ELEMENTWISE, "Concat"  # It only needs another axis.
_HEADS_FIRST = [0, 2, 1, 3]


def cancel_around_elementwise(editor: Editor) -> None:
    """Channels-last models wrap each convolution in Transposes. Between two, they cancel."""
    # A region may have many ways out, and is searched from only one of them.
    searched: dict[tuple[int, ...], set[ir.Node]] = defaultdict(set)
    for graph in editable_graphs(editor.graph):
        for node in graph:
            if (node.domain, node.op_type) != ("", "Transpose") or not is_live(node):
                continue
            first, back = writer(node.inputs[0], *_ELEMENTWISE), permutation(editor, node)
            if first is None or back is None or first in searched[tuple(back)]:
                continue
            if (region := _region(editor, first, back, searched[tuple(back)])) is not None:
                searched[tuple(back)].difference_update(region)
                _cancel(editor, region, back)


def _cancel(editor: Editor, region: dict[ir.Node, None], back: list[int]) -> None:
    for inner in region:
        for position, value in enumerate(inner.inputs):
            if entry := writer(value, "Transpose"):
                editor.set_input(inner, position, entry.inputs[0])
            elif (array := array_of(value)) is not None and array.size != 1:
                full = np.expand_dims(array, tuple(range(len(back) - array.ndim)))
                editor.set_weight(inner, position, "weight", full.transpose(back))
        if inner.op_type == "Concat":
            editor.set_attributes(inner, axis=back.index(attribute(inner, "axis") % len(back)))
    for inner in region:
        value = inner.outputs[0]
        editor.forget(value, "transposed")
        for leaving in [reader for reader in value.consumers() if reader not in region]:
            editor.become(leaving, "Identity", [value])
            if not value.is_graph_output():
                editor.absorb(leaving, value)


def _region(
    editor: Editor, first: ir.Node, back: list[int], searched: set[ir.Node]
) -> dict[ir.Node, None] | None:
    """The connected elementwise nodes, if all that enters and leaves them is transposed alike."""
    forth = [back.index(axis) for axis in range(len(back))]
    region, pending = {first: None}, [first]
    while pending:
        if (node := pending.pop()) in searched:
            return None
        searched.add(node)
        result = node.outputs[0]
        shape = editor.shape(result)
        if node.graph is not first.graph or result.is_graph_output():
            return None
        if shape is None or len(shape) != len(back):
            return None
        neighbours = []
        for value in filter(None, node.inputs):
            if entry := writer(value, "Transpose"):
                # One that both leaves the region and enters it would be rewritten twice.
                if permutation(editor, entry) != forth or _follows_elementwise(entry, back, forth):
                    return None
            elif not (editor.shape(value) == () or _is_cheap_to_transpose(editor, value)):
                neighbours.append(writer(value, *_ELEMENTWISE))
        for reader in result.consumers():
            if reader.graph is not first.graph:
                return None
            if not (writer(reader.outputs[0], "Transpose") and permutation(editor, reader) == back):
                neighbours.append(writer(reader.outputs[0], *_ELEMENTWISE))
        for neighbour in neighbours:
            if neighbour is None:
                return None
            if neighbour not in region:
                region[neighbour] = None
                pending.append(neighbour)
    return region


def _follows_elementwise(entry: ir.Node, back: list[int], forth: list[int]) -> bool:
    return back == forth and writer(entry.inputs[0], *_ELEMENTWISE) is not None


def _is_cheap_to_transpose(editor: Editor, value: ir.Value) -> bool:
    if (tensor := stored(value)) is None or editor.is_annotated(value):
        return False
    return tensor.size <= 1024 or is_private(value)


def transpose_into_gemm(editor: Editor, node: ir.Node) -> None:
    for position, flag in enumerate(["transA", "transB"]):
        transpose = writer(node.inputs[position], "Transpose")
        if transpose is not None and permutation(editor, transpose) == [1, 0]:
            editor.set_input(node, position, transpose.inputs[0])
            editor.set_attributes(node, **{flag: int(not attribute(node, flag, 0))})


def heads_into_attention(editor: Editor, node: ir.Node) -> None:
    """Attention splits and joins heads itself when it is given inputs of rank 3."""
    result = node.outputs[0]
    splits = [_before_split(editor, input_of(node, position)) for position in range(3)]
    if None in splits or not is_private(result) or (shape := editor.shape(result)) is None:
        return
    (transpose,) = result.consumers()
    if not _swaps_heads(editor, transpose.outputs[0]) or not is_private(transpose.outputs[0]):
        return
    (join,) = transpose.outputs[0].consumers()
    joined = shape[0], shape[2], shape[1] * shape[3]
    if not writer(join.outputs[0], "Reshape") or editor.shape(join.outputs[0]) != joined:
        return
    if join.graph is node.graph:
        sources, heads = zip(*filter(None, splits))
        editor.set_inputs(node, [*sources, *node.inputs[3:]])
        editor.set_attributes(node, q_num_heads=heads[0], kv_num_heads=heads[1])
        editor.absorb(join, result)
        editor.remove(transpose)


def _swaps_heads(editor: Editor, value: ir.Value | None) -> bool:
    transpose = writer(value, "Transpose")
    return transpose is not None and permutation(editor, transpose) == _HEADS_FIRST


def _before_split(editor: Editor, value: ir.Value | None) -> tuple[ir.Value, int] | None:
    """The [batch, length, heads*size] tensor that this one is a view of, and its heads."""
    transpose, shape = writer(value, "Transpose"), editor.shape(value)
    if transpose is None or shape is None or not _swaps_heads(editor, value):
        return None
    batch, heads, length, size = shape
    reshape = writer(transpose.inputs[0], "Reshape")
    if reshape is None or (source := reshape.inputs[0]) is None or not isinstance(heads, int):
        return None
    return (source, heads) if editor.shape(source) == (batch, length, heads * size) else None
