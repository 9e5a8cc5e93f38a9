"""Replace symbols in a dimension."""

from __future__ import annotations

from collections.abc import Mapping

from onnxsmith.shapes.bounds import bounds, flatten_atoms, maximum, minimum
from onnxsmith.shapes.dims import Atom, Dim, product, total
from onnxsmith.shapes.division import floor_div


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    if isinstance(dim, int) or not any(name in values for name in dim.symbols):
        return dim
    return total(
        factor * product(_substitute_atom(atom, values) for atom in monomial)
        for monomial, factor in dim.terms.items()
    )


def _substitute_atom(atom: Atom, values: Mapping[str, Dim]) -> Dim:
    if atom.kind == "symbol":
        return values.get(atom.name, atom.as_dim())
    rebuild = {"min": minimum, "max": maximum, "broadcast": broadcast_atom}
    args = [substitute(arg, values) for arg in atom.args]
    return floor_div(*args) if atom.kind == "floordiv" else rebuild[atom.kind](*args)


def broadcast_atom(*dims: Dim) -> Dim:
    """`max(dims)*min(*dims, 1)`, the common size of sizes that broadcast."""
    kept = [dim for dim in flatten_atoms("broadcast", dims) if dim != 1] or [1]
    if len(kept) == 1:
        return kept[0]
    if any(isinstance(dim, int) for dim in kept):
        return maximum(*kept) * minimum(*kept, 1)
    lows, highs = zip(*map(bounds, kept))
    return Atom("broadcast", tuple(kept), max(lows) if min(lows) > 0 else 0, max(highs)).as_dim()
