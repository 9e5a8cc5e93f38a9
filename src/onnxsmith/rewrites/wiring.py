"""The links between nodes and values, at a cost that does not grow with their neighbours.

onnx-ir copies all the readers of a value to count them, all the inputs of a node to change one, and
all the outputs of a graph to remove a node. That makes edits of wide graphs quadratic, so this
module, and no other, reaches into its private fields.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

import onnx_ir as ir

#: Up to this many inputs onnx-ir's own way is quick, and it also updates a node's sharding.
_FEW = 16


def reader_count(value: ir.Value) -> int:
    return len(value._uses)


def set_input(node: ir.Node, position: int, value: ir.Value | None) -> None:
    inputs = node._inputs
    if len(inputs) <= _FEW:
        node.replace_input_with(position, value)
    else:
        _relink(node, position, inputs[position], value)
        node._inputs = (*inputs[:position], value, *inputs[position + 1 :])


def set_inputs(node: ir.Node, inputs: Sequence[ir.Value | None]) -> None:
    if max(len(node.inputs), len(inputs)) <= _FEW:
        node.resize_inputs(len(inputs))
        for position, value in enumerate(inputs):
            node.replace_input_with(position, value)
    else:
        for position, pair in enumerate(zip_longest(node.inputs, inputs)):
            _relink(node, position, *pair)
        node._inputs = tuple(inputs)


def move_readers(old: ir.Value, new: ir.Value) -> None:
    """The nodes that read `old` read `new` instead. The outputs of its graph do not change."""
    positions: dict[ir.Node, list[int]] = defaultdict(list)
    for node, position in old.uses():
        positions[node].append(position)
    for node, (position, *others) in positions.items():
        if others:
            set_inputs(node, [new if value is old else value for value in node.inputs])
        else:
            set_input(node, position, new)


def unlist(node: ir.Node) -> None:
    """Take a node out of its graph's list."""
    assert node.graph is not None
    node.graph._nodes.remove(node)
    node.graph = None


def _relink(node: ir.Node, position: int, old: ir.Value | None, new: ir.Value | None) -> None:
    if old is not None:
        old._remove_usage(node, position)
    if new is not None:
        new._add_usage(node, position)
