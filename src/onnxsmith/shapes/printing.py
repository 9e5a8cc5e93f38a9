"""Dimensions as Python and as C."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache, reduce
from typing import Literal

from onnxsmith.shapes.dims import Atom, Dim, Monomial, sole_atom

Language = Literal["python", "c"]


def format_dim(dim: Dim, language: Language = "python", name: Callable[[str], str] = str) -> str:
    """An expression for `dim`, with each symbol spelt by `name`.

    The C form calls `size_min`, `size_max` and `size_div`, which its reader must define.
    """
    if isinstance(dim, int):
        return str(dim)
    text = ""
    for monomial, factor in sorted(dim.terms.items(), key=lambda term: term[1] < 0):
        term = _format_term(monomial, factor, not text, language, name)
        text += (" - " if factor < 0 else " + ") + term if text else "-" * (factor < 0) + term
    return text


def format_shape(shape: Iterable[Dim]) -> str:
    return f"[{', '.join(map(_format_plainly, shape))}]"


#: Messages are written before it is known whether they are needed.
_format_plainly = lru_cache(maxsize=1 << 12, typed=True)(format_dim)


def _format_term(
    monomial: Monomial, factor: int, first: bool, language: Language, name: Callable[[str], str]
) -> str:
    parts = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
    alone = not parts and len(monomial) == 1 and not (first and factor < 0)
    for atom in monomial:
        text = _format_atom(atom, language, name)
        infix = language == "python" and atom.kind == "floordiv"
        parts.append(f"({text})" if infix and not alone else text)
    return "*".join(parts)


def _format_atom(atom: Atom, language: Language, name: Callable[[str], str]) -> str:
    if atom.kind == "symbol":
        return name(atom.name)
    args = [format_dim(arg, language, name) for arg in atom.args]

    def call(function: str, operands: list[str]) -> str:
        if language == "c":
            return reduce(lambda a, b: f"size_{function}({a}, {b})", operands)
        return f"{function}({', '.join(operands)})"

    if atom.kind == "broadcast":
        return f"{call('max', args)}*{call('min', [*args, '1'])}"
    if atom.kind != "floordiv":
        return call(atom.kind, args)
    if language == "c":
        return call("div", args)
    return "//".join(text if _is_tight(arg) else f"({text})" for arg, text in zip(atom.args, args))


def _is_tight(dim: Dim) -> bool:
    if isinstance(dim, int):
        return dim >= 0
    atom = sole_atom(dim)
    return atom is not None and atom.kind in ("symbol", "min", "max")
