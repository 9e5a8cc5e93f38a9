"""Matrix products."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, is_float
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.schedule.block import storage_type
from onnxsmith.shapes import le, product, typical
from onnxsmith.targets.c.forms import gemm
from onnxsmith.targets.c.gemm import choose
from onnxsmith.targets.c.gemm.f32_qw_gemm import mixed_pieces, without_spare_bits
from onnxsmith.targets.c.gemm.operands import Operands
from onnxsmith.targets.c.target import Target

#: Matrices up to this size fill no tile.
_SMALL = 8
#: These take less time than reading the weights does.
_FEW_ROWS = 16


def is_single(node: Node) -> bool:
    """Whether it computes in float32, as all hand-written kernels do."""
    return storage_type(node.result_types[0].dtype) == FLOAT32


def matmul(node: Node, target: Target) -> Tensor:
    a, b = map(Tensor, node.inputs)
    if not is_float(node.dtype) or _repays_no_packing(a, b):
        return _as_loop(a, b)
    # One matrix that is repeated for the whole batch is packed once.
    if b.node.op == "broadcast" and product(b.node.inputs[0].shape[:-2]) == 1:
        shared = Tensor(b.node.inputs[0])
        b = shared.reshape(shared.shape[-2:]).broadcast_to(b.shape[-2:])
    if _may_be_few_rows(a):
        b = without_spare_bits(b, target)
    if pieces := mixed_pieces(b, target):
        return ops.concat([a @ piece for piece in pieces], axis=-1)
    matrices, depth, columns = product(b.shape[:-2]), *b.shape[-2:]
    rows = product(a.shape[:-1]) if b.rank == 2 else a.shape[-2]
    choice = choose("product", storage_type(node.dtype), Operands(b), target)
    if choice is None:
        return _as_loop(a, b)
    left = a.reshape([matrices, rows, depth])
    return gemm.multiply(choice, left, columns, node.dtype).reshape(node.shape)


def _may_be_few_rows(a: Tensor) -> bool:
    """At its least. With more axes it is an image, which has many."""
    return a.rank <= 3 and typical(product(a.shape[:-1]), each=1) <= _FEW_ROWS


def _repays_no_packing(a: Tensor, b: Tensor) -> bool:
    """A vector, or a batch of small matrices."""
    are_small = b.rank > 2 and all(le(n, _SMALL).holds for n in (*a.shape[-2:], b.shape[-1]))
    return not b.is_constant and (b.shape[-1] == 1 or are_small)


def _as_loop(a: Tensor, b: Tensor) -> Tensor:
    return ops.sum(a[..., None] * b[..., None, :, :], -2)
