"""Do without a sequence that is only split off a tensor and read at constant places.

Exporters write `split`, `chunk` and `unbind` so. Many engines have no sequences, nor has an opset
before 11.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxsmith.core.contents import dims_of
from onnxsmith.core.dtypes import Array
from onnxsmith.files import to_array
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import attribute, input_of
from onnxsmith.rewrites.scopes import editable_graphs

_END = 2**63 - 1
#: A Split has an output for each piece, so it serves only where few of them go unread.
_PIECES_FOR_A_READ = 4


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


def _fold(editor: Editor, node: ir.Node) -> bool:
    x, readers = input_of(node, 0), node.outputs[0].consumers()
    if x is None or not readers or node.outputs[0].is_graph_output():
        return False
    if any(r.domain or r.op_type not in ("SequenceAt", "SequenceLength") for r in readers):
        return False
    if any(a.is_ref() for a in node.attributes.values()) or (found := _split(editor, node)) is None:
        return False
    axis, (size, sizes) = attribute(node, "axis", 0), found
    squeezes = input_of(node, 1) is None and not attribute(node, "keepdims", 1)
    places: dict[ir.Node, int] = {}
    for reader in (reader for reader in readers if reader.op_type == "SequenceAt"):
        if (place := _place(editor, reader, sizes)) is None or (place < 0 and size != 1):
            return False
        places[reader] = place
    if sizes is None and len(places) < len(readers):
        return False

    for reader in (reader for reader in readers if reader not in places):
        editor.become(reader, "Constant", [], value=ir.tensor(np.array(len(sizes or ()), np.int64)))
    if squeezes:
        for reader, place in places.items():
            index = editor.constant(reader.graph, "place", np.array(place, np.int64))
            editor.become(reader, "Gather", [x, index], axis=axis)
    elif sizes and 1 < len(sizes) <= _PIECES_FOR_A_READ * len(places) and len(places) > 1:
        _become_split(editor, node, axis, sizes, places)
    else:
        starts = [0, *itertools.accumulate(sizes or ())]
        for reader, place in places.items():
            ends = (
                starts[place : place + 2] if sizes else [place * size, (place + 1) * size or _END]
            )
            bounds = zip(("starts", "ends", "axes"), (*ends, axis))
            inputs = [editor.integers(reader, role, [min(n, _END)]) for role, n in bounds]
            editor.become(reader, "Slice", [x, *inputs])
    return True


def _split(editor: Editor, node: ir.Node) -> tuple[int, list[int] | None] | None:
    """The size of a piece, or 0 if each has its own; and the sizes of all, if they are known."""
    split, size = input_of(node, 1), 1
    if split is not None:
        if (numbers := _constant(editor, split)) is None or numbers.ndim > 1:
            return None
        if numbers.ndim:
            return (0, numbers.tolist()) if (numbers >= 0).all() else None
        if (size := numbers.item()) < 1:
            return None
    shape = editor.shape(node.inputs[0])
    length = shape[attribute(node, "axis", 0)] if shape else None
    if not isinstance(length, int) or length > size * 2**16:
        return size, None
    return size, [min(size, length - start) for start in range(0, length, size)]


def _place(editor: Editor, reader: ir.Node, sizes: Sequence[int] | None) -> int | None:
    """Counted from the front, where the number of pieces is known."""
    if (numbers := _constant(editor, input_of(reader, 1))) is None or numbers.size != 1:
        return None
    place: int = numbers.item()
    if sizes is None:
        return place
    return place % len(sizes) if -len(sizes) <= place < len(sizes) else None


def _constant(editor: Editor, value: ir.Value | None) -> Array | None:
    """The body of a function has no facts, but its Constant nodes can be read."""
    if value in editor.facts:
        fact = editor.facts[value]
        return fact.value() if fact.is_constant and dims_of(fact.node) is not None else None
    if value is None or value.is_graph_input():
        return None
    tensor = ir.convenience.get_const_tensor(value)
    return to_array(tensor) if tensor is not None and tensor.dtype.is_integer() else None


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
