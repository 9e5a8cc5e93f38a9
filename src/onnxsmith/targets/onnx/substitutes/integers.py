"""Remainders, powers and bits."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    is_float,
    is_integer,
    is_signed,
    limits,
)
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, elementwise
from onnxsmith.targets.onnx.substitutes.registry import only_if, substitute


@substitute("rem")
def _remainder(node: Node, a: Tensor, b: Tensor) -> Tensor:
    only_if(is_integer(a.dtype))
    return a - a / b * b


@substitute("mod")
def _modulus(node: Node, a: Tensor, b: Tensor) -> Tensor:
    rest = elementwise("rem", a, b)
    moved = ops.where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest)
    return ops.where(rest == 0, 0 * ops.sign(b), moved) if is_float(a.dtype) else moved


@substitute("pow")
def _power(node: Node, a: Tensor, b: Tensor) -> Tensor:
    """By squaring. Past the type's width, only a base of 0, 1 or -1 does not overflow."""
    only_if(is_integer(a.dtype))
    if b.is_constant and (exponents := np.unique(b.value())).size == 1 and 0 < exponents[0] <= 8:
        return reduce(Tensor.__mul__, [a] * int(exponents[0]))
    count, bits = abs(b), (8 * a.dtype.itemsize - 1).bit_length()
    count = ops.where(count < 2**bits, count, 2**bits - 2 + (count - count / 2 * 2))
    result, square = ops.full(a.shape, 1, a.dtype), a
    for _ in range(bits):
        result = result * (1 + (count - count / 2 * 2) * (square - 1))
        count, square = count / 2, square * square
    return ops.where((b < 0) & (abs(a) > 1), 0, result)


@substitute("not")
def _complement(node: Node, x: Tensor) -> Tensor:
    only_if(x.dtype != BOOL)
    return (-1 if is_signed(x.dtype) else limits(x.dtype)[1]) - x


@substitute("and", "or", "xor")
def _bitwise(node: Node, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == BOOL:
        only_if(node.op != "and")
        return ~(~a & ~b) if node.op == "or" else (a & ~b) | (~a & b)
    width = min(8 * a.dtype.itemsize, 63)
    powers = ops.constant(2 ** np.arange(width), INT64)
    x, y = a.cast(INT64), b.cast(INT64)

    def taken_apart(number: Tensor) -> tuple[Tensor, Tensor]:
        sign = (number < 0).cast(INT64)
        shifted = (number - sign * -(2**63))[..., None] / powers
        return sign, shifted - shifted / 2 * 2

    (x_sign, x_bits), (y_sign, y_bits) = taken_apart(x), taken_apart(y)
    shared = x_bits * y_bits
    both = shared[..., :32] @ powers[:32] + x_sign * y_sign * -(2**63)
    if width > 32:  # In halves, since an engine may sum integers as float64.
        both = both + shared[..., 32:] @ powers[: width - 32] * 2**32
    return {"and": both, "or": x + y - both, "xor": x + y - 2 * both}[node.op].cast(a.dtype)


@substitute("shl", "shr")
def _shift(node: Node, a: Tensor, b: Tensor) -> Tensor:
    only_if(a.dtype != UINT64 or node.op == "shl")
    x, count = a.cast(INT64), b.cast(INT64)
    inside = (count >= 0) & (count < min(8 * a.dtype.itemsize, 64 - (node.op == "shr")))
    powers = ops.constant((np.uint64(1) << np.arange(64, dtype=UINT64)).astype(INT64))
    factor, kept = ops.gather(powers, count * inside.cast(INT64)), inside.cast(INT64)
    if node.op == "shl":
        return (x * factor * kept).cast(a.dtype)
    negative = (x < 0).cast(INT64)
    return ((x + negative) / factor * kept - negative).cast(a.dtype)


@substitute("bitcast")
def _float_from_bits(node: Node, x: Tensor) -> Tensor:
    only_if(is_integer(x.dtype) and node.dtype in (FLOAT16, FLOAT32))
    info, width = np.finfo(node.dtype), 8 * x.dtype.itemsize
    bits = x.cast(INT64) + (x.cast(INT64) < 0).cast(INT64) * 2**width
    head = bits / 2**info.nmant
    fraction = (bits - head * 2**info.nmant).cast(FLOAT64)
    # For each sign and exponent: the value without a fraction, and what the last bit is worth.
    exponents = np.arange(2**info.nexp)
    worth = 2.0 ** (np.maximum(exponents, 1) + info.minexp - 1 - info.nmant)
    base = np.where(exponents > 0, worth * 2**info.nmant, 0)
    base[-1] = np.inf
    start, unit = (ops.gather(ops.constant([*table, *-table]), head) for table in (base, worth))
    number = ops.where((abs(start) == math.inf) & (fraction > 0), math.nan, start + fraction * unit)
    return number.cast(node.dtype)
