"""Bounds on a dimension, and the minimum and maximum that they simplify."""

from __future__ import annotations

from functools import lru_cache
from typing import Literal

from onnxsmith.shapes.dims import Atom, Dim, Expr, Monomial, sole_atom, sort_key

#: How many atoms one proof may open. Each can double the work.
_DEPTH = 4


def bounds(dim: Dim) -> tuple[int, int]:
    """The least and the greatest value that `dim` can take; not always tight."""
    return (lower_bound(dim), -lower_bound(-dim)) if isinstance(dim, Expr) else (dim, dim)


def lower_bound(dim: Dim, depth: int = _DEPTH) -> int:
    return _lower_bound(dim, depth) if isinstance(dim, Expr) else dim


@lru_cache(maxsize=1 << 14)
def _lower_bound(dim: Expr, depth: int) -> int:
    best = sum(
        min(factor * end for end in _interval(monomial)) for monomial, factor in dim.terms.items()
    )
    if not depth:
        return best
    # Intervals forget that terms move together, as in n - min(n, 512). Opening an atom that
    # shares a symbol with the rest lets them cancel.
    for monomial, factor in reversed(dim.terms.items()):
        if len(monomial) == 1 and monomial[0].args:
            rest = dim - Expr({monomial: factor})
            if isinstance(rest, Expr) and rest.symbols & monomial[0].symbols:
                opened = _open(monomial[0], factor, rest, depth - 1)
                if opened is not None:
                    return max(best, opened)
    return best


def _open(atom: Atom, factor: int, rest: Dim, depth: int) -> int | None:
    """A lower bound of `factor*atom + rest` from the atom's arguments."""
    if atom.kind in ("min", "max"):
        cases = [lower_bound(factor * arg + rest, depth) for arg in atom.args]
        return max(cases) if (atom.kind == "max") == (factor > 0) else min(cases)
    if atom.kind == "broadcast":
        return min(lower_bound(factor * arg + rest, depth) for arg in (*atom.args, 0))
    numerator, divisor = atom.args
    if isinstance(divisor, Expr):
        return None
    slack = divisor - 1 if factor > 0 else 0
    return -(-lower_bound(factor * (numerator - slack) + divisor * rest, depth) // divisor)


def _interval(monomial: Monomial) -> tuple[int, int]:
    low = high = 1
    for atom in monomial:
        corners = [a * b for a in (low, high) for b in (atom.low, atom.high)]
        low, high = min(corners), max(corners)
    return low, high


def minimum(*dims: Dim) -> Dim:
    return _extreme("min", dims)


def maximum(*dims: Dim) -> Dim:
    return _extreme("max", dims)


def _extreme(kind: Literal["min", "max"], dims: tuple[Dim, ...]) -> Dim:
    pick, sign = (min, 1) if kind == "min" else (max, -1)
    if len(numbers := [dim for dim in dims if isinstance(dim, int)]) == len(dims):
        return pick(numbers)
    kept: list[Dim] = []
    for dim in flatten_atoms(kind, dims):
        if not any(lower_bound(sign * (dim - other)) >= 0 for other in kept):
            kept = [other for other in kept if lower_bound(sign * (other - dim)) < 0]
            kept.append(dim)
    if len(kept) == 1:
        return kept[0]
    lows, highs = zip(*map(bounds, kept))
    return Atom(kind, tuple(kept), pick(lows), pick(highs)).as_dim()


def flatten_atoms(kind: str, dims: tuple[Dim, ...]) -> list[Dim]:
    """The distinct operands of an associative operation, in canonical order."""
    operands: set[Dim] = set()
    for dim in dims:
        atom = sole_atom(dim)
        operands.update(atom.args if atom and atom.kind == kind else [dim])
    return sorted(operands, key=sort_key)
