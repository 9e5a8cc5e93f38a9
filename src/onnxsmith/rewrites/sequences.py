"""Do without a sequence that is only split off a tensor and read at constant places.

Exporters write `split`, `chunk` and `unbind` so. Many engines have no sequences, nor has an opset
before 11.
"""

from __future__ import annotations

import itertools
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxsmith.core.contents import dims_of
from onnxsmith.core.dtypes import INT64, Array
from onnxsmith.files import to_array
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import attribute, input_of
from onnxsmith.rewrites.scopes import editable_graphs
from onnxsmith.targets.onnx import to_tensor

_END = 2**63 - 1
#: A Split has an output for each piece, so it serves only where few of them go unread.
_PIECES_FOR_A_READ = 4
#: More are not listed one by one.
_MOST_PIECES = 2**16


def find_splits(graph: ir.Graph) -> list[ir.Node]:
    nodes = (node for inner in editable_graphs(graph) for node in inner)
    return [node for node in nodes if (node.domain, node.op_type) == ("", "SplitToSequence")]


def fold_splits(editor: Editor) -> Counter[str]:
    """Returns how many nodes of each operator are gone."""
    folded: Counter[str] = Counter()
    for node in find_splits(editor.graph):
        if node.graph is not None and len(node.outputs) == 1:
            nodes = [node, *node.outputs[0].consumers()]
            op_types, read = [x.op_type for x in nodes], [v for x in nodes for v in x.inputs]
            if _fold(editor, node):
                folded.update(op_types)
                editor.prune(read)
    return folded


class _Pieces(NamedTuple):
    axis: int
    #: The size of all but the last, or None if each has its own.
    size: int | None
    #: The size of each, if their number is known.
    sizes: list[int] | None


def _fold(editor: Editor, node: ir.Node) -> bool:
    readers = node.outputs[0].consumers()
    if not readers or node.outputs[0].is_graph_output() or not (pieces := _pieces(editor, node)):
        return False
    places: dict[ir.Node, int] = {}
    counters: list[ir.Node] = []
    for reader in readers:
        op_type = None if reader.domain else reader.op_type
        if op_type == "SequenceAt" and (place := _place(editor, reader, pieces)) is not None:
            places[reader] = place
        elif op_type == "SequenceLength" and pieces.sizes is not None:
            counters.append(reader)
        else:
            return False
    x, count = node.inputs[0], len(pieces.sizes or ())
    for reader in counters:
        editor.become(reader, "Constant", [], value=to_tensor(np.array(count, INT64)))
    if input_of(node, 1) is None and not attribute(node, "keepdims", 1):
        for reader, place in places.items():
            index = editor.constant(reader.graph, "place", np.array(place, INT64))
            editor.become(reader, "Gather", [x, index], axis=pieces.axis)
    elif pieces.sizes and len(places) > 1 and count <= _PIECES_FOR_A_READ * len(places):
        _become_split(editor, node, pieces.axis, pieces.sizes, places)
    else:
        _become_slices(editor, x, pieces, places)
    return True


def _pieces(editor: Editor, node: ir.Node) -> _Pieces | None:
    if input_of(node, 0) is None or any(item.is_ref() for item in node.attributes.values()):
        return None
    axis, split = attribute(node, "axis", 0), input_of(node, 1)
    numbers = np.array(1) if split is None else _constant(editor, split)
    if numbers is None or numbers.ndim > 1:
        return None
    if numbers.ndim:
        return _Pieces(axis, None, numbers.tolist()) if (numbers >= 0).all() else None
    if (size := numbers.item()) < 1:
        return None
    length = shape[axis] if (shape := editor.shape(node.inputs[0])) else None
    if not isinstance(length, int) or length > size * _MOST_PIECES:
        return _Pieces(axis, size, None)
    return _Pieces(axis, size, [min(size, length - start) for start in range(0, length, size)])


def _place(editor: Editor, reader: ir.Node, pieces: _Pieces) -> int | None:
    """Counted from the front, unless the pieces are an unknown number of single rows."""
    if (numbers := _constant(editor, input_of(reader, 1))) is None or numbers.size != 1:
        return None
    place: int = numbers.item()
    if pieces.sizes is None:
        return place if place >= 0 or pieces.size == 1 else None
    count = len(pieces.sizes)
    return place % count if -count <= place < count else None


def _constant(editor: Editor, value: ir.Value | None) -> Array | None:
    """The body of a function has no facts, but its Constant nodes can be read."""
    if value in editor.facts:
        fact = editor.facts[value]
        return fact.value() if fact.is_constant and dims_of(fact.node) is not None else None
    tensor = None
    if value is not None and not value.is_graph_input():
        with suppress(TypeError, ValueError):  # The trace says what is wrong with it.
            tensor = ir.convenience.get_const_tensor(value)
    return to_array(tensor) if tensor is not None and tensor.dtype.is_integer() else None


def _become_slices(
    editor: Editor, x: ir.Value | None, pieces: _Pieces, places: dict[ir.Node, int]
) -> None:
    edges = [0, *itertools.accumulate(pieces.sizes or ())]
    for reader, place in places.items():
        if pieces.size is None:
            start, end = edges[place : place + 2]
        else:
            start, end = place * pieces.size, (place + 1) * pieces.size or _END
        bounds = {"starts": min(start, _END), "ends": min(end, _END), "axes": pieces.axis}
        inputs = [editor.integers(reader, role, [number]) for role, number in bounds.items()]
        editor.become(reader, "Slice", [x, *inputs])


def _become_split(
    editor: Editor, node: ir.Node, axis: int, sizes: list[int], places: dict[ir.Node, int]
) -> None:
    x = node.inputs[0]
    if editor.opset < 13:
        split = editor.insert(node, "Split", [x], len(sizes), axis=axis, split=sizes)
    else:
        inputs = [x, editor.integers(node, "sizes", sizes)]
        split = editor.insert(node, "Split", inputs, len(sizes), axis=axis)
    split.name, split.doc_string = node.name, node.doc_string
    split.metadata_props.update(node.metadata_props)
    unclaimed = set(split.outputs)
    for reader, place in places.items():
        piece = split.outputs[place]
        editor.become(reader, "Identity", [piece])
        if piece in unclaimed and reader.graph is split.graph:
            unclaimed.remove(piece)
            editor.absorb(reader, piece)
