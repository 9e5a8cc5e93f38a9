"""Softmax and normalisation over the last axes."""

from __future__ import annotations

from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.shapes import product
from onnxsmith.targets.c.block import Block, kernel
from onnxsmith.targets.c.forms.products import is_single
from onnxsmith.targets.c.options import Options
from onnxsmith.targets.c.steps import Call
from onnxsmith.targets.c.terms import View


def _as_rows(x: Tensor, axis: int) -> Tensor:
    return x.reshape([product(x.shape[:axis]), product(x.shape[axis:])])


def softmax(node: Node, options: Options) -> Tensor | None:
    x, axis = Tensor(node.inputs[0]), node.params["axis"]
    if not is_single(node) or product(x.shape[axis + 1 :]) != 1:
        return None
    rows = _as_rows(x, axis)
    return emit(along_rows, rows, type=rows.node.type, function="softmax").reshape(x.shape)


def norm(node: Node, options: Options) -> Tensor | None:
    if not is_single(node):
        return None
    x, *affine = map(Tensor, node.inputs)
    rows, tail = _as_rows(x, node.params["axis"]), x.shape[node.params["axis"] :]
    # A scale or a bias that differs between rows is applied afterwards.
    inside = all(product(part.shape[: -len(tail)]) == 1 for part in affine)
    vectors = [
        part.reshape(part.shape[-len(tail) :]).broadcast_to(tail) for part in affine if inside
    ]
    result = emit(
        along_rows,
        rows,
        *vectors,
        type=rows.node.type,
        function="normalise",
        epsilon=float(node.params["epsilon"]),
        centres=node.op == "layer_norm",
    ).reshape(x.shape)
    for position, part in enumerate([] if inside else affine):
        part = part.broadcast_to(x.shape)
        result = result + part if position else result * part
    return result


@kernel
def along_rows(block: Block, node: Node) -> View:
    source = block.strided(node.inputs[0])
    fields: dict[str, object] = dict(zip(("scale", "bias"), map(block.dense, node.inputs[1:])))
    out = block.new(FLOAT32, node.shape)
    fields |= {"input": source, "out": out, "rows": node.shape[0], "columns": node.shape[1]}
    fields["input_stride"] = source.layout.strides[0]
    fields |= {key: node.params.get(key) for key in ("epsilon", "centres")}
    block.add(Call(node.params["function"], "rows", "rows", fields, 8 * product(node.shape)))
    return out
