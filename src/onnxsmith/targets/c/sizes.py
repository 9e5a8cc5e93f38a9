"""Symbolic sizes in C. Each symbol, and each part that formulas share, is a field of one struct."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce

from onnxsmith.schedule.capabilities import RESUMED, THREADS
from onnxsmith.shapes import Dim, Expr, bounds, format_dim
from onnxsmith.shapes.dims import Atom
from onnxsmith.targets.c import text

_INT64_MAX = 2**63 - 1


class Sizes:
    """Formulas must be asked for in running order, since a part is computed at its first use."""

    def __init__(self) -> None:
        self.fields: dict[str | Atom, str] = {}
        #: The parts that are computed by now, and the formulas that are known not to overflow.
        self._ready: set[Atom | Expr] = set()
        self._dependents: defaultdict[str, list[Atom | Expr]] = defaultdict(list)
        #: What became ready in each block that is open.
        self._scopes: list[list[Atom | Expr]] = [[]]
        self._pending: list[str] = []

    def variable(self, name: str) -> str:
        if name in THREADS.symbols:
            return "context->threads"
        if name in RESUMED.symbols:
            return "context->resumed"
        return self._field(name, text.identifier(name).lstrip("0123456789"))

    def formula(self, dim: Dim) -> str:
        """It holds after the statements of `preparation`, which refuse one that overflows."""
        if isinstance(dim, Expr) and dim not in self._ready:
            low, high = bounds(dim)
            if low < -_INT64_MAX - 1 or high > _INT64_MAX:
                self._pending.append(f"SMITH_TRY(smith_check_size(context, {self.estimate(dim)}));")
            self._mark(dim)
        return "INT64_MIN" if dim == -_INT64_MAX - 1 else format_dim(dim, spell=self._atom)

    def estimate(self, dim: Dim) -> str:
        """The value as a double."""
        if isinstance(dim, int):
            return f"{dim}.0"
        return " + ".join(
            "*".join([f"{factor}.0", *map(self._atom, monomial)])
            for monomial, factor in dim.terms.items()
        )

    def preparation(self) -> list[str]:
        """The statements that the formulas given since the last call depend on."""
        lines, self._pending = self._pending, []
        return lines

    def forget(self, symbols: Iterable[str]) -> None:
        """These symbols get new values."""
        for name in symbols:
            self._ready.difference_update(self._dependents.pop(name, ()))

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For statements that may not run."""
        self._scopes.append([])
        yield
        self._ready.difference_update(self._scopes.pop())

    def _field(self, key: str | Atom, stem: str) -> str:
        # The number keeps fields apart from each other, and from C's keywords and macros.
        return f"n->{self.fields.setdefault(key, f'{stem}_{len(self.fields)}')}"

    def _mark(self, part: Atom | Expr) -> None:
        self._ready.add(part)
        self._scopes[-1].append(part)
        for name in part.symbols:
            self._dependents[name].append(part)

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "symbol":
            return self.variable(atom.name)
        field = self._field(atom, atom.kind)
        if atom not in self._ready:
            args = list(map(self.formula, atom.args))
            if atom.kind == "broadcast":
                value = f"{_call('max', args)} * {_call('min', [*args, '1'])}"
            else:
                value = _call("div" if atom.kind == "floordiv" else atom.kind, args)
            self._pending.append(f"{field} = {value};")
            self._mark(atom)
        return field


def _call(function: str, operands: list[str]) -> str:
    return reduce(lambda a, b: f"size_{function}({a}, {b})", operands)
