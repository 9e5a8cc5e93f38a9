"""A step as a C function of its own, and terms as the statements in it.

Sizes are constants in the text, so layers of one size share a function.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from onnxsmith.schedule.terms import Buffer, Term
from onnxsmith.shapes import Dim, Expr, Layout
from onnxsmith.targets.c import scalars, text


class Size(NamedTuple):
    """One that depends on data."""

    value: Expr
    type: str


#: None stands for the context.
Parameter: TypeAlias = Buffer | Size | None


class Function:
    def __init__(self, written: Iterable[Buffer]) -> None:
        self.parameters: dict[Parameter, str] = {}
        self.body: list[str] = []
        #: The headers that it needs.
        self.headers: set[str] = set()
        self._written = set(written)
        self._values = itertools.count()

    def pointer(self, buffer: Buffer, name: str = "") -> str:
        return self.parameters.setdefault(buffer, name or f"p{len(self.parameters)}")

    def size(self, value: Dim, type: str = "int32_t") -> str:
        if isinstance(value, int):
            return str(value)
        return self.parameters.setdefault(Size(value, type), f"n{len(self.parameters)}")

    def context(self) -> str:
        return self.parameters.setdefault(None, "context")

    def new_name(self) -> str:
        return f"v{next(self._values)}"

    def linear(
        self, steps: Iterable[tuple[str, Dim]], offset: Dim = 0, type: str = "int32_t"
    ) -> str:
        """The offset plus each variable times its stride."""
        parts = [
            name if stride == 1 else f"{name} * {self.size(stride, type)}"
            for name, stride in steps
            if stride != 0
        ]
        parts += [self.size(offset, type)] * (offset != 0)
        return " + ".join(parts).replace("+ -", "- ") or "0"

    def signature(self) -> str:
        return ", ".join(f"{self._type(key)}{name}" for key, name in self.parameters.items())

    def _type(self, parameter: Parameter) -> str:
        if not isinstance(parameter, Buffer):
            return f"{parameter.type} " if parameter else "smith_context *"
        element = scalars.memory_type(parameter.dtype)
        if parameter in self._written:
            return f"{element} *"
        # What lies in the arena may overlap the result.
        return f"const {element} *{'restrict ' * (parameter.role in ('input', 'weight'))}"


@dataclass(frozen=True)
class Axis:
    #: C for the position along it.
    index: str
    size: Dim
    strides: dict[Layout, Dim]


@dataclass
class Scope:
    """The statements at one depth of a loop nest."""

    lines: list[str] = field(default_factory=list)
    #: The variable that holds each expression.
    known: dict[tuple[str, str], str] = field(default_factory=dict)


class Value(NamedTuple):
    name: str
    #: How many of the axes it may change with.
    depth: int


class Formulas:
    """Puts each term in the outermost scope that it can be in: one more than there are axes."""

    def __init__(
        self,
        function: Function,
        axes: Sequence[Axis],
        scopes: Sequence[Scope],
        given: dict[Term, Value],
    ) -> None:
        self._function, self._axes, self._scopes, self._values = function, axes, scopes, dict(given)
        #: Nothing leaves a loop that may not run, as its operands may then have no elements.
        self._floor = max(
            (n for n, axis in enumerate(axes, 1) if isinstance(axis.size, Expr) or axis.size == 0),
            default=0,
        )

    def value(self, term: Term) -> Value:
        if term not in self._values:
            self._values[term] = self._compute(term)
        return self._values[term]

    def element(self, load: Term) -> str:
        """What a load reads, which can be assigned to."""
        assert load.buffer is not None and load.layout is not None
        indices = [(self.value(arg).name, n) for arg, n in zip(load.args, load.detail or ())]
        # An index into an axis of one element is checked, and then nothing reads it.
        self._scopes[-1].lines += [f"(void){name};" for name, stride in indices if stride == 0]
        place = self._function.linear([*self._steps(load), *indices], load.layout.offset)
        return f"{self._function.pointer(load.buffer)}[{place}]"

    def store(self, target: Term, value: str) -> str:
        assert target.buffer is not None
        return f"{self.element(target)} = {scalars.encode(value, target.buffer.dtype)};"

    def _steps(self, term: Term) -> list[tuple[str, Dim]]:
        return [(axis.index, axis.strides[term.layout]) for axis in self._axes if term.layout]

    def _compute(self, term: Term) -> Value:
        if term.op == "literal" and scalars.register_type(term.dtype) in ("float", "int32_t"):
            return Value(scalars.literal(term.detail, term.dtype), 0)
        args = list(map(self.value, term.args))
        moves = (n for n, (_, stride) in enumerate(self._steps(term), 1) if stride != 0)
        depth = max([self._floor, *moves, *(arg.depth for arg in args)])
        scope, type = self._scopes[depth], scalars.register_type(term.dtype)
        expression = self._expression(term, [arg.name for arg in args])
        if (type, expression) not in scope.known:
            scope.known[type, expression] = name = self._function.new_name()
            scope.lines.append(f"const {type} {name} = {expression};")
        return Value(scope.known[type, expression], depth)

    def _expression(self, term: Term, args: list[str]) -> str:
        function = self._function
        if term.op == "literal":
            return scalars.literal(term.detail, term.dtype)
        if term.buffer is not None:
            loaded = scalars.decode(self.element(term), term.buffer.dtype)
            tests = args[1:] if term.op == "masked" else []
            return f"{' && '.join(tests)} ? {loaded} : {args[0]}" if tests else loaded
        if term.layout is not None and term.op == "inside":
            place = function.linear(self._steps(term), term.layout.offset)
            return f"(uint32_t)({place}) < (uint32_t){function.size(term.detail)}"
        if term.layout is not None:
            wide = [(f"(int64_t){index}", stride) for index, stride in self._steps(term)]
            return function.linear(wide, term.layout.offset, "int64_t")
        if term.op == "index":
            size, place = term.detail
            message = text.string(f"{text.verbatim(place)}index # is out of range for a size of #")
            return f"smith_index({function.context()}, {args[0]}, {function.size(size)}, {message})"
        if term.op in ("add_scaled", "saturate"):
            function.headers.add("fixed_point.h")
            return f"smith_{term.op}({', '.join(args)})"
        if term.op == "widen":
            return args[0]
        if term.op == "flip":
            return f"({scalars.register_type(term.dtype)})({args[0]} ^ 128)"
        return args[0] if term.op == "opaque" else scalars.apply(term, args)


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{", *text.indented(lines), "}"]


def counted(index: str, count: int | str, lines: Iterable[str], step: int = 1) -> list[str]:
    advance = f"{index}++" if step == 1 else f"{index} += {step}"
    return block(f"for (int32_t {index} = 0; {index} < {count}; {advance})", lines)


def digits(number: str, sizes: Sequence[int]) -> Iterator[str]:
    """C for each coordinate of a row-major position."""
    for axis, size in enumerate(sizes):
        inner, outer = math.prod(sizes[axis + 1 :]), math.prod(sizes[:axis])
        digit = number + f" / {inner}" * (inner > 1) + f" % {size}" * (outer > 1)
        yield digit if size > 1 else "0"
