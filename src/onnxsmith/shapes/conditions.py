"""Statements about sizes, which are provably true, provably false, or unknown."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from onnxsmith.shapes.bounds import bounds, maximum, minimum
from onnxsmith.shapes.dims import Dim, evaluate, sole_atom, symbols_of


@dataclass(frozen=True)
class Relation:
    left: Dim
    op: Literal["==", "!=", "<="]
    right: Dim

    @property
    def holds(self) -> bool | None:
        low, high = bounds(self.right - self.left)
        if self.op == "<=":
            return True if low >= 0 else False if high < 0 else None
        if low == high == 0:
            return self.op == "=="
        return self.op == "!=" if low > 0 or high < 0 else None

    def __str__(self) -> str:
        if self.op == "<=" and isinstance(self.left, int):
            return f"{self.right} >= {self.left}"
        return f"{self.left} {self.op} {self.right}"


@dataclass(frozen=True)
class Condition:
    """True where any one of its relations is. Join alternatives with `|`."""

    alternatives: tuple[Relation, ...]

    @property
    def holds(self) -> bool | None:
        """True or False where that can be proved for all sizes, otherwise None."""
        answers = [relation.holds for relation in self.alternatives]
        return True if True in answers else None if None in answers else False

    @property
    def symbols(self) -> frozenset[str]:
        return symbols_of(dim for r in self.alternatives for dim in (r.left, r.right))

    def evaluate(self, sizes: Mapping[str, int]) -> bool:
        return self.map(lambda dim: evaluate(dim, sizes)).holds is True

    def map(self, change: Callable[[Dim], Dim]) -> Condition:
        relations = (Relation(change(r.left), r.op, change(r.right)) for r in self.alternatives)
        return Condition(tuple(relations))

    def __or__(self, other: Condition) -> Condition:
        both = dict.fromkeys(self.alternatives + other.alternatives)
        return Condition(tuple(relation for relation in both if relation.holds is not False))

    def __bool__(self) -> bool:
        raise TypeError("a condition on sizes may be unknown: ask for `.holds`")

    def __str__(self) -> str:
        return " or ".join(map(str, self.alternatives)) or "False"


def eq(a: Dim, b: Dim) -> Condition:
    for whole, part in (a, b), (b, a):
        # n == min(n, 512) reads better, and proves more, as n <= 512.
        atom = sole_atom(whole)
        if atom and atom.kind == "min" and part in atom.args:
            return le(part, minimum(*(arg for arg in atom.args if arg != part)))
    return Condition((Relation(a, "==", b),))


def ne(a: Dim, b: Dim) -> Condition:
    return Condition((Relation(a, "!=", b),))


def le(a: Dim, b: Dim) -> Condition:
    return Condition((Relation(a, "<=", b),))


def ge(a: Dim, b: Dim) -> Condition:
    return le(b, a)


def lt(a: Dim, b: Dim) -> Condition:
    return le(a, b - 1) if isinstance(b, int) else le(a + 1, b)


def gt(a: Dim, b: Dim) -> Condition:
    return lt(b, a)


def indicator(condition: Condition) -> Dim:
    """1 at the sizes where the condition is true, 0 at the others."""
    return maximum(0, *map(_indicator, condition.alternatives)) if condition.alternatives else 0


def _indicator(relation: Relation) -> Dim:
    if relation.holds is not None:
        return int(relation.holds)
    gap = relation.right - relation.left
    if relation.op == "<=":
        return minimum(maximum(gap + 1, 0), 1)
    differs = minimum(maximum(gap, -gap), 1)
    return differs if relation.op == "!=" else 1 - differs


def choose(condition: Condition, if_true: Dim, if_false: Dim) -> Dim:
    if (holds := condition.holds) is not None:
        return if_true if holds else if_false
    return if_false + indicator(condition) * (if_true - if_false)
