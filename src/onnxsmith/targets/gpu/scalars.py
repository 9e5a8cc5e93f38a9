"""Triton for one element: types, literals and the elementwise primitives."""

from __future__ import annotations

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from onnxsmith.core.dtypes import (
    BOOL,
    FLOAT64,
    HALVES,
    INT64,
    UINT32,
    UINT64,
    DType,
    is_float,
    is_integer,
    is_narrow_float,
    is_signed,
    limits,
)
from onnxsmith.schedule.terms import Term

#: The function of `elements` for each way to combine.
COMBINERS = {"add": "add", "mul": "mul", "max": "maximum", "min": "minimum"}
#: Triton's own `exp` and `log` are approximate, and it has none of the others.
LIBDEVICE = frozenset(
    ["exp", "expm1", "log", "log1p", "erf", "pow", "round", "rem"]
    + [form.format(name) for name in ("sin", "cos", "tan") for form in ("{}", "{}h", "a{}", "a{}h")]
)
_TEMPLATES = {
    "same": "{0}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "eq": "{0} == {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "isnan": "{0} != {0}",
    "where": "tl.where({0}, {1}, {2})",
    "abs": "tl.abs({0})",
    "floor": "tl.floor({0})",
    "ceil": "tl.ceil({0})",
    "max": "elements.maximum({0}, {1})",
    "min": "elements.minimum({0}, {1})",
    "sign": "elements.sign({0})",
    "sigmoid": "elements.sigmoid({0})",
    "sort_key": "elements.sort_key({0})",
    "uniform": "tl.rand({0}, {1})",
    "normal": "tl.randn({0}, {1})",
}
_OF_FLOATS = {
    **{name: f"libdevice.{name}({{0}})" for name in LIBDEVICE},
    "neg": "{0} * -1",  # Some releases subtract from 0, which loses the sign of a zero.
    "round": "libdevice.rint({0})",
    "pow": "libdevice.pow({0}, {1})",
    "rem": "libdevice.fmod({0}, {1})",
    "mod": "elements.float_mod({0}, {1})",
    "div": "{0} / {1}",
    "sqrt": "tl.sqrt({0})",
}
_OF_SINGLES = {
    "div": "tl.div_rn({0}, {1})",
    "sqrt": "tl.sqrt_rn({0})",
    **{name: f"elements.{name}({{0}})" for name in ("sin", "cos", "tan")},
}
_OF_INTEGERS = {
    "neg": "0 - {0}",
    **{name: f"elements.integer_{name}({{0}}, {{1}})" for name in ("div", "mod", "rem", "pow")},
    **{name: f"elements.integer_{name}({{0}}, {{1}}, {{bits}})" for name in ("shl", "shr")},
}
_OF_BOOLEANS = {"max": "{0} | {1}", "min": "{0} & {1}"}
#: What a float of one byte has beside its numbers, by the end of its name.
_KINDS = {"e5m2": "ieee", "e4m3fn": "finite", "fnuz": "unsigned zero", "fnu": "power", "": "no nan"}


def register_type(dtype: DType) -> str:
    """The type that an element is computed in."""
    if is_float(dtype):
        return "tl.float64" if dtype == FLOAT64 else "tl.float32"
    if dtype == BOOL:
        return "tl.int1"
    return f"tl.{'' if is_signed(dtype) else 'u'}int{8 * dtype.itemsize}"


def memory_type(dtype: DType) -> str:
    """By the name that both PyTorch and Triton know. See `runtime.gpu.tensors.storage_type`."""
    return "uint8" if dtype.itemsize == 1 and dtype.name != "int8" else dtype.name


def _bits(dtype: DType) -> int:
    low, high = limits(dtype)
    return int(high - low).bit_length()


def _format(dtype: DType) -> str:
    """As `elements.encode` takes it."""
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    kind = next(kind for ending, kind in _KINDS.items() if dtype.name.endswith(ending))
    return f'{info.nexp}, {info.nmant}, {127 if kind == "power" else 1 - info.minexp}, "{kind}"'


def decode(stored: str, dtype: DType) -> str:
    if is_narrow_float(dtype):
        is_half = dtype in HALVES
        return (
            f"{stored}.to(tl.float32)"
            if is_half
            else f"elements.decode({stored}, {_format(dtype)})"
        )
    if is_integer(dtype) and _bits(dtype) < 8:
        spare = 8 - _bits(dtype)
        return f"(({stored} << {spare}).to({register_type(dtype)}) >> {spare})"
    return f"({stored} != 0)" if dtype == BOOL else stored


def encode(value: str, dtype: DType) -> str:
    if is_narrow_float(dtype) and dtype not in HALVES:
        return f"elements.encode({value}, {_format(dtype)})"
    if is_integer(dtype) and _bits(dtype) < 8:
        return f"({value}.to(tl.uint8) & {(1 << _bits(dtype)) - 1})"
    return f"{value}.to(tl.{memory_type(dtype)})" if dtype in (BOOL, *HALVES) else value


def constant(value: float, dtype: DType) -> str:
    """A Python number, which takes the type of what it meets."""
    if not is_float(dtype):
        return str(int(value))
    if not math.isfinite(value):
        return f'float("{value}")'
    return repr(float(value if dtype == FLOAT64 else np.float32(value)))


def literal(value: float, dtype: DType) -> str:
    type = register_type(dtype)
    if value == 0 and math.copysign(1, value) < 0:  # Some releases make every zero positive.
        return f"tl.full([], {1 << 31}, tl.uint32).to(tl.float32, bitcast=True).to({type})"
    return f"tl.full([], {constant(value, dtype)}, {type})"


def apply(term: Term, args: Sequence[str]) -> str:
    """The expression for an operation whose operands are in these variables."""
    source = term.args[-1].dtype
    if term.op == "cast":
        return _cast(args[0], source, term.dtype)
    if term.op == "bitcast":
        bits = f"{encode(args[0], source)}.to(tl.{memory_type(term.dtype)}, bitcast=True)"
        return decode(bits, term.dtype)
    if is_float(source):
        own = _OF_FLOATS if source == FLOAT64 else _OF_FLOATS | _OF_SINGLES
        return (own.get(term.op) or _TEMPLATES[term.op]).format(*args)
    own = _OF_BOOLEANS if source == BOOL else _OF_INTEGERS
    return (own.get(term.op) or _TEMPLATES[term.op]).format(*args, bits=_bits(source))


def _rounded(value: str, dtype: DType) -> str:
    return decode(encode(value, dtype), dtype)


def _cast(value: str, source: DType, dtype: DType) -> str:
    value = _rounded(value, source) if is_narrow_float(source) else value
    if dtype == BOOL:
        return f"{value} != 0"
    if is_float(source) and not is_float(dtype):
        wide = source == FLOAT64 or dtype in (UINT32, INT64)
        whole = "uint64" if dtype == UINT64 else "int64" if wide else "int32"
        value = f"elements.truncate({value}, tl.{whole})"
    elif register_type(source) == register_type(dtype):
        return _rounded(value, dtype)
    return _rounded(f"{value}.to({register_type(dtype)})", dtype)
