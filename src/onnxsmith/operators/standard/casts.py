"""Conversions between element types."""

from __future__ import annotations

from functools import partial

import ml_dtypes
import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    STRING,
    UINT8,
    Array,
    DType,
    convert,
    dtype_name,
    is_float,
    is_integer,
    is_narrow_float,
    limits,
    wide_float,
)
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import InputError, ShapeError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators.arguments import choice
from onnxsmith.operators.registry import operator

#: Only an exponent: the powers of two from 2**-127 to 2**127, and NaN.
FLOAT8E8M0: DType = np.dtype(ml_dtypes.float8_e8m0fnu)


@operator("Cast")
def cast(x: Tensor, *, to: int, saturate: int, round_mode: str) -> Tensor:
    return cast_to(x, dtype_from_onnx(to), bool(saturate), round_mode)


@operator("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int, round_mode: str) -> Tensor:
    return cast_to(x, like.dtype, bool(saturate), round_mode)


def cast_to(x: Tensor, dtype: DType, saturate: bool = True, round_mode: str = "up") -> Tensor:
    if dtype == x.dtype:
        return x
    if dtype == STRING:
        return ops.host(_format_numbers, [x], [(STRING, x.shape)])[0]
    if x.dtype == STRING:
        parsed = dtype if is_integer(dtype) else FLOAT64
        (x,) = ops.host(partial(_parse_numbers, dtype=parsed), [x], [(parsed, x.shape)])
    if dtype == FLOAT8E8M0:
        return _to_exponent(x, saturate, round_mode)
    # Types of fewer than 8 bits have neither infinity nor NaN to overflow to.
    if is_float(dtype) and dtype.itemsize == 1 and (saturate or bit_width(dtype) < 8):
        x = ops.clamp(x.cast(wide_float(x.dtype), rounds=True), *limits(dtype))
    if is_float(x.dtype) and is_integer(dtype) and bit_width(dtype) < 8:
        # Out of range the result is undefined, but the standard's own examples have 0.
        x, (least, greatest) = x.cast(FLOAT32, rounds=True), limits(dtype)
        x = ops.where((x > least - 1) & (x < greatest + 1), x, 0)
    return x.cast(dtype, rounds=True)


def _to_exponent(x: Tensor, saturate: bool, round_mode: str) -> Tensor:
    """Round on the bits of a float64, in which the whole range consists of normal numbers."""
    least, greatest = limits(FLOAT8E8M0)
    size = abs(x.cast(FLOAT64, rounds=True))
    carry = choice("round_mode", round_mode, {"up": 2**52 - 1, "nearest": 2**51, "down": 0})
    bits = ops.bitcast(ops.clamp(size, least, greatest), INT64)
    exponent = ((bits + carry) >> 52) - (1023 - 127)
    valid = ~ops.isnan(size) if saturate else (size >= least) & (size <= greatest)
    return ops.bitcast(ops.where(valid, exponent, 255).cast(UINT8), FLOAT8E8M0)


def _format_numbers(x: Array) -> list[Array]:
    if not is_float(x.dtype):
        texts = [str(int(number)) for number in x.flat]
    else:
        special = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}
        numbers = x.astype(FLOAT32) if is_narrow_float(x.dtype) else x
        shortest = (str(number).removesuffix(".0") for number in numbers.flat)
        texts = [special.get(text, text) for text in shortest]
    return [np.array(texts, STRING).reshape(x.shape)]


def _parse_numbers(x: Array, dtype: DType) -> list[Array]:
    def parse(text: str) -> float | int:
        try:
            if is_float(dtype):
                return float(text)
            return (int(text) if text.strip().lstrip("+-").isdigit() else int(float(text))) % 2**64
        except (ValueError, OverflowError):
            raise InputError(f"cannot read {text!r} as {dtype_name(dtype)}") from None

    numbers = np.array([parse(text) for text in x.flat], FLOAT64 if is_float(dtype) else np.uint64)
    return [convert(numbers.reshape(x.shape), dtype)]


@operator("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_from_onnx(to)
    if bit_width(dtype) != bit_width(x.dtype):
        raise ShapeError(f"{dtype_name(x.dtype)} and {dtype_name(dtype)} differ in width")
    return x.cast(dtype) if is_integer(x.dtype) and is_integer(dtype) else ops.bitcast(x, dtype)


def bit_width(dtype: DType) -> int:
    if dtype == BOOL or dtype.itemsize > 1:
        return 8 * dtype.itemsize
    info = ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo
    return int(info(dtype).bits)
