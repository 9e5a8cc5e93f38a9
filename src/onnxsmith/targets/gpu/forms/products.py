"""Matrix products: of floats, of floats with compressed weights, and of bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT64, INT8, INT16, INT32, UINT8, is_float, limits
from onnxsmith.core.graph import Node, TensorType
from onnxsmith.core.tensor import Tensor, emit, fixed
from onnxsmith.passes.compressed import (
    LEAST_BLOCK,
    Compressed,
    as_compressed,
    one_of_each,
    side_by_side,
)
from onnxsmith.passes.patterns import unbroadcast
from onnxsmith.passes.quantised import centred_codes
from onnxsmith.schedule.block import Block, kernel, storage_type
from onnxsmith.schedule.steps import Call, plain_epilogue
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import product
from onnxsmith.targets.gpu.calls import Gemm, Product
from onnxsmith.targets.gpu.forms.operands import multiplied_type, strided
from onnxsmith.targets.gpu.target import Target


def matmul(node: Node) -> Tensor:
    a, b = map(Tensor, node.inputs)
    if b.rank > 2 and product((shared := unbroadcast(b.node)).shape[:-2]) == 1:
        b = Tensor(shared).reshape(shared.shape[-2:]).broadcast_to(b.shape[-2:])
    if not is_float(node.dtype):
        found = _of_bytes(a, b) if node.dtype == INT32 and b.rank == 2 else None
        return ops.sum(a[..., None] * b[..., None, :, :], -2) if found is None else found
    if b.rank > 2 or node.dtype == FLOAT64:
        count = product(b.shape[:-2])
        rows = a.shape[-2] if b.rank > 2 else product(a.shape[:-1])
        stacks = a.reshape([count, rows, a.shape[-1]]), b.reshape([count, *b.shape[-2:]])
        type = TensorType(node.dtype, (count, rows, b.shape[-1]))
        return emit(stacked_product, *stacks, type=type).reshape(node.shape)
    pieces = side_by_side(b.node) if b.is_constant else []
    parts = [part for piece in pieces if (part := as_compressed(piece.mT.node))]
    if not parts or (node.dtype in {part.codes.dtype for part in parts}):
        return _multiply(a, b.mT)
    if len(parts) < len(pieces) or len({_coding(part) for part in parts}) > 1:
        return ops.concat([a @ piece for piece in pieces], axis=-1)
    if not parts[0].is_quantised:
        return _multiply(a, ops.concat([part.codes for part in parts]))
    return _multiply(a, b.mT) if 0 < parts[0].block(1) < LEAST_BLOCK else _by_codes(a, parts)


def _multiply(x: Tensor, right: Tensor, *parameters: Tensor, **coding: Any) -> Tensor:
    """`right` has a row for each column of the result."""
    rows, columns = product(x.shape[:-1]), right.shape[0]
    type = TensorType(x.dtype if is_float(x.dtype) else INT32, (rows, columns))
    left = x.reshape([rows, x.shape[-1]])
    result = emit(tiled_product, left, right, *parameters, type=type, **coding)
    return result.reshape([*x.shape[:-1], columns])


def _coding(part: Compressed) -> object:
    return (part.bits <= 4, part.block(1)) if part.is_quantised else part.codes.dtype


def _by_codes(x: Tensor, parts: Sequence[Compressed]) -> Tensor:
    """The codes are made unsigned, and the zero points move with them."""
    block, bits = parts[0].block(1) or fixed(x.shape[-1]), 4 if parts[0].bits <= 4 else 8
    lows = [int(limits(part.codes.dtype)[0]) for part in parts]
    codes = ops.concat([(p.codes.cast(INT16) - low).cast(UINT8) for p, low in zip(parts, lows)])
    if bits == 4:
        codes = ops.pad_to_multiple(codes, 1, 2)
        codes = codes[:, ::2] | (codes[:, 1::2] << 4)
    scales = ops.concat([one_of_each(part.scale, [1, block]) for part in parts])
    zeros = ops.concat([one_of_each(p.zero, [1, block]) - low for p, low in zip(parts, lows)])
    if len(distinct := np.unique(zeros.value())) == 1:
        return _multiply(x, codes, scales, zero=float(distinct[0]), bits=bits, block=block)
    return _multiply(x, codes, scales, zeros, bits=bits, block=block)


def _of_bytes(a: Tensor, b: Tensor) -> Tensor | None:
    """The tensor cores multiply signed bytes, and the zero points come out of the sums after."""
    left, right = centred_codes(a.node), centred_codes(b.node)
    if left is None or right is None:
        return None
    (x, x_zero), (w, w_zero) = _signed(*left), _signed(*right)
    if product(x_zero.shape[-1:]) != 1 or product(w_zero.shape[-2:-1]) != 1:
        return None
    sums = _multiply(x, w.mT) - x_zero * ops.sum(w.cast(INT32) - w_zero, 0, keepdims=True)
    if not w_zero.is_constant or w_zero.value().any():
        sums -= w_zero * ops.sum(x.cast(INT32), -1, keepdims=True)
    return sums.reshape([*a.shape[:-1], b.shape[-1]])


def _signed(codes: Tensor, zero: Tensor) -> tuple[Tensor, Tensor]:
    return (codes, zero) if codes.dtype == INT8 else (ops.bitcast(codes ^ 128, INT8), zero - 128)


@kernel
def tiled_product(block: Block[Target], node: Node) -> View:
    """`products` later gives those of many rows to the library."""
    views = (strided(block, source) for source in node.inputs)
    fields = {name: value for name, value in node.params.items() if name != "type"}
    fields |= zip(["left", "right", "scales", "zeros"], views)
    arguments = Product(dtype=multiplied_type(node.inputs[0].dtype), **fields)
    out = block.new(storage_type(node.dtype), node.shape)
    flops = 2 * node.inputs[0].shape[1] * product(node.shape)
    block.add(Call("product", arguments, flops, plain_epilogue(out)))
    return out


@kernel
def stacked_product(block: Block[Target], node: Node) -> View:
    left, right = (strided(block, source) for source in node.inputs)
    out = block.new(storage_type(node.dtype), node.shape)
    arguments = Gemm(dtype=multiplied_type(node.dtype), left=left, right=right, out=out)
    block.add(Call("gemm", arguments, 2 * node.inputs[0].shape[2] * product(node.shape)))
    return out
