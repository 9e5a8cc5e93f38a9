"""Dimensions as text."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache

from onnxsmith.shapes.dims import Atom, Dim, sole_atom


def format_dim(
    dim: Dim, name: Callable[[str], str] = str, spell: Callable[[Atom], str] | None = None
) -> str:
    """A Python expression for `dim`, with each symbol spelt by `name`.

    With `spell`, which gives a variable for each atom, the rest is valid in C too.
    """
    if isinstance(dim, int):
        return str(dim)
    text = ""
    for monomial, factor in sorted(dim.terms.items(), key=lambda term: term[1] < 0):
        parts = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
        alone = not parts and len(monomial) == 1 and (bool(text) or factor > 0)
        for atom in monomial:
            part = spell(atom) if spell else _format_atom(atom, name)
            parts.append(f"({part})" if atom.kind == "floordiv" and not (alone or spell) else part)
        term = "*".join(parts)
        text += (" - " if factor < 0 else " + ") + term if text else "-" * (factor < 0) + term
    return text


def format_shape(shape: Iterable[Dim]) -> str:
    return f"[{', '.join(map(_format_plainly, shape))}]"


#: Messages are written before it is known whether they are needed.
_format_plainly = lru_cache(maxsize=1 << 12, typed=True)(format_dim)


def _format_atom(atom: Atom, name: Callable[[str], str]) -> str:
    if atom.kind == "symbol":
        return name(atom.name)
    args = [format_dim(arg, name) for arg in atom.args]
    listed = ", ".join(args)
    if atom.kind == "broadcast":
        return f"max({listed})*min({listed}, 1)"
    if atom.kind != "floordiv":
        return f"{atom.kind}({listed})"
    return "//".join(text if _is_tight(arg) else f"({text})" for arg, text in zip(atom.args, args))


def _is_tight(dim: Dim) -> bool:
    if isinstance(dim, int):
        return dim >= 0
    atom = sole_atom(dim)
    return atom is not None and atom.kind in ("symbol", "min", "max")
