"""Division of dimensions."""

from __future__ import annotations

import math

from onnxsmith.shapes.bounds import bounds, maximum, minimum
from onnxsmith.shapes.dims import Atom, Dim, Expr, from_terms, terms_of


def exact_div(numerator: Dim, divisor: Dim) -> Dim | None:
    """The polynomial that gives `numerator` when multiplied by `divisor`, if there is one."""
    if divisor == 0:
        return None
    leading, leading_factor = next(iter(terms_of(divisor).items()))
    quotient: Dim = 0
    while numerator != 0:
        monomial, factor = next(iter(terms_of(numerator).items()))
        atoms = list(monomial)
        for atom in leading:
            if atom not in atoms:
                return None
            atoms.remove(atom)
        if factor % leading_factor:
            return None
        term = from_terms({tuple(atoms): factor // leading_factor})
        quotient, numerator = quotient + term, numerator - term * divisor
    return quotient


def floor_div(numerator: Dim, divisor: Dim) -> Dim:
    """Python's `//`. The value is unspecified at sizes that make the divisor zero."""
    if isinstance(divisor, int):
        return _floor_div_by_number(numerator, divisor)
    if (exact := exact_div(numerator, divisor)) is not None:
        return exact
    # a*c // (b*c) is a // b.
    for atom in next(iter(divisor.terms)):
        top, bottom = exact_div(numerator, atom.as_dim()), exact_div(divisor, atom.as_dim())
        if top is not None and bottom is not None:
            return floor_div(top, bottom)
    low, high = bounds(numerator)
    reach = max(-low, high)
    least = 0 if low >= 0 and bounds(divisor)[0] >= 0 else -reach
    return Atom("floordiv", (numerator, divisor), least, reach).as_dim()


def _floor_div_by_number(numerator: Dim, divisor: int) -> Dim:
    if divisor == 0:
        return 0
    if isinstance(numerator, int):
        return numerator // divisor
    if divisor < 0:
        return _floor_div_by_number(-numerator, -divisor)
    whole = from_terms(
        {m: f // divisor for m, f in numerator.terms.items() if not m or f % divisor == 0}
    )
    rest = numerator - whole * divisor
    if isinstance(rest, int):
        return whole
    common = math.gcd(divisor, *(factor for monomial, factor in rest.terms.items() if monomial))
    if common > 1:
        reduced = from_terms({m: factor // common for m, factor in rest.terms.items()})
        return whole + _floor_div_by_number(reduced, divisor // common)
    for monomial, factor in rest.terms.items():
        # (a//b + c)//d is (a + b*c)//(b*d), which keeps a chain of strided layers flat.
        if factor == 1 and len(monomial) == 1 and monomial[0].kind == "floordiv":
            top, bottom = monomial[0].args
            if isinstance(bottom, int):
                others = rest - Expr({monomial: 1})
                return whole + _floor_div_by_number(top + bottom * others, bottom * divisor)
    low, high = bounds(rest)
    return whole + Atom("floordiv", (rest, divisor), low // divisor, high // divisor).as_dim()


def ceil_div(numerator: Dim, divisor: Dim) -> Dim:
    if bounds(divisor)[0] >= 0:
        exact = exact_div(numerator, divisor)
        return floor_div(numerator + divisor - 1, divisor) if exact is None else exact
    return -floor_div(-numerator, divisor)


def trunc_div(numerator: Dim, divisor: Dim) -> Dim:
    """Division that rounds toward zero, as in C and in ONNX's Div."""
    if (exact := exact_div(numerator, divisor)) is not None:
        return exact
    if bounds(divisor)[0] >= 0:
        above, below = maximum(numerator, 0), maximum(-numerator, 0)
        return floor_div(above, divisor) - floor_div(below, divisor)
    # Of the two roundings, the one nearer to zero.
    down, up = floor_div(numerator, divisor), ceil_div(numerator, divisor)
    return maximum(down, 0) + minimum(up, 0)
