"""LSTM and GRU: one product for all the inputs, then a kernel for the steps."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.shapes import product
from onnxsmith.targets.c.block import Block, kernel
from onnxsmith.targets.c.forms.products import is_single, pack
from onnxsmith.targets.c.options import Options
from onnxsmith.targets.c.steps import Call
from onnxsmith.targets.c.terms import View


def recurrent(node: Node, options: Options) -> tuple[Tensor, ...] | None:
    if not is_single(node):
        return None
    x, w, r, bias, *rest = map(Tensor, node.inputs)
    hidden, extra = rest if node.op == "lstm" else reversed(rest)
    if node.op == "gru":
        extra = extra.broadcast_to(r.shape[:1])
    inputs = x @ w.mT + bias, pack(r.mT, options), hidden, extra
    return tuple(ops.items(emit(steps, *inputs, type=node.type, function=node.op)))


@kernel
def steps(block: Block, node: Node) -> tuple[View, ...]:
    names = "projected", "panels", "hidden", "extra"
    fields: dict[str, object] = dict(zip(names, map(block.dense, node.inputs)))
    results = tuple(block.new(FLOAT32, type.shape) for type in node.result_types)
    fields |= zip(("every", "last_hidden", "last_cell"), results)
    fields |= zip(("steps", "batch", "width"), node.result_types[0].shape)
    fields["gates"] = block.new(FLOAT32, node.inputs[0].shape[1:])
    flops = 2 * product(node.inputs[0].shape) * node.result_types[0].shape[2]
    block.add(Call(node.params["function"], "recurrent", "recurrent", fields, flops))
    return results
