"""C for one element: types, literals and the elementwise primitives."""

from __future__ import annotations

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from onnxsmith.core.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT32,
    UINT64,
    DType,
    is_float,
    is_integer,
    is_narrow_float,
    is_signed,
)
from onnxsmith.schedule.terms import Term

#: Exponent bits, mantissa bits, bias and kind, as `narrow.h` takes them.
_FLOAT_FORMATS = {
    "float16": "5, 10, 15, SMITH_IEEE",
    "float8_e5m2": "5, 2, 15, SMITH_IEEE",
    "float8_e4m3fn": "4, 3, 7, SMITH_FINITE",
    "float8_e5m2fnuz": "5, 2, 16, SMITH_UNSIGNED_ZERO",
    "float8_e4m3fnuz": "4, 3, 8, SMITH_UNSIGNED_ZERO",
    "float6_e3m2fn": "3, 2, 3, SMITH_NO_NAN",
    "float6_e2m3fn": "2, 3, 1, SMITH_NO_NAN",
    "float4_e2m1fn": "2, 1, 1, SMITH_NO_NAN",
}
_INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "and": "&",
    "or": "|",
    "xor": "^",
    "eq": "==",
    "lt": "<",
    "le": "<=",
}
_LIBM = {"abs": "fabs", "round": "rint"}
#: These have vectorised float32 forms of our own.
_OWN = frozenset(["exp", "tanh", "erf", "sigmoid", "normal_cdf"])
ELEMENTARY = frozenset(["log", "log1p", "expm1", "pow"]).union(
    form.format(name) for name in ("sin", "cos") for form in ("{}", "{}h", "a{}", "a{}h")
) | {"tan", "atan", "atanh"}


def register_type(dtype: DType) -> str:
    """The type that an element is computed in."""
    if is_float(dtype):
        return "double" if dtype == FLOAT64 else "float"
    if dtype == BOOL:
        return "bool"
    return f"{'' if is_signed(dtype) else 'u'}int{8 * dtype.itemsize}_t"


def memory_type(dtype: DType) -> str:
    if dtype == BOOL or is_narrow_float(dtype) or _is_sub_byte(dtype):
        return f"uint{8 * dtype.itemsize}_t"
    return register_type(dtype)


def _bits(dtype: DType) -> int:
    return int(ml_dtypes.iinfo(dtype).bits)  # type: ignore[no-untyped-call]


def _is_sub_byte(dtype: DType) -> bool:
    return is_integer(dtype) and _bits(dtype) < 8


def decode(stored: str, dtype: DType) -> str:
    if is_narrow_float(dtype):
        layout = _FLOAT_FORMATS.get(dtype.name)
        return f"smith_decode({stored}, {layout})" if layout else f"smith_decode_{dtype}({stored})"
    if _is_sub_byte(dtype):
        mask, sign = (1 << _bits(dtype)) - 1, is_signed(dtype) << (_bits(dtype) - 1)
        return f"((({stored} & {mask}) ^ {sign}) - {sign})"
    return f"({stored} != 0)" if dtype == BOOL else stored


def encode(value: str, dtype: DType) -> str:
    if is_narrow_float(dtype):
        layout = _FLOAT_FORMATS.get(dtype.name)
        return f"smith_encode({value}, {layout})" if layout else f"smith_encode_{dtype}({value})"
    return f"({value} & {(1 << _bits(dtype)) - 1})" if _is_sub_byte(dtype) else value


def literal(value: float, dtype: DType) -> str:
    if not is_float(dtype):
        if value == -(2**63):
            return "INT64_MIN"
        text = f"{int(value)}{'u' * (value >= 2**63)}"
    elif math.isnan(value):
        text = '__builtin_nanf("")'
    elif math.isinf(value):
        text = f"{'-' * (value < 0)}__builtin_inff()"
    else:
        text = repr(float(value)) if dtype == FLOAT64 else f"{np.float32(value)!s}f"
    return f"({text})" if text.startswith("-") else text


def apply(term: Term, args: Sequence[str]) -> str:
    """The expression for an operation whose operands are in these variables."""
    op, source = term.op, term.args[-1].dtype
    if op == "same":
        return args[0]
    if op == "where" and register_type(term.dtype) == "float":
        return f"smith_select({', '.join(args)})"
    if op == "where":
        return f"{args[0]} ? {args[1]} : {args[2]}"
    if op == "cast":
        return _cast(args[0], term.args[0], term.dtype)
    if op == "bitcast":
        return _bitcast(args[0], source, term.dtype)
    if op == "sort_key":
        return f"smith_sort_key{8 * term.dtype.itemsize}({args[0]})"
    if op in ("uniform", "normal", "opaque", "clamp_to_int") or op.startswith("quantise"):
        return f"smith_{op}({', '.join(args)})"
    if op in ("max", "min"):
        return _extreme(op, term.args, args)
    if op in _INFIX:
        return f" {_INFIX[op]} ".join(args)
    if op == "neg":
        return f"-{args[0]}"
    return _float(op, source, *args) if is_float(source) else _integer(op, source, *args)


def combine(op: str, dtype: DType, a: str, b: str) -> str:
    operand = Term("load", dtype)
    return apply(Term(op, dtype, (operand, operand)), [a, b])


def _extreme(op: str, operands: Sequence[Term], args: Sequence[str]) -> str:
    (a, b), beats = args, ">" if op == "max" else "<"
    numbers = [term.op == "literal" and not math.isnan(term.detail) for term in operands]
    if numbers[1]:
        a, b = b, a
    # A comparison with NaN is false, which picks `b`.
    if any(numbers) or not is_float(operands[0].dtype):
        return f"{a} {beats} {b} ? {a} : {b}"
    if register_type(operands[0].dtype) == "float":
        return f"smith_{op}({a}, {b})"
    return f"(({a} {beats} {b}) | ({a} != {a})) ? {a} : {b}"


def _float(op: str, dtype: DType, a: str, b: str = "") -> str:
    suffix = "" if dtype == FLOAT64 else "f"
    if op in _OWN and suffix:
        return f"smith_{op}({a})"
    if op in ELEMENTARY and suffix:
        return f"SMITH_ELEMENTARY({op})({a}{b and f', {b}'})"
    rest = f"SMITH_ELEMENTARY(fmod)({a}, {b})" if suffix else f"__builtin_fmod({a}, {b})"
    if op == "mod":
        signed_zero = f"__builtin_copysign{suffix}(0, {b})"
        return f"{rest} == 0 ? {signed_zero} : ({rest} < 0) != ({b} < 0) ? {rest} + {b} : {rest}"
    written = {
        "div": f"{a} / {b}",
        "rem": rest,
        "isnan": f"{a} != {a}",
        "sign": f"{a} > 0 ? 1 : {a} < 0 ? -1 : {a}",
        "sigmoid": f"1 / (1 + __builtin_exp(-{a}))",
    }
    return written.get(op) or f"__builtin_{_LIBM.get(op, op)}{suffix}({a}{b and f', {b}'})"


def _integer(op: str, dtype: DType, a: str, b: str = "") -> str:
    if op == "not":
        return f"!{a}" if dtype == BOOL else f"~{a}"
    signed, bits = is_signed(dtype), _bits(dtype)
    fits = f"(uint64_t){b} < {bits}"
    if not signed:
        rest = f"{b} ? {a} % {b} : 0"
        return {
            "abs": a,
            "sign": f"{a} != 0",
            "div": f"{b} ? {a} / {b} : 0",
            "mod": rest,
            "rem": rest,
            "pow": f"smith_power({a}, {b})",
            "shl": f"{fits} ? (uint64_t){a} << ({b} & 63) : 0",
            "shr": f"{fits} ? (uint64_t){a} >> ({b} & 63) : 0",
        }[op]
    # Dividing the least integer by -1 traps, as dividing by 0 does.
    traps = f"{b} == 0 || {b} == -1"
    return {
        "abs": f"{a} < 0 ? -{a} : {a}",
        "sign": f"({a} > 0) - ({a} < 0)",
        "div": f"{traps} ? {a} * {b} : {a} / {b}",
        "mod": f"{traps} ? 0 : {a} - size_div({a}, {b}) * {b}",
        "rem": f"{traps} ? 0 : {a} % {b}",
        "pow": f"smith_signed_power({a}, {b})",
        "shl": f"{fits} ? (uint64_t){a} << ({b} & 63) : 0",
        "shr": f"{a} >> ({fits} ? {b} : {bits - 1})",
    }[op]


def _rounded(value: str, dtype: DType) -> str:
    return decode(encode(value, dtype), dtype) if dtype != BOOL else value


def _cast(value: str, operand: Term, dtype: DType) -> str:
    source = operand.dtype
    is_rounded = operand.view is not None and operand.view.buffer.dtype == source
    value = _rounded(value, source) if is_narrow_float(source) and not is_rounded else value
    if source == BOOL and dtype == FLOAT32:
        return f"smith_select({value}, 1, 0)"
    if dtype == BOOL:
        return f"{value} != 0"
    if is_float(source) and not is_float(dtype):
        wide = source == FLOAT64 or dtype in (UINT32, INT64)
        width = "_unsigned" if dtype == UINT64 else "64" if wide else "32"
        value = f"smith_truncate{width}({value})"
    return _rounded(f"({register_type(dtype)}){value}", dtype)


def _bitcast(value: str, source: DType, dtype: DType) -> str:
    suffix = "64" if source.itemsize == 8 else ""
    bits = f"smith_bits{suffix}({value})" if source in (FLOAT32, FLOAT64) else encode(value, source)
    if dtype in (FLOAT32, FLOAT64):
        return f"smith_from_bits{suffix}({bits})"
    return decode(f"({memory_type(dtype)}){bits}", dtype)
