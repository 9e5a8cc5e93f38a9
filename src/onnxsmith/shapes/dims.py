"""A dimension is an `int` or a canonical polynomial over atoms.

Equal polynomials are `==` and hash alike. Unequal ones may still take the same value, so
`a != b` says nothing about sizes: ask `conditions.eq(a, b).holds` for a three-way answer.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Literal, TypeAlias

#: The largest size of one axis of an input. With it, `x[:2147483647]` is all of `x`.
MAX_SIZE = 2**31 - 1

Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = tuple[Dim, ...]
#: A product of atoms in canonical order, powers repeated. The empty one is the number 1.
Monomial: TypeAlias = tuple["Atom", ...]
AtomKind: TypeAlias = Literal["symbol", "floordiv", "min", "max", "broadcast"]


class Atom:
    """A factor that the polynomial does not look into, with bounds on its value."""

    __slots__ = ("args", "complexity", "high", "key", "kind", "low", "name", "symbols")

    def __init__(
        self, kind: AtomKind, args: tuple[Dim, ...], low: int, high: int, name: str = ""
    ) -> None:
        self.kind, self.args, self.low, self.high, self.name = kind, args, low, high, name
        self.symbols: frozenset[str] = symbols_of(args) if args else frozenset([name])
        self.complexity: int = 1 + sum(map(complexity, args))
        inner = ",".join(map(sort_key, args))
        self.key: str = f"~{kind}({inner})" if args else f"{name}<{low},{high}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def as_dim(self) -> Dim:
        return self.low if self.args and self.low == self.high else Expr({(self,): 1})

    def evaluate(self, sizes: Mapping[str, int]) -> int:
        if self.kind == "symbol":
            return sizes[self.name]
        values = [evaluate(arg, sizes) for arg in self.args]
        if self.kind == "floordiv":
            return values[0] // values[1] if values[1] else 0
        if self.kind == "broadcast":
            return max(values) * min(*values, 1)
        return min(values) if self.kind == "min" else max(values)


class Expr:
    """A polynomial that is not a constant. Arithmetic gives an `int` where symbols cancel."""

    __slots__ = ("complexity", "key", "symbols", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: _monomial_order(term[0])))
        atoms = [atom for monomial in terms for atom in monomial]
        self.symbols: frozenset[str] = frozenset().union(*(atom.symbols for atom in atoms))
        self.complexity: int = len(terms) + sum(atom.complexity for atom in atoms)
        self.key: str = "+".join(
            "*".join([*(atom.key for atom in monomial), str(factor)])
            for monomial, factor in self.terms.items()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __bool__(self) -> bool:
        raise TypeError(f"the truth of the symbolic size {self} is not known")

    def __repr__(self) -> str:
        from onnxsmith.shapes.printing import format_dim

        return format_dim(self)

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other) if isinstance(other, _DIMS) else NotImplemented

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other) if isinstance(other, _DIMS) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if isinstance(other, _DIMS) else NotImplemented

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        from onnxsmith.shapes.division import floor_div

        return floor_div(self, other) if isinstance(other, _DIMS) else NotImplemented

    def __rfloordiv__(self, other: int) -> Dim:
        from onnxsmith.shapes.division import floor_div

        return floor_div(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: int) -> Dim:
        return other - other // self * self


_DIMS = int, Expr


# The layers of a model repeat the same few sums and products.
@lru_cache(maxsize=1 << 12)
def _add(a: Expr, b: Dim) -> Dim:
    terms = dict(a.terms)
    for monomial, factor in terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + factor
    return from_terms(terms)


@lru_cache(maxsize=1 << 12)
def _multiply(a: Expr, b: Dim) -> Dim:
    if b == 1:
        return a
    terms: dict[Monomial, int] = {}
    for left, m in a.terms.items():
        for right, n in terms_of(b).items():
            monomial = tuple(sorted(left + right, key=lambda atom: atom.key))
            terms[monomial] = terms.get(monomial, 0) + m * n
    return from_terms(terms)


def _monomial_order(monomial: Monomial) -> tuple[int, list[str]]:
    """Graded lexicographic, highest first, which is the order that long division needs."""
    return -len(monomial), [atom.key for atom in monomial]


def terms_of(dim: Dim) -> Mapping[Monomial, int]:
    if isinstance(dim, Expr):
        return dim.terms
    return {(): dim} if dim else {}


def from_terms(terms: Mapping[Monomial, int]) -> Dim:
    kept = {monomial: factor for monomial, factor in terms.items() if factor}
    return Expr(kept) if any(kept) else kept.get((), 0)


def symbol(name: str, low: int = 0, high: int = MAX_SIZE) -> Expr:
    """A named size. One name must always come with the same bounds."""
    return Expr({(Atom("symbol", (), low, high, name),): 1})


def sole_atom(dim: Dim) -> Atom | None:
    """The atom that `dim` is, if it is nothing more."""
    if isinstance(dim, Expr) and len(dim.terms) == 1:
        ((monomial, factor),) = dim.terms.items()
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def symbol_name(dim: Dim) -> str | None:
    """The name of `dim`, if it is a bare symbol."""
    atom = sole_atom(dim)
    return atom.name if atom and atom.kind == "symbol" else None


def symbols_of(dims: Iterable[Dim]) -> frozenset[str]:
    return frozenset().union(*(dim.symbols for dim in dims if isinstance(dim, Expr)))


def complexity(dim: Dim) -> int:
    """Roughly the length of the printed expression, in operands."""
    return dim.complexity if isinstance(dim, Expr) else 0


def sort_key(dim: Dim) -> str:
    return dim.key if isinstance(dim, Expr) else f"~~{dim}"


def total(dims: Iterable[Dim]) -> Dim:
    """The sum, in time linear in the terms."""
    terms: Counter[Monomial] = Counter()
    for dim in dims:
        terms.update(terms_of(dim))
    return from_terms(terms)


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    """The value at these sizes. A division by zero gives 0, as in generated code."""
    if not isinstance(dim, Expr):
        return dim
    return sum(
        factor * math.prod(atom.evaluate(sizes) for atom in monomial)
        for monomial, factor in dim.terms.items()
    )


def typical(dim: Dim, each: int = 100) -> int:
    """A guess at a size, with `each` for every symbol, for choices that affect only speed."""
    return evaluate(dim, dict.fromkeys(symbols_of([dim]), each))
