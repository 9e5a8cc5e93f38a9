"""LSTM and GRU: one product for all the inputs, then a kernel for the steps."""

from __future__ import annotations

from dataclasses import dataclass

from onnxsmith.core import composites, ops
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.schedule.block import Block, kernel
from onnxsmith.schedule.steps import Arguments, Call
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim, product
from onnxsmith.targets.c.forms.products import is_single
from onnxsmith.targets.c.packing import pack
from onnxsmith.targets.c.target import Target


def recurrent(node: Node, target: Target) -> tuple[Tensor, ...] | None:
    if not is_single(node):
        return None
    x, w, r, bias, *rest = map(Tensor, node.inputs)
    hidden, extra = rest if node.kind is composites.lstm else reversed(rest)
    if node.kind is composites.gru:
        extra = extra.broadcast_to(r.shape[:1])
    inputs = x @ w.mT + bias, pack(r.mT, target), hidden, extra
    return tuple(ops.items(emit(steps, *inputs, type=node.type, function=node.op)))


@dataclass(frozen=True)
class Recurrent(Arguments):
    scratch_fields = ("gates",)

    projected: View
    panels: View
    hidden: View
    extra: View
    gates: View
    steps: Dim
    batch: Dim
    width: Dim
    every: View
    last_hidden: View
    last_cell: View | None = None


@kernel
def steps(block: Block[Target], node: Node) -> tuple[View, ...]:
    projected, panels, hidden, extra = map(block.dense, node.inputs)
    results = tuple(block.new(FLOAT32, type.shape) for type in node.result_types)
    gates = block.new(FLOAT32, node.inputs[0].shape[1:])
    count, batch, width = node.result_types[0].shape
    arguments = Recurrent(projected, panels, hidden, extra, gates, count, batch, width, *results)
    block.add(Call(node.params["function"], arguments, 2 * product(node.inputs[0].shape) * width))
    return results
