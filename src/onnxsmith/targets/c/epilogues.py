"""Parts an epilogue into what a kernel does in its registers, and the rest. See `epilogue.h`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from onnxsmith.schedule import terms
from onnxsmith.schedule.steps import Call, Loop
from onnxsmith.schedule.terms import Term, View
from onnxsmith.shapes import Dim, product


@dataclass(frozen=True)
class InRegisters:
    bias: View | None = None
    residual: View | None = None
    low: float = -math.inf
    high: float = math.inf

    @property
    def clamps(self) -> bool:
        return (self.low, self.high) != (-math.inf, math.inf)


def split(call: Call) -> tuple[InRegisters, Loop | None]:
    """The rest rewrites the result in place or, if the kernel converts, reads its sums."""
    assert call.epilogue
    done, loop = InRegisters(), call.epilogue
    if call.arguments.converts:
        return done, loop
    total = call.result.load(loop.value.dtype)
    value = terms.rebuild(loop.value, lambda term: total if term.op == "sums" else term)
    while (step := _sole_reader(value, total)) and (
        more := _absorb(done, step, total, loop.shape[-1])
    ):
        done, value = more, _replaced(value, step, total)
    return done, None if value is total else replace(loop, value=value)


def leaky_slope(prologue: Term) -> float:
    """The only prologue that a kernel takes is `max(x, x * slope)`."""
    return float(prologue.args[1].args[1].detail)


def _sole_reader(root: Term, total: Term) -> Term | None:
    readers = [term for term in terms.walk(root) for arg in term.args if arg is total]
    return readers[0] if len(readers) == 1 else None


def _replaced(root: Term, old: Term, new: Term) -> Term:
    return terms.rebuild(root, lambda term: new if term is old else term)


def _absorb(done: InRegisters, step: Term, total: Term, columns: Dim) -> InRegisters | None:
    if step.op == "same":
        return done
    if step.op not in ("add", "max", "min"):
        return None
    (other,) = (arg for arg in step.args if arg is not total)
    if step.op != "add":
        if other.op != "literal" or not done.low <= other.detail <= done.high:
            return None
        bound = float(other.detail)
        return replace(done, low=bound) if step.op == "max" else replace(done, high=bound)
    view = other.view
    if view is None or view.buffer.dtype != "float32" or done.clamps:
        return None
    matrix = view.layout.reshape((product(view.layout.shape[:-1]), columns))
    if matrix is None or (columns != 1 and matrix.strides[1] != 1):
        return None
    if matrix.strides[0] == 0 and done.bias is None:
        return replace(done, bias=View(view.buffer, matrix))
    return replace(done, residual=View(view.buffer, matrix)) if done.residual is None else None
