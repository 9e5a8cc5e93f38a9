"""Matrix products."""

from __future__ import annotations

from dataclasses import dataclass

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.graph import Node, TensorType
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.schedule.block import Block, kernel, storage_type
from onnxsmith.schedule.steps import Arguments, Call, plain_epilogue
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim, Shape, product
from onnxsmith.targets.c.forms import compressed
from onnxsmith.targets.c.packing import pack
from onnxsmith.targets.c.target import Target


def is_single(node: Node) -> bool:
    """Whether it computes in float32, as all hand-written kernels do."""
    return storage_type(node.result_types[0].dtype) == FLOAT32


def matmul(node: Node, target: Target) -> Tensor:
    a, b = map(Tensor, node.inputs)
    if not is_single(node):
        return ops.sum(a[..., None] * b[..., None, :, :], -2)
    # One matrix that is repeated for the whole batch is packed once.
    if b.node.op == "broadcast" and product(b.node.inputs[0].shape[:-2]) == 1:
        shared = Tensor(b.node.inputs[0])
        b = shared.reshape(shared.shape[-2:]).broadcast_to(b.shape[-2:])
    if (unpacking := compressed.multiply(a, b, target)) is not None:
        return unpacking
    matrices, depth, columns = product(b.shape[:-2]), *b.shape[-2:]
    rows = product(a.shape[:-1]) if b.rank == 2 else a.shape[-2]
    result = emit(
        packed_product,
        a.reshape([matrices, rows, depth]),
        pack(b, target),
        type=TensorType(node.dtype, (matrices, rows, columns)),
    )
    return result.reshape(node.shape)


@dataclass(frozen=True)
class Product(Arguments):
    left: View
    panels: View
    matrices: Dim
    rows: Dim
    depth: Dim
    columns: Dim
    left_strides: Shape


@kernel
def packed_product(block: Block[Target], node: Node) -> View:
    left, panels = block.strided(node.inputs[0]), block.dense(node.inputs[1])
    (matrices, rows, columns), depth = node.shape, node.inputs[0].shape[2]
    out = block.new(FLOAT32, node.shape)
    arguments = Product(left, panels, matrices, rows, depth, columns, left.layout.strides[:2])
    block.add(Call("product", arguments, 2 * depth * product(node.shape), plain_epilogue(out)))
    return out
