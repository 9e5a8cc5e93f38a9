"""The elementwise primitives, as rows of one table. Operands have the same shape and type."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxsmith.core.dtypes import (
    BOOL,
    FLOAT32,
    HALVES,
    Array,
    DType,
    convert,
    dtype_name,
    is_float,
    is_integer,
)
from onnxsmith.core.graph import Primitive, TensorType
from onnxsmith.errors import ShapeError


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)  # type: ignore[no-any-return]


def _divide(a: Array, b: Array) -> Any:
    """Integers round toward zero, and give 0 when divided by 0."""
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Any:
    """An integer to a negative power is the true result rounded toward zero."""
    if is_float(a.dtype):
        if np.any(is_root := b == 0.5):  # NumPy may take `sqrt`, which differs at -0.0 and -inf.
            a = np.where(is_root & ((a == 0) | np.isinf(a)), np.abs(a), a)
        return np.power(a, b)
    return np.where(b < 0, np.where(np.abs(a) == 1, a ** (b & 1), 0), a ** np.maximum(b, 0))


def _is_number(dtype: DType) -> bool:
    return is_float(dtype) or is_integer(dtype)


def _is_ordered(dtype: DType) -> bool:
    return dtype == BOOL or _is_number(dtype)


def _is_bits(dtype: DType) -> bool:
    return dtype == BOOL or is_integer(dtype)


#: Name -> the types that it takes, and its NumPy rule.
_ROWS: dict[str, tuple[Callable[[DType], bool], Callable[..., Any]]] = {
    "neg": (_is_number, np.negative),
    "abs": (_is_number, np.abs),
    "sign": (_is_number, np.sign),
    "floor": (is_float, np.floor),
    "ceil": (is_float, np.ceil),
    "round": (is_float, np.rint),  # Halves go to the even neighbour.
    "sqrt": (is_float, np.sqrt),
    "exp": (is_float, np.exp),
    "expm1": (is_float, np.expm1),
    "log": (is_float, np.log),
    "log1p": (is_float, np.log1p),
    "sin": (is_float, np.sin),
    "cos": (is_float, np.cos),
    "tan": (is_float, np.tan),
    "asin": (is_float, np.arcsin),
    "acos": (is_float, np.arccos),
    "atan": (is_float, np.arctan),
    "sinh": (is_float, np.sinh),
    "cosh": (is_float, np.cosh),
    "tanh": (is_float, np.tanh),
    "asinh": (is_float, np.arcsinh),
    "acosh": (is_float, np.arccosh),
    "atanh": (is_float, np.arctanh),
    "erf": (is_float, _erf),
    "sigmoid": (is_float, _sigmoid),
    "isnan": (is_float, np.isnan),
    "add": (_is_number, np.add),
    "sub": (_is_number, np.subtract),
    "mul": (_is_number, np.multiply),
    "div": (_is_number, _divide),
    "mod": (_is_number, np.mod),  # Takes the divisor's sign.
    "rem": (_is_number, np.fmod),  # Takes the dividend's sign.
    "pow": (_is_number, _power),
    "min": (_is_ordered, np.minimum),  # NaN wins.
    "max": (_is_ordered, np.maximum),
    "not": (_is_bits, np.invert),
    "and": (_is_bits, np.bitwise_and),
    "or": (_is_bits, np.bitwise_or),
    "xor": (_is_bits, np.bitwise_xor),
    "shl": (is_integer, np.left_shift),  # A count outside the width shifts every bit out.
    "shr": (is_integer, np.right_shift),
    "eq": (lambda dtype: True, np.equal),
    "lt": (_is_ordered, np.less),
    "le": (_is_ordered, np.less_equal),
}
_PREDICATES = frozenset(["isnan", "eq", "lt", "le"])


def _common(name: str, first: TensorType, *others: TensorType) -> TensorType:
    if others.count(first) < len(others):
        listed = " and ".join(map(str, (first, *others)))
        raise ShapeError(f"the operands of {name} must have one type, not {listed}")
    return first


def _row(name: str, accepts: Callable[[DType], bool], compute: Callable[..., Any]) -> Primitive:
    def infer(*operands: TensorType) -> TensorType:
        common = _common(name, *operands)
        if not accepts(common.dtype):
            raise ShapeError(f"{name} is not defined for {dtype_name(common.dtype)}")
        return TensorType(BOOL, common.shape) if name in _PREDICATES else common

    return Primitive(name, infer, compute, elementwise=True)


def _infer_where(condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
    if condition != TensorType(BOOL, a.shape):
        raise ShapeError(f"the condition of where must be boolean, not {condition}")
    return _common("where", a, b)


def _cast(x: Array, *, dtype: DType, carries: bool) -> Array:
    return convert(x, FLOAT32 if carries and dtype in HALVES else dtype)


def _infer_cast(x: TensorType, *, dtype: DType, carries: bool = False) -> TensorType:
    if not (_is_ordered(x.dtype) and _is_ordered(dtype)):
        raise ShapeError(f"cannot cast {dtype_name(x.dtype)} to {dtype_name(dtype)}")
    return TensorType(dtype, x.shape)


def _infer_bitcast(x: TensorType, *, dtype: DType) -> TensorType:
    if x.dtype.itemsize != dtype.itemsize:
        raise ShapeError(f"{dtype_name(x.dtype)} and {dtype_name(dtype)} differ in width")
    return _infer_cast(x, dtype=dtype)


ELEMENTWISE = {
    primitive.name: primitive
    for primitive in (
        *(_row(name, *row) for name, row in _ROWS.items()),
        Primitive("where", _infer_where, np.where, elementwise=True),
        # Does not saturate: integers wrap, and floats overflow to infinity or NaN.
        # If it `carries`, a half on either side stays in float32, unrounded.
        Primitive("cast", _infer_cast, _cast, elementwise=True),
        Primitive("bitcast", _infer_bitcast, lambda x, dtype: x.view(dtype), elementwise=True),
    )
}
