"""The one broadcasting rule: sizes are equal, or one of them is 1 and gives way, even to 0."""

from __future__ import annotations

from collections.abc import Sequence

from onnxsmith.shapes.conditions import Condition, eq
from onnxsmith.shapes.dims import Dim, Expr, Shape, complexity, sole_atom, symbol
from onnxsmith.shapes.substitution import broadcast_atom, substitute


def broadcast_dims(a: Dim, b: Dim) -> tuple[Dim, Condition]:
    """The common size, and the condition under which there is one."""
    if a == b or b == 1 or _absorbs(a, b):
        return a, eq(0, 0)
    if a == 1 or _absorbs(b, a):
        return b, eq(0, 0)
    a, b = sorted((a, b), key=complexity)
    a_decides, b_decides = _is_one_only_with(a, b), _is_one_only_with(b, a)
    condition = eq(a, b)
    if not a_decides:
        condition |= eq(a, 1)
    if not b_decides:
        condition |= eq(b, 1)
    return a if a_decides else b if b_decides else broadcast_atom(a, b), condition


def broadcast_shapes(shapes: Sequence[Shape]) -> tuple[Shape, list[Condition]]:
    """The common shape, and the conditions for it that could not be proved."""
    shapes = [shape for shape in shapes if shape]
    if shapes and shapes.count(shapes[0]) == len(shapes):
        return tuple(shapes[0]), []
    rank = max(map(len, shapes), default=0)
    result: list[Dim] = [1] * rank
    conditions = []
    for shape in shapes:
        for axis, dim in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = dim
            elif dim != 1 and dim != result[axis]:
                result[axis], condition = broadcast_dims(result[axis], dim)
                if not condition.holds:
                    conditions.append(condition)
    return tuple(result), conditions


def _absorbs(whole: Dim, part: Dim) -> bool:
    atom = sole_atom(whole)
    return atom is not None and atom.kind == "broadcast" and broadcast_atom(whole, part) == whole


def _is_one_only_with(a: Dim, b: Dim) -> bool:
    """Whether `a == 1` implies `b == 1`, so that `a` never gives way."""
    if eq(a, 1).holds is False:
        return True
    if not (isinstance(a, Expr) and isinstance(b, Expr) and len(a.symbols | b.symbols) == 1):
        return False
    atom = sole_atom(a)
    while atom is None or atom.kind != "symbol":
        inner = a if atom is None else next(arg for arg in atom.args if isinstance(arg, Expr))
        atom = next(iter(inner.terms))[0]
    if atom.low < 0:
        return False
    cases = [{atom.name: size} for size in (0, 1, symbol(atom.name, 2, max(atom.high, 2)))]
    return all(
        eq(substitute(a, case), 1).holds is False or substitute(b, case) == 1 for case in cases
    )
