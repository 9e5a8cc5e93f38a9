"""Weights that are quantised in blocks, several to a byte."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites import dequantize
from onnxsmith.core.dtypes import FLOAT32, INT64, UINT8
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError, ShapeError, UnsupportedError
from onnxsmith.operators.arguments import choice, expect_rank
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.microsoft.fused import biased
from onnxsmith.operators.registry import operator

#: What the sixteen codes of bitsandbytes stand for: a float of 4 bits, or normal quantiles.
_FP4 = [sign * n / 12 for sign in (1, -1) for n in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]


def unpacked(packed: Tensor, bits: int) -> Tensor:
    """The codes in the bytes along the last axis, low bits first."""
    if bits == 8:
        return packed
    codes: Tensor = (packed[..., None] >> ops.constant(range(0, 8, bits), UINT8)) & (2**bits - 1)
    return codes.reshape([*packed.shape[:-1], packed.shape[-1] * (8 // bits)])


def _zero_points(zeros: Tensor | None, scales: Tensor, bits: int) -> Tensor:
    """One for each scale, as a float."""
    if zeros is None:
        return ops.full(scales.shape, 2 ** (bits - 1), scales.dtype)
    expect_rank(zeros, scales.rank, "the zero points")
    if zeros.dtype == UINT8:
        zeros = unpacked(zeros, bits)[..., : scales.shape[-1]]
    return ops.with_shape(zeros, scales.shape, "the zero points").cast(scales.dtype)


def check_bits(bits: int) -> None:
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"bits must be 2, 4 or 8, not {bits}")


def blocked_product(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int,
    rounds: bool,
) -> Tensor:
    """`x @ ((codes - zeros) * scales).mT`, where the last block may reach past the end of `x`.

    `packed` is uint8 [columns, blocks, bytes] and `scales` is [columns, blocks]. `zeros` is like
    `scales`, or packed as uint8 [columns, bytes]; without it they are `2**(bits - 1)`.
    """
    zeros = _zero_points(zeros, scales, bits)[..., None]
    weights = dequantize(
        unpacked(packed, bits), scales.cast(FLOAT32)[..., None], zeros, tolerant=rounds
    ).cast(scales.dtype)
    columns, blocks, block_size = weights.shape
    return x @ weights.reshape([columns, blocks * block_size]).narrow(1, 0, x.shape[-1]).mT


@operator("MatMulNBits", domain=DOMAIN)
def matmul_nbits(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    accuracy_level: int = 0,
    bits: int = 4,
    block_size: int,
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` permits inputs of 16 bits from 2 on, and of 8 at 4. None are of 8."""
    check_bits(bits)
    if weight_prepacked:
        raise UnsupportedError("weights that are prepacked for CUDA are not supported")
    if block_size < 1 or block_size * bits % 8:
        raise ModelError(f"a block of {block_size} weights does not fill whole bytes")
    x = ops.with_shape(x, [*x.shape[:-1], K], "input A")
    if packed.size == 0:
        return biased(ops.full([*x.shape[:-1], N], 0, x.dtype), bias)
    blocks = shapes.ceil_div(K, block_size)
    packed = ops.bitcast(packed, UINT8).reshape([N, blocks, block_size * bits // 8])
    scales = scales.reshape([N, blocks])
    zeros = None if zeros is None else zeros.reshape([N, -1])
    if groups is None:
        result = blocked_product(x, packed, scales, zeros, bits=bits, rounds=accuracy_level >= 2)
        return biased(result, bias)
    codes = unpacked(packed, bits).reshape([N, blocks * block_size])[:, :K].cast(scales.dtype)
    zero, scale = (
        ops.gather(table, groups[:K], axis=1)
        for table in (_zero_points(zeros, scales, bits), scales)
    )
    return biased(x @ ((codes - zero) * scale).mT, bias)


@operator("MatMulBnb4", domain=DOMAIN)
def matmul_bnb4(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    """The blocks run through the [N, K] weights whatever their rows, with the high bits first."""
    if not transB:
        raise UnsupportedError("transB=0, which only training uses, is not supported")
    values = choice("quant_type", quant_type, {0: _FP4, 1: _NF4})
    if block_size < 2 or block_size % 2:
        raise ModelError(f"a block of {block_size} weights does not fill whole bytes")
    blocks, used = shapes.ceil_div(N * K, block_size), shapes.ceil_div(N * K, 2)
    packed = ops.with_shape(packed.reshape([packed.size])[:used], [used], "input B")
    scales = ops.with_shape(scales.reshape([scales.size])[:blocks], [blocks], "absmax")
    packed = ops.pad(packed, [0], [blocks * block_size // 2 - used])
    pairs = ops.constant([[high, low] for high in values for low in values], FLOAT32)
    weights = ops.gather(pairs, packed).reshape([blocks, block_size])
    weights = weights * scales.cast(FLOAT32)[:, None]
    weights = weights.reshape([blocks * block_size]).narrow(0, 0, N * K).reshape([N, K])
    return x @ weights.mT.cast(x.dtype)


@operator("GatherBlockQuantized", domain=DOMAIN)
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Only the rows that are asked for are expanded. An index out of range gives zeros."""
    if scales.rank != data.rank:
        raise ShapeError(f"the scales {scales.node.type} do not suit {data.node.type}")
    axis, blocked = data.axis(gather_axis), data.axis(quantize_axis)
    if data.dtype == UINT8:
        check_bits(bits)
        if bits < 8 and axis == data.rank - 1:
            raise ModelError("cannot gather along the axis that is packed")
    size, indices = data.shape[axis], indices.cast(INT64)
    valid = (indices >= -size) & (indices < size)
    rows = ops.where(valid, ops.where(indices < 0, indices + size, indices), 0)
    codes = ops.gather(data, rows, axis=axis)
    if data.dtype == UINT8:
        codes, zeros = unpacked(codes, bits), _zero_points(zeros, scales, bits)

    def spread(table: Tensor) -> Tensor:
        """A scale or a zero point for each code."""
        if table.shape[axis] == 1:
            own = rows * 0
        else:
            own = rows / (block_size or size) if axis == blocked else rows
        table = ops.gather(table, own, axis=axis).cast(FLOAT32)
        if axis != blocked and block_size:
            along = blocked if blocked < axis else blocked + indices.rank - 1
            table = ops.gather(table, ops.iota(codes.shape[along]) / block_size, axis=along)
        return table.broadcast_to(codes.shape)

    values = codes.cast(FLOAT32) if zeros is None else codes.cast(FLOAT32) - spread(zeros)
    valid = valid.reshape([*valid.shape, *[1] * (data.rank - axis - 1)])
    return ops.where(valid, values * spread(scales), 0).cast(scales.dtype)
