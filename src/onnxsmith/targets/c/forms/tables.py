"""Embedding tables that stay compressed."""

from __future__ import annotations

from onnxsmith.core import composites, ops
from onnxsmith.core.dtypes import INT8, UINT8, is_integer, limits
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.passes.driver import Uses
from onnxsmith.targets.c.gemm.f32_qw_gemm import gather_packed, paired
from onnxsmith.targets.c.target import Target


def share_tied_table(node: Node, uses: Uses, target: Target) -> Tensor | None:
    """Codes that a product reads too are stored once, in its order."""
    if node.op != "gather" or node.static or len(node.inputs) != 2 or node.params["axis"] != 0:
        return None
    table, index = map(Tensor, node.inputs)
    if not table.is_constant or table.dtype != INT8 or table.rank != 2:
        return None
    readers = uses.graph.readers.get(uses.previous(table.node) or table.node, ())
    is_tied = any(reader.kind is composites.dequantize for reader in readers)
    return gather_packed(table, index, target) if is_tied else None


def gather(node: Node, target: Target) -> Tensor | None:
    """A table of 4-bit integers holds two in a byte."""
    table, *indices = map(Tensor, node.inputs)
    axis = node.params["axis"]
    if not table.is_constant or not is_integer(table.dtype) or axis + len(indices) == table.rank:
        return None
    low, high = limits(table.dtype)
    if high - low != 15:
        return None
    nibbles = ops.pad_to_multiple((ops.bitcast(table, UINT8) ^ -low) & 15, -1, 2)
    pairs = ops.gather(paired(nibbles), *indices, axis=axis)
    taken = (pairs[..., None] >> ops.constant([0, 4], UINT8)) & 15
    taken = taken.reshape([*node.shape[:-1], nibbles.shape[-1]]).narrow(-1, 0, node.shape[-1])
    return (taken.cast(INT8) + low).cast(node.dtype)
