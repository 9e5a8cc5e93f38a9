"""Embedding tables that stay compressed."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.dtypes import INT8, UINT8, is_integer, limits
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.targets.c.gemm.f32_qw_gemm import paired
from onnxsmith.targets.c.target import Target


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
