"""Terms as Triton statements, and the parameters that those read.

A block has `row`, the numbers of its rows, and may have `column`. Each stands for several axes of
the loop, and each operand takes it apart only as far as its own layout needs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from onnxsmith.runtime.gpu.tiles import VECTOR
from onnxsmith.schedule.terms import Buffer, Term, View
from onnxsmith.shapes import Dim, Expr, Layout, exact_div, merge_axes, product
from onnxsmith.targets.gpu import scalars
from onnxsmith.targets.gpu.drift import Drift


@dataclass(frozen=True)
class Report:
    """Where a kernel says that an index was bad. `place` starts the message."""

    place: str


Argument: TypeAlias = "Buffer | Dim | Report | Drift"


class Names:
    """Those in one kernel. Kernels that differ only in their arguments are compiled once."""

    def __init__(self, drift: Drift) -> None:
        self.drift = drift
        self.arguments: dict[str, Argument] = {}
        self._names: dict[Argument, str] = {}
        self._count = 0

    def fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def parameter(self, value: Argument) -> str:
        """Numbers are not shared, since they may be equal by chance."""
        if isinstance(value, int) or value not in self._names:
            kind = "n" if isinstance(value, int | Expr) else "p"
            self._names[value] = f"{kind}{len(self.arguments)}"
            self.arguments[self._names[value]] = value
        return self._names[value]


class Value(NamedTuple):
    text: str
    #: Which of "row" and "column" it changes with.
    moves: frozenset[str] = frozenset()


class Formulas:
    def __init__(
        self, names: Names, shape: Sequence[Dim], rows: list[int], columns: list[int]
    ) -> None:
        self.names, self.argument = names, names.parameter
        self.axes = {"row": rows, "column": columns}
        self.rows, self.columns = (
            product(shape[axis] for axis in axes) for axes in (rows, columns)
        )
        #: The statements so far, and while a sweep is open, those that change with its column.
        self.lines: list[str] = []
        self.sweep: list[str] | None = None
        self.values: dict[Term, Value] = {}
        self._known: dict[str, Value] = {}

    def size(self, dim: Dim) -> str:
        """A number stands in the text, where it turns divisions into shifts."""
        return str(dim) if isinstance(dim, int) else self.passed(dim)

    def passed(self, dim: Dim) -> str:
        """As an argument, with a factor that lets Triton load vectors."""
        factor = math.gcd(VECTOR, *(dim.terms.values() if isinstance(dim, Expr) else [dim]))
        drift = self.names.drift
        if (place := drift.place(dim)) is not None:
            hint = f" // {factor} * {factor}" * (factor > 1)
            loaded = f"tl.load({self.argument(drift)} + {place}).to(INDEX){hint}"
            return self.assign(loaded, frozenset()).text
        if factor in (1, VECTOR):
            return self.argument(dim)
        rest = exact_div(dim, factor)
        assert rest is not None
        return f"(tl.cast({self.argument(rest)}, INDEX) * {factor})"

    def start(self, view: View, *steps: str) -> str:
        """A pointer to its first element, moved by these."""
        offset = view.layout.offset
        parts = " + ".join([*steps, *([] if offset == 0 else [self.passed(offset)])])
        return self.argument(view.buffer) + (parts and f" + ({parts})")

    def assign(self, text: str, moves: frozenset[str]) -> Value:
        if text not in self._known:
            self._known[text] = Value(name := self.names.fresh(), moves)
            self.add(f"{name} = {text}", moves)
        return self._known[text]

    def add(self, line: str, moves: frozenset[str]) -> None:
        (self.sweep if self.sweep is not None and "column" in moves else self.lines).append(line)

    def close_sweep(self) -> list[str]:
        """Its statements. What they computed is gone."""
        lines, self.sweep = self.sweep or [], None
        self.values = {k: v for k, v in self.values.items() if "column" not in v.moves}
        self._known = {k: v for k, v in self._known.items() if "column" not in v.moves}
        return lines

    def value(self, term: Term) -> Value:
        if term not in self.values:
            self.values[term] = self._compute(term, [self.value(arg) for arg in term.args])
        return self.values[term]

    def linear(self, layout: Layout, wide: bool = False) -> Value:
        """The address that the layout gives."""
        parts, moves = [], set()
        for variable, axes in self.axes.items():
            (merged,) = merge_axes([layout.transpose(axes)])
            for axis, stride in enumerate(merged.strides):
                if stride != 0:
                    moves.add(variable)
                    index = self._index(variable, merged.shape, axis) + ".to(tl.int64)" * wide
                    parts.append(index if stride == 1 else f"{index} * {self.size(stride)}")
        if layout.offset != 0:
            parts.append(self.passed(layout.offset))
        return Value(" + ".join(parts) or "0", frozenset(moves))

    def access(self, term: Term, over: frozenset[str] = frozenset()) -> tuple[Value, list[str]]:
        """The pointers of a load, at least over these variables, and the tests that mask it."""
        assert term.buffer is not None and term.layout is not None
        address, moves = self.linear(term.layout)
        parts = [address] * (address != "0")
        for arg, stride in zip(term.args, term.detail or ()):
            index = self.value(arg)
            parts.append(index.text if stride == 1 else f"{index.text} * {self.size(stride)}")
            moves |= index.moves
        parts += [f"0 * {variable}" for variable in sorted(over - moves)]
        offset = " + ".join(parts)
        offset = offset and (f" + {offset}" if offset.isidentifier() else f" + ({offset})")
        return Value(self.argument(term.buffer) + offset, moves | over), live(moves | over)

    def store(self, target: Term, value: Value, over: frozenset[str]) -> None:
        assert target.buffer is not None
        pointers, tests = self.access(target, over)
        stored = scalars.encode(value.text, target.buffer.dtype)
        self.add(f"tl.store({pointers.text}, {stored}, {' & '.join(tests)})", over)

    def _index(self, variable: str, shape: Sequence[Dim], axis: int) -> str:
        text = variable
        if (inner := product(shape[axis + 1 :])) != 1:
            text += f" // {self.size(inner)}"
        if axis:
            text += f" % {self.size(shape[axis])}"
        return text if text == variable else self.assign(text, frozenset([variable])).text

    def _compute(self, term: Term, args: list[Value]) -> Value:
        moves = frozenset[str]().union(*(arg.moves for arg in args))
        if term.op == "literal":
            return self.assign(scalars.literal(term.detail, term.dtype), moves)
        if term.buffer is not None:
            return self._load(term, args, moves)
        if term.layout is not None:
            place, moves = self.linear(term.layout, wide=term.op == "position")
            place = place if moves else f"tl.cast({place}, tl.int64)"
            if term.op == "inside":
                place = self.assign(place, moves).text
                return self.assign(f"({place} >= 0) & ({place} < {self.size(term.detail)})", moves)
            return self.assign(place, moves)
        if term.op == "index":
            size, report = self.passed(term.detail[0]), self.argument(Report(term.detail[1]))
            mask = " & ".join(live(moves)) or "True"
            return self.assign(f"elements.checked({args[0].text}, {size}, {mask}, {report})", moves)
        text = scalars.apply(term, [arg.text for arg in args])
        return args[0] if text == args[0].text else self.assign(text, moves)

    def _load(self, term: Term, args: list[Value], moves: frozenset[str]) -> Value:
        assert term.buffer is not None
        pointers, tests = self.access(term, moves)
        inside = [arg.text for arg in args[1:]] if term.op == "masked" else []
        mask = f", {' & '.join(tests + inside)}" if tests or inside else ""
        loaded = scalars.decode(f"tl.load({pointers.text}{mask})", term.buffer.dtype)
        if inside:
            loaded = f"tl.where({' & '.join(inside)}, {loaded}, {args[0].text})"
        return self.assign(loaded, pointers.moves)


def live(variables: frozenset[str]) -> list[str]:
    """The masks that hide a last block's spare lanes."""
    return [f"live_{variable}s" for variable in sorted(variables, reverse=True)]
