"""Puts what only moves quantised values between QDQ pairs too.

A toolchain runs a node on integers only if it reads a DequantizeLinear and feeds a QuantizeLinear.
Conversion leaves moves that do not: the Reshapes that it adds, and the pools and views that worked
on the codes between QLinear operators. A pair on the values' own grid changes none of them.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT32, INT8, UINT8
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import array_of, attribute, is_private, is_used, stored, writer

QUANTIZE, DEQUANTIZE = PAIR = "QuantizeLinear", "DequantizeLinear"
_MOVES = frozenset(
    [
        "DepthToSpace",
        "Flatten",
        "MaxPool",
        "Reshape",
        "Resize",
        "Slice",
        "SpaceToDepth",
        "Split",
        "Squeeze",
        "Transpose",
        "Unsqueeze",
    ]
)
#: A scale and a zero point.
_Grid = Sequence[ir.Value | None]


def complete_pairs(editor: Editor, original: Collection[ir.Node], had_qlinear: bool) -> None:
    """Of the `original` nodes, it changes only those that moved the codes of QLinear operators."""
    moves = list(filter(_only_moves, editor.graph))
    for node in moves:
        x = node.inputs[0]
        if had_qlinear and (grid := _grid(writer(x, QUANTIZE))):
            editor.set_input(node, 0, editor.insert(node, DEQUANTIZE, [x, *grid]).outputs[0])
            for y in filter(is_used, node.outputs):
                _append(editor, node, y, [QUANTIZE], grid)
        elif node not in original and (grid := _grid(writer(x, DEQUANTIZE))):
            for y in node.outputs:
                if any(reader.op_type != QUANTIZE for reader in y.consumers()):
                    _append(editor, node, y, PAIR, grid)
    for node in reversed(moves):
        x, (y, *others) = node.inputs[0], node.outputs
        if node in original or others or x is None or writer(x, DEQUANTIZE) or not is_private(y):
            continue
        reader = next((other for other in y.consumers() if other.op_type == QUANTIZE), None)
        if x.producer() and (grid := _grid(reader)):
            for op_type in PAIR:
                x = editor.insert(node, op_type, [x, *grid]).outputs[0]
            editor.set_input(node, 0, x)


def _only_moves(node: ir.Node) -> bool:
    if node.domain or node.op_type not in _MOVES:
        return False
    if node.op_type == "Resize":
        crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
        return attribute(node, "mode", "nearest") == "nearest" and not crops
    return node.op_type == "Split" or len(node.outputs) == 1


def _grid(quantiser: ir.Node | None) -> _Grid | None:
    """Of a quantiser of activations to bytes, with one scale that keeps their order."""
    if quantiser is None or quantiser.domain or stored(quantiser.inputs[0]) is not None:
        return None
    scale, zero = map(array_of, (*quantiser.inputs, None)[1:3])
    if scale is None or zero is None or scale.dtype != FLOAT32 or zero.dtype not in (INT8, UINT8):
        return None
    is_plain = not scale.shape and 1e-30 < scale.item() < 1e30
    return quantiser.inputs[1:] if is_plain and not attribute(quantiser, "output_dtype") else None


def _append(
    editor: Editor, node: ir.Node, result: ir.Value, op_types: Sequence[str], grid: _Grid
) -> None:
    """The last of these quantisers takes the result's name and readers."""
    added = [editor.insert(node, op_types[0], [None, *grid])]
    added += [editor.insert(node, op, [added[0].outputs[0], *grid]) for op in op_types[1:]]
    editor.take_over(result, added[-1].outputs[0])
    result.type = result.shape = None
    editor.set_input(added[0], 0, result)
    node.append(added)
