"""Softmax and normalisation over the last axes."""

from __future__ import annotations

from dataclasses import dataclass

from onnxsmith.core import composites
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.schedule.block import Block, kernel
from onnxsmith.schedule.steps import Arguments, Call
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim, product
from onnxsmith.targets.c.forms.products import is_single
from onnxsmith.targets.c.target import Target


def _as_rows(x: Tensor, axis: int) -> Tensor:
    return x.reshape([product(x.shape[:axis]), product(x.shape[axis:])])


def softmax(node: Node, target: Target) -> Tensor | None:
    x, axis = Tensor(node.inputs[0]), node.params["axis"]
    if not is_single(node) or product(x.shape[axis + 1 :]) != 1:
        return None
    rows = _as_rows(x, axis)
    return emit(along_rows, rows, type=rows.node.type, function=node.op).reshape(x.shape)


def norm(node: Node, target: Target) -> Tensor | None:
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
        centres=node.kind is composites.layer_norm,
    ).reshape(x.shape)
    for position, part in enumerate([] if inside else affine):
        part = part.broadcast_to(x.shape)
        result = result + part if position else result * part
    return result


@dataclass(frozen=True)
class Rows(Arguments):
    input: View
    out: View
    rows: Dim
    columns: Dim
    input_stride: Dim
    epsilon: float | None
    centres: bool | None
    scale: View | None = None
    bias: View | None = None


@kernel
def along_rows(block: Block[Target], node: Node) -> View:
    source, affine = block.strided(node.inputs[0]), list(map(block.dense, node.inputs[1:]))
    out, (rows, columns) = block.new(FLOAT32, node.shape), node.shape
    epsilon, centres = map(node.params.get, ("epsilon", "centres"))
    arguments = Rows(
        source, out, rows, columns, source.layout.strides[0], epsilon, centres, *affine
    )
    block.add(Call(node.params["function"], arguments, 8 * rows * columns))
    return out
