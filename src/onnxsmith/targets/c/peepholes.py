"""Cheaper formulas for conversions, which are most of a quantised model's epilogues."""

from __future__ import annotations

from onnxsmith.core.dtypes import FLOAT32, INT32, DType, is_integer, limits
from onnxsmith.schedule.steps import Call, Loop, Step, flatten
from onnxsmith.schedule.terms import Term, rebuild
from onnxsmith.targets.c.target import Target


def cheapen_casts(steps: list[Step], target: Target) -> None:
    def change(term: Term) -> Term:
        if term.op == "quantise":
            return _quantised(term)
        return _cast(term.args[0], term.dtype) if term.op == "cast" else term

    for step in flatten(steps):
        for loop in step.loops() if isinstance(step, Call) else [step]:
            if isinstance(loop, Loop):
                loop.value = rebuild(loop.value, change)


def _cast(value: Term, dtype: DType) -> Term:
    """A value that was clamped to fit converts with no test, and with no detour through bytes."""
    if value.op == "cast" and value.args[0].op in ("clamp_to_int", "quantise"):
        (inner,) = value.args
        if not _holds(value.dtype, *inner.detail):
            return Term("cast", dtype, (value,))
        if inner.op == "quantise" and dtype == FLOAT32:
            return Term("quantise_to_float", dtype, inner.args)
        return Term("cast", dtype, (inner,))
    upper = _bound(value, "min") if value.dtype == FLOAT32 else None
    lower = upper and _bound(upper[0], "max")
    if upper and lower and _holds(dtype, lower[1], upper[1]):
        (x, low), high = lower, upper[1]
        value = Term("clamp_to_int", INT32, (x, _opaque(low), _opaque(high)), detail=(low, high))
    return Term("cast", dtype, (value,))


def _quantised(term: Term) -> Term:
    steps, low, high, zero = term.args
    codes = low.detail + zero.detail, high.detail + zero.detail
    return Term(
        term.op, INT32, (steps, _opaque(low.detail), _opaque(high.detail), zero), detail=codes
    )


def _opaque(number: float) -> Term:
    return Term("opaque", FLOAT32, (Term("literal", FLOAT32, detail=number),))


def _bound(term: Term, op: str) -> tuple[Term, float] | None:
    if term.op == op and term.args[1].op == "literal":
        return term.args[0], term.args[1].detail
    return None


def _holds(dtype: DType, low: float, high: float) -> bool:
    if not is_integer(dtype) or dtype.itemsize > 2:
        return False
    least, greatest = limits(dtype)
    return least <= low <= high <= greatest
