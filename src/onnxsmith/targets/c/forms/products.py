"""Matrix products."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.graph import Node, TensorType
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.shapes import ceil_div, product
from onnxsmith.targets.c.block import Block, kernel, storage_type
from onnxsmith.targets.c.forms import compressed
from onnxsmith.targets.c.options import Options
from onnxsmith.targets.c.steps import Call, Epilogue
from onnxsmith.targets.c.terms import View


def is_single(node: Node) -> bool:
    """Whether it computes in float32, as all hand-written kernels do."""
    return storage_type(node.result_types[0].dtype) == FLOAT32


def pack(matrices: Tensor, options: Options) -> Tensor:
    """[..., depth, columns] as [..., panels, depth, panel width]."""
    *leading, columns = matrices.shape
    width = options.level.panel
    panels, zeros = ceil_div(columns, width), [0] * len(leading)
    padded = ops.pad(matrices, [*zeros, 0], [*zeros, panels * width - columns])
    return padded.reshape([*leading, panels, width]).move_axis(-2, -3)


def matmul(node: Node, options: Options) -> Tensor:
    a, b = map(Tensor, node.inputs)
    if not is_single(node):
        return ops.sum(a[..., None] * b[..., None, :, :], -2)
    # One matrix that is repeated for the whole batch is packed once.
    if b.node.op == "broadcast" and product(b.node.inputs[0].shape[:-2]) == 1:
        shared = Tensor(b.node.inputs[0])
        b = shared.reshape(shared.shape[-2:]).broadcast_to(b.shape[-2:])
    if (unpacking := compressed.multiply(a, b, options)) is not None:
        return unpacking
    matrices, depth, columns = product(b.shape[:-2]), *b.shape[-2:]
    rows = product(a.shape[:-1]) if b.rank == 2 else a.shape[-2]
    result = emit(
        packed_product,
        a.reshape([matrices, rows, depth]),
        pack(b, options),
        type=TensorType(node.dtype, (matrices, rows, columns)),
    )
    return result.reshape(node.shape)


@kernel
def packed_product(block: Block, node: Node) -> View:
    left, panels = block.strided(node.inputs[0]), block.dense(node.inputs[1])
    (matrices, rows, columns), depth = node.shape, node.inputs[0].shape[2]
    out = block.new(FLOAT32, node.shape)
    fields: dict[str, object] = {"left": left, "panels": panels, "out": out}
    fields |= {"matrices": matrices, "rows": rows, "depth": depth, "columns": columns}
    fields["left_strides"] = left.layout.strides[:2]
    flops = 2 * depth * product(node.shape)
    block.add(Call("product", "product", "product", fields, flops, Epilogue(), columns))
    return out
