"""Steps as text, for people and for tests that compare a pass's before and after."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass

from onnxsmith.core.dtypes import dtype_name
from onnxsmith.schedule import steps, terms
from onnxsmith.schedule.memory import MemoryPlan
from onnxsmith.schedule.terms import Buffer, Term, View
from onnxsmith.shapes import Layout, format_shape

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "eq": "==", "lt": "<", "le": "<="}
_PREFIXES = {"temporary": "t", "input": "in", "output": "out", "weight": "w"}


def format_steps(block: Sequence[steps.Step], memory: MemoryPlan | None = None) -> str:
    """A load is `buffer[strides]`, over the shape of its loop. `memory` adds their places."""
    return "\n".join(_Printer(memory).block(block))


class _Printer:
    def __init__(self, memory: MemoryPlan | None) -> None:
        self._memory = memory
        self._names: dict[Buffer, str] = {}
        self._counts: Counter[str] = Counter()

    def block(self, block: Sequence[steps.Step]) -> Iterator[str]:
        for step in block:
            yield from map(self._declaration, step.allocates)
            yield from self._step(step)

    def _nested(self, head: str, block: Sequence[steps.Step]) -> Iterator[str]:
        yield f"{head}:"
        yield from (f"  {line}" for line in self.block(block))

    def _step(self, step: steps.Step) -> Iterator[str]:
        match step:
            case steps.Loop():
                along = f" along {list(step.axes)}" if step.axes else ""
                yield f"{step.kind} {format_shape(step.shape)}{along}:"
                yield from self._assignments(step.stores, step.combine)
            case steps.Call():
                yield from self._call(step)
            case steps.Bundle():
                yield from self._nested("side by side", step.loops)
            case steps.Branch():
                yield from self._nested(f"if {step.condition}", step.then)
                yield from self._nested("else", step.otherwise)
            case steps.Repeat():
                limit = "" if step.trips is None else f" < {step.trips}"
                yield from self._nested(
                    f"for {step.counter}{limit} while {step.proceed}", step.body
                )
            case steps.Check():
                yield f"check {step.requirement.condition}"
            case _:
                yield f"{type(step).__name__.lower()} {self._fields(step)}".rstrip()

    def _call(self, call: steps.Call) -> Iterator[str]:
        yield f"{call.function}{':' if call.parts else f'({self._fields(call.arguments)})'}"
        for part in call.parts:
            yield from (f"  {line}" for line in self._call(part))
        if call.prologue:
            yield from self._assignments([(Term("operand", call.prologue.dtype), call.prologue)])
        if call.epilogue:
            yield from self._assignments(call.epilogue.stores)

    def _assignments(
        self, stores: Sequence[tuple[Term, Term]], combine: str | None = None
    ) -> Iterator[str]:
        """Reductions, and whatever is used twice, get a line of their own."""
        order = terms.walk(*(term for store in stores for term in reversed(store)))
        uses = Counter(arg for term in order for arg in term.args)
        uses.update(value for _, value in stores)
        texts: dict[Term, str] = {}
        names = (f"v{number}" for number in range(len(order)))
        for term in order:
            texts[term] = text = self._term(term, [texts[arg] for arg in term.args])
            if term.args and (
                uses[term] > 1 or (term.op == "reduce" and term is not stores[-1][1])
            ):
                texts[term] = next(names)
                yield f"  {texts[term]} = {_bare(text)}"
        for target, value in stores:
            yield f"  {texts[target]} {f'{combine}=' if combine else '='} {_bare(texts[value])}"

    def _term(self, term: Term, args: list[str]) -> str:
        if term.op == "literal":
            return f"{term.detail:g}" if isinstance(term.detail, float) else str(term.detail)
        if term.op in _INFIX:
            return f"({args[0]} {_INFIX[term.op]} {args[1]})"
        args = list(map(_bare, args))
        if term.layout is None:
            name = {"reduce": f"reduce_{term.detail}", "cast": dtype_name(term.dtype)}
            return name.get(term.op, term.op) + (f"({', '.join(args)})" if args else "")
        place = _address(term.layout)
        if term.op == "inside":
            return f"0 <= {place} < {term.detail}"
        if term.buffer is None:
            return f"position{place}"
        if term.op == "masked":
            return f"({self._name(term.buffer)}{place} if {' and '.join(args[1:])} else {args[0]})"
        indices = "".join(f"[{arg} * {stride}]" for arg, stride in zip(args, term.detail or ()))
        return f"{self._name(term.buffer)}{place}{indices}"

    def _fields(self, record: object) -> str:
        assert is_dataclass(record)
        values = {field.name: getattr(record, field.name) for field in fields(record)}
        shown = (name for name in values if name not in ("origins", "allocates"))
        return ", ".join(f"{n}={self._value(values[n])}" for n in shown if values[n] is not None)

    def _value(self, value: object) -> str:
        if isinstance(value, View):
            offset = value.layout.offset
            return self._name(value.buffer) + ("" if offset == 0 else f" + {offset}")
        if isinstance(value, Buffer):
            return self._name(value)
        if isinstance(value, dict):
            return f"({', '.join(f'{name}={self._value(x)}' for name, x in value.items())})"
        if isinstance(value, tuple | list):
            return f"[{', '.join(map(self._value, value))}]"
        return f"({self._fields(value)})" if is_dataclass(value) else str(value)

    def _name(self, buffer: Buffer) -> str:
        if buffer not in self._names:
            prefix = _PREFIXES.get(buffer.role, buffer.role)
            number = buffer.index if buffer.role == "input" else self._counts[prefix]
            self._counts[prefix] += 1
            self._names[buffer] = f"{prefix}{number}"
        return self._names[buffer]

    def _declaration(self, buffer: Buffer) -> str:
        line = f"{self._name(buffer)}: {dtype_name(buffer.dtype)}{format_shape(buffer.extents)}"
        if self._memory is None or buffer.role == "output":
            return line
        if buffer in self._memory.offsets:
            return f"{line} at {self._memory.offsets[buffer]}"
        return f"{line} in slot {self._memory.slots[buffer]}"


def _address(layout: Layout) -> str:
    return format_shape(layout.strides) + ("" if layout.offset == 0 else f"@{layout.offset}")


def _bare(text: str) -> str:
    """Only an operation that is wholly in parentheses starts with one."""
    return text[1:-1] if text.startswith("(") else text
