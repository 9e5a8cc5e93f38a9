"""Elementwise arithmetic and mathematical functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce

from onnxsmith.core import ops
from onnxsmith.core.contents import is_small
from onnxsmith.core.dtypes import (
    FLOAT64,
    INT64,
    DType,
    convert,
    is_float,
    wide_float,
)
from onnxsmith.core.tensor import Tensor, elementwise
from onnxsmith.operators.registry import operator


def _define_unary(name: str) -> None:
    @operator(name)
    def unary(x: Tensor) -> Tensor:
        return elementwise(name.lower(), x)


for _name in (
    *("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Sqrt", "Exp", "Expm1", "Log", "Log1p"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh"),
    *("Asinh", "Acosh", "Atanh"),
):
    _define_unary(_name)


@operator("Erf")
def erf(x: Tensor) -> Tensor:
    """Integers were allowed until opset 13."""
    return ops.erf(x) if is_float(x.dtype) else ops.erf(x.cast(FLOAT64)).cast(x.dtype)


@operator("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@operator("Add")
def add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


@operator("Sub")
def sub(a: Tensor, b: Tensor) -> Tensor:
    return a - b


@operator("Mul")
def mul(a: Tensor, b: Tensor) -> Tensor:
    return a * b


@operator("Div")
def div(a: Tensor, b: Tensor) -> Tensor:
    return a / b


@operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    return elementwise("rem" if fmod else "mod", a, b)


@operator("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    common = _power_dtype(base, exponent)
    result = base.cast(common) ** exponent.cast(common)
    if is_float(base.dtype) and not is_float(exponent.dtype) and not _is_exact(exponent, common):
        # As a float, a long exponent is always even.
        is_negative = (base < 0) | (1 / base < 0)
        result = ops.where(is_negative & (exponent % 2 != 0), -abs(result), result)
    return result.cast(base.dtype)


def _is_exact(exponent: Tensor, dtype: DType) -> bool:
    if not exponent.is_constant or not is_small(exponent.node):
        return False
    return bool(convert(exponent.value(), dtype).tolist() == exponent.value().tolist())


def _power_dtype(base: Tensor, exponent: Tensor) -> DType:
    """The base's own type, unless that would change the exponent."""
    if exponent.dtype == base.dtype or _is_exact(exponent, base.dtype):
        return base.dtype
    if not is_float(base.dtype):
        return FLOAT64 if is_float(exponent.dtype) else INT64
    return wide_float(base.dtype, exponent.dtype)


def _combine(
    function: Callable[[Tensor, Tensor], Tensor], first: Tensor, others: Iterable[Tensor]
) -> Tensor:
    """Each operand with a size of its own lengthens the formula of the common size."""
    return reduce(lambda a, b: ops.limit_complexity(function(a, b)), others, first)


@operator("Sum")
def total(first: Tensor, *others: Tensor) -> Tensor:
    return _combine(add, first, others)


@operator("Mean")
def mean(first: Tensor, *others: Tensor) -> Tensor:
    return total(first, *others) / (1 + len(others))


@operator("Max")
def maximum(first: Tensor, *others: Tensor) -> Tensor:
    return _combine(ops.maximum, first, others)


@operator("Min")
def minimum(first: Tensor, *others: Tensor) -> Tensor:
    return _combine(ops.minimum, first, others)


@operator("Clip")
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return ops.clamp(x, *(None if bound is None else bound.reshape([]) for bound in (low, high)))
