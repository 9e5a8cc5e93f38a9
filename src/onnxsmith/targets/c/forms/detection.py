"""Non-maximum suppression, which meets only as many candidates as it needs."""

from __future__ import annotations

from dataclasses import dataclass

from onnxsmith.core.dtypes import BOOL, FLOAT32
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.schedule.block import Block, kernel
from onnxsmith.schedule.steps import Arguments, Call
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim
from onnxsmith.targets.c.target import Target


def suppress(node: Node, target: Target) -> Tensor | None:
    if node.inputs[0].dtype != FLOAT32:
        return None
    return emit(suppress_boxes, *node.inputs, type=node.type, **node.params)


@dataclass(frozen=True)
class Suppress(Arguments):
    boxes: View
    order: View
    overlap: View
    out: View
    scratch: View
    count: Dim
    most: Dim


@kernel
def suppress_boxes(block: Block[Target], node: Node) -> View:
    boxes, order, overlap = map(block.dense, node.inputs)
    out, (count,) = block.new(BOOL, node.shape), node.shape
    scratch = block.new(FLOAT32, (5, count + block.target.level.lanes))
    block.add(
        Call("suppress", Suppress(boxes, order, overlap, out, scratch, count, node.params["most"]))
    )
    return out
