"""Comparisons, selection, and operations on booleans and bits."""

from __future__ import annotations

import math

from onnxsmith.core import ops
from onnxsmith.core.dtypes import wide_float
from onnxsmith.core.tensor import Tensor
from onnxsmith.operators.arguments import expect_word
from onnxsmith.operators.registry import operator


@operator("Equal")
def equal(a: Tensor, b: Tensor) -> Tensor:
    return a == b


@operator("Less")
def less(a: Tensor, b: Tensor) -> Tensor:
    return a < b


@operator("LessOrEqual")
def less_or_equal(a: Tensor, b: Tensor) -> Tensor:
    return a <= b


@operator("Greater")
def greater(a: Tensor, b: Tensor) -> Tensor:
    return a > b


@operator("GreaterOrEqual")
def greater_or_equal(a: Tensor, b: Tensor) -> Tensor:
    return a >= b


@operator("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return ops.isnan(x)


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    # Some narrow types have no infinity to compare with.
    x = x.cast(wide_float(x.dtype))
    if detect_negative:
        return abs(x) == math.inf if detect_positive else x == -math.inf
    return x == math.inf if detect_positive else ops.full(x.shape, False)


@operator("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return ops.where(condition, a, b)


@operator("Not", "BitwiseNot")
def invert(x: Tensor) -> Tensor:
    return ~x


@operator("And", "BitwiseAnd")
def both(a: Tensor, b: Tensor) -> Tensor:
    return a & b


@operator("Or", "BitwiseOr")
def either(a: Tensor, b: Tensor) -> Tensor:
    return a | b


@operator("Xor", "BitwiseXor")
def differ(a: Tensor, b: Tensor) -> Tensor:
    return a ^ b


@operator("BitShift")
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    expect_word("direction", direction, "LEFT", "RIGHT")
    return x << count if direction == "LEFT" else x >> count
