"""Cheaper formulas for conversions, which are most of a quantised model's epilogues."""

from __future__ import annotations

from onnxsmith.core.dtypes import FLOAT32, INT32, DType, is_integer, limits
from onnxsmith.targets.c.terms import Term


def cast(value: Term, dtype: DType) -> Term:
    """A value that was clamped to fit converts with no test, and with no detour through bytes."""
    if value.op == "cast" and value.args[0].op == "clamp_to_int":
        (inner,) = value.args
        return Term("cast", dtype, (inner if _holds(value.dtype, *inner.detail) else value,))
    upper = _bound(value, "min") if value.dtype == FLOAT32 else None
    lower = upper and _bound(upper[0], "max")
    if upper and lower and _holds(dtype, lower[1], upper[1]):
        bounds = lower[1], upper[1]
        opaque = (Term("opaque", FLOAT32, (Term("literal", FLOAT32, detail=x),)) for x in bounds)
        value = Term("clamp_to_int", INT32, (lower[0], *opaque), detail=bounds)
    return Term("cast", dtype, (value,))


def _bound(term: Term, op: str) -> tuple[Term, float] | None:
    if term.op == op and term.args[1].op == "literal":
        return term.args[0], term.args[1].detail
    return None


def _holds(dtype: DType, low: float, high: float) -> bool:
    if not is_integer(dtype) or dtype.itemsize > 2:
        return False
    least, greatest = limits(dtype)
    return least <= low <= high <= greatest
