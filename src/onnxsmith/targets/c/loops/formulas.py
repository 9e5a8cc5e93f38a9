"""Terms as C statements, and the arguments that those read."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from onnxsmith.schedule.terms import Buffer, Term
from onnxsmith.shapes import Dim
from onnxsmith.targets.c import scalars
from onnxsmith.targets.c.loops.axes import Nest


@dataclass(frozen=True)
class Address:
    buffer: Buffer
    offset: Dim


@dataclass(frozen=True)
class Context:
    """The caller's context, for reporting a bad index."""


#: What a loop's function is given: a string is the start of an error message.
Argument: TypeAlias = "Address | Dim | str | Context"


class Function:
    """What all sweeps of one loop share."""

    def __init__(self, nest: Nest, written: Term) -> None:
        assert written.buffer is not None and written.layout is not None
        self.nest = nest
        self.arguments: dict[Argument, str] = {}
        self.declarations: list[str] = []
        self.argument(Address(written.buffer, written.layout.offset), writable=True)

    def argument(self, value: Argument, writable: bool = False) -> str:
        if isinstance(value, int):
            return str(value)
        if value not in self.arguments:
            index = len(self.arguments)
            if isinstance(value, Address):
                name, element = f"p{index}", scalars.memory_type(value.buffer.dtype)
                line = f"const {element} *{name} = values[{index}].data;"
                if writable:
                    line = f"{element} *{name} = ({element} *)values[{index}].data;"
            elif isinstance(value, str | Context):
                name = f"e{index}"
                line = f"const void *{name} = values[{index}].data;"
            else:
                name = f"n{index}"
                line = f"const int64_t {name} = values[{index}].size;"
            self.arguments[value] = name
            self.declarations.append(line)
        return self.arguments[value]

    def row_indices(self) -> list[str]:
        lines, rest, rows = [], "row", self.nest.rows
        for axis in reversed(range(1, len(rows))):
            size = self.argument(rows[axis])
            lines.append(f"const int64_t i{axis} = {rest} % {size};")
            rest += f" / {size}"
        return [f"const int64_t i0 = {rest};", *reversed(lines)] if rows else []

    def strides(self, term: Term) -> dict[str, Dim]:
        """Of the variables that the term's own layout moves with."""
        every = self.nest.strides[term.layout] if term.layout else {}
        return {name: stride for name, stride in every.items() if stride != 0}

    def linear(self, strides: Mapping[str, Dim], offset: Dim = 0) -> str:
        parts = [name if n == 1 else f"{name} * {self.argument(n)}" for name, n in strides.items()]
        return " + ".join(parts + [self.argument(offset)] * (offset != 0)) or "0"

    def is_inside(self, test: Term) -> str:
        assert test.layout is not None
        place = self.linear(self.strides(test), test.layout.offset)
        return f"(uint64_t)({place}) < (uint64_t){self.argument(test.detail)}"

    def where_inside(self, test: Term, variable: str) -> tuple[str, str]:
        """The range of the variable in which an "inside" holds."""
        assert test.layout is not None
        others = self.strides(test)
        step, rest = others.pop(variable), self.linear(others, test.layout.offset)
        start, end = f"-({rest})", f"{self.argument(test.detail)} - ({rest})"
        if step == 1:
            return start, end
        return f"size_ceil(size_max({start}, 0), {step})", f"size_ceil({end}, {step})"


class Body:
    """The statements of one sweep: those before its innermost loop, and those in it."""

    def __init__(
        self, function: Function, settled: Mapping[Term, str], assumed: Collection[Term] = ()
    ) -> None:
        """`settled` has what earlier sweeps left. The tests in `assumed` are known to hold."""
        self.outside: list[str] = []
        self.inside: list[str] = []
        self._function, self._assumed = function, assumed
        self._names = dict(settled)
        self._varying = set(settled.values()) if function.nest.has_columns else set()
        self._known: dict[tuple[str, str], str] = {}

    def value(self, term: Term) -> str:
        if term not in self._names:
            self._names[term] = self._compute(term)
        return self._names[term]

    def element(self, term: Term) -> str:
        """What a load reads, which can be assigned to."""
        assert term.buffer is not None and term.layout is not None
        indices = zip(term.args, term.detail or ())
        address = self._function.linear(self._function.strides(term))
        for index, stride in indices:
            address += f" + {self.value(index)}" + f" * {self._function.argument(stride)}" * (
                stride != 1
            )
        start = self._function.argument(Address(term.buffer, term.layout.offset))
        return f"{start}[{address.removeprefix('0 + ')}]"

    def store(self, target: Term, value: str) -> str:
        assert target.buffer is not None
        return f"{self.element(target)} = {scalars.encode(value, target.buffer.dtype)};"

    def _compute(self, term: Term) -> str:
        operands = [arg for arg in term.args if arg not in self._assumed]
        if term.op == "masked" and len(operands) == 1:
            operands = []
        args = list(map(self.value, operands))
        text, type = self._expression(term, args), scalars.register_type(term.dtype)
        if term.op == "literal" and type == "float" and not text.endswith(")"):
            return text
        if (type, text) not in self._known:
            self._known[type, text] = name = f"v{len(self._known)}"
            moves = self._function.nest.innermost in self._function.strides(term)
            if moves or term.op == "sums" or not self._varying.isdisjoint(args):
                self._varying.add(name)
            lines = self.inside if name in self._varying else self.outside
            lines.append(f"const {type} {name} = {text};")
        return self._known[type, text]

    def _expression(self, term: Term, args: list[str]) -> str:
        function = self._function
        if term.op == "literal":
            return scalars.literal(term.detail, term.dtype)
        if term.op == "sums":
            return "sums[i - first]"
        if term.buffer is not None:
            loaded = scalars.decode(self.element(term), term.buffer.dtype)
            is_masked = term.op == "masked" and args
            return f"{' & '.join(args[1:])} ? {loaded} : {args[0]}" if is_masked else loaded
        if term.op == "inside":
            return function.is_inside(term)
        if term.layout is not None:
            return function.linear(function.strides(term), term.layout.offset)
        if term.op == "index":
            size, message = map(function.argument, term.detail)
            return f"smith_index({function.argument(Context())}, {args[0]}, {size}, {message})"
        return scalars.apply(term, args)
