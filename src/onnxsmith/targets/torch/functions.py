"""The text of a `forward`: which values get a line and a name of their own, and which names."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from onnxsmith.targets.torch.helpers import HELPERS
from onnxsmith.targets.torch.names import identifier
from onnxsmith.targets.torch.syntax import (
    Code,
    Kind,
    Level,
    Member,
    Slot,
    Statement,
    Variable,
    assign,
    call,
    flatten,
    raw,
    reads,
    render,
    slots_in,
    writes,
)
from onnxsmith.targets.torch.wrapping import INDENT, WIDTH, fits, wrap

RESERVED = frozenset(
    [*HELPERS, "F", "Model", "Path", "ValueError", "itertools", "load", "load_model", "max", "min"]
) | {"nn", "range", "self", "super", "torch", "I", "O", "l"}
#: The most operations on one line.
_MAX_OPERATIONS = 3


class Function:
    """`labelled` says whether the model's own names may be used: only a single instance can."""

    def __init__(
        self, parameters: Sequence[Variable], body: list[Statement], labelled: bool
    ) -> None:
        self.parameters, self.body, self.labelled = parameters, body, labelled
        self.names: dict[Variable, str] = {}
        while self._prune(body, set(reads(body))):
            pass
        self._inline(body, Counter(reads(body)), Counter(writes(body)))
        self._choose_names()
        while self._spill(body, 2):
            self._choose_names()

    def name(self, x: Variable | Member) -> str:
        return f"self.{x.name}" if isinstance(x, Member) else self.names.get(x, "x")

    def lines(self, comments: Mapping[Variable, str], docstring: Sequence[str] = ()) -> list[str]:
        signature = call("def forward", raw("self"), *self.parameters)
        body = list(self._block(self.body, 2, comments))
        return [*wrap(INDENT, signature, self.name, ":"), *docstring, *body]

    def _prune(self, block: list[Statement], read: set[Variable]) -> bool:
        """Drop assignments that nobody reads. Returns whether there were any."""
        kept = [s for s in block if s.keyword or not s.targets or not read.isdisjoint(s.targets)]
        changed, block[:] = len(kept) < len(block), kept
        return any([changed, *(self._prune(statement.body, read) for statement in block)])

    def _label(self, x: Variable) -> str:
        return identifier(x.label) if x.label and self.labelled else ""

    # Lines.

    def _inline(
        self, block: list[Statement], read: Counter[Variable], written: Counter[Variable]
    ) -> None:
        pending: dict[Variable, Statement] = {}
        sizes: dict[Statement, int] = {}
        gone = set()
        for statement in block:
            sizes[statement] = int(_is_operation(statement.value))
            for slot in list(slots_in(statement.value)):
                x = slot.operand
                if not isinstance(x, Variable) or (source := pending.get(x)) is None:
                    continue
                assert source.value is not None
                value, is_whole = source.value.operand, slot is statement.value
                is_named = bool(x.role) or len(self._label(x)) > 2
                is_bracketed = isinstance(value, Code) and value.level < slot.level == Level.ATOM
                if is_whole or not (
                    is_named or is_bracketed or sizes[statement] + sizes[source] > _MAX_OPERATIONS
                ):
                    if isinstance(value, Code):
                        value.variable = x
                    slot.operand = value
                    sizes[statement] += sizes[source]
                    gone.add(source)
            self._inline(statement.body, read, written)
            if len(statement.targets) == 1 and not statement.keyword:
                (target,) = statement.targets
                if read[target] == written[target] == 1 and target.kind is not Kind.SIZE:
                    pending[target] = statement
        block[:] = [statement for statement in block if statement not in gone]

    def _spill(self, block: list[Statement], depth: int) -> bool:
        """Give parts of long statements a line of their own. Returns whether any got one."""
        done: list[Statement] = []
        waiting, changed = block[::-1], False
        while waiting:
            if (slot := self._surplus(waiting[-1], depth)) is None:
                done.append(statement := waiting.pop())
                changed |= self._spill(statement.body, depth + 1)
                continue
            assert isinstance(slot.operand, Code)
            variable = slot.operand.variable or Variable(fallback="part")
            waiting.append(assign(variable, slot.operand))
            slot.operand, changed = variable, True
        block[:] = done
        return changed

    def _surplus(self, statement: Statement, depth: int) -> Slot | None:
        lines = self._statement(statement, depth)
        if statement.value is None or (len(lines) == 1 and fits(lines)):
            return None
        inner = [slot for slot in slots_in(statement.value) if isinstance(slot.operand, Code)]
        inner = [slot for slot in inner if slot is not statement.value or statement.keyword == "if"]
        choices = [slot for slot in inner if getattr(slot.operand, "variable", None)]
        if not choices and (not fits(lines) or statement.keyword == "if"):
            choices = [slot for slot in inner if _is_operation(slot)]
        return max(choices, key=lambda slot: len(render(slot.operand, self.name)), default=None)

    def _statement(self, statement: Statement, depth: int) -> list[str]:
        indent, word = INDENT * depth, statement.keyword
        end = ":" if word in ("if", "else", "for") else ""
        if statement.value is None:
            return [indent + word + end]
        value, targets = statement.value.operand, [self.name(x) for x in statement.targets]
        if word:
            start = f"for {targets[0]} in " if word == "for" else f"{word} "
            return wrap(indent + start, value, self.name, end)
        lines = wrap(indent + ", ".join(targets) + " = " * bool(targets), value, self.name)
        if len(targets) < 2 or fits(lines[:1]):
            return lines
        listed = [f"{indent}{INDENT}{target}," for target in targets]
        return [f"{indent}(", *listed, *wrap(f"{indent}) = ", value, self.name)]

    def _block(
        self, block: Sequence[Statement], depth: int, comments: Mapping[Variable, str]
    ) -> Iterator[str]:
        last, is_empty = None, True
        for statement in block:
            lines = self._statement(statement, depth)
            if len(statement.targets) == 1 and not statement.keyword:
                if lines == [INDENT * depth + " = ".join([self.name(statement.targets[0])] * 2)]:
                    continue
                comment = comments.get(statement.targets[0], last)
                if (
                    comment != last
                    and len(lines) == 1
                    and len(lines[0]) + len(comment or "") + 4 <= WIDTH
                ):
                    lines, last = [f"{lines[0]}  # {comment}"], comment
            yield from lines
            is_empty = False
            if statement.keyword in ("if", "else", "for"):
                yield from self._block(statement.body, depth + 1, comments)
        if is_empty:
            yield INDENT * depth + "pass"

    # Names.

    def _choose_names(self) -> None:
        """A name is free again once its variable is read for the last time."""
        statements = list(flatten(self.body))
        ends, read = _last_uses(statements), set(reads(self.body))
        busy: dict[str, float] = dict.fromkeys(RESERVED, len(statements))
        self.names = {}

        def choose(x: Variable, position: int, wishes: list[str]) -> None:
            numbered = (
                f"{wishes[0]}{'_' * wishes[0][-1].isdigit()}{n}" for n in itertools.count(2)
            )
            name = next(n for n in itertools.chain(wishes, numbered) if busy.get(n, -2) <= position)
            self.names[x], busy[name] = name, ends.get(x, -0.5)

        for x in self.parameters:
            # Inputs that differ only in a number, such as past_0 and past_1, can share a class.
            family = identifier(re.sub(r"\d+", "", x.label)) if x.is_input else ""
            wish = self._label(x) or family or x.role or x.fallback
            choose(x, -1, [wish] if wish else ["x", "y", "z"])
        for position, statement in enumerate(statements):
            for x in statement.targets:
                if x not in read:
                    self.names[x] = "_"
                elif x not in self.names:
                    choose(x, position, self._wishes(x, statement))

    def _wishes(self, x: Variable, statement: Statement) -> list[str]:
        if wish := self._label(x) or x.role or x.fallback:
            return [wish]
        used = [slot.operand for slot in slots_in(statement.value)]
        layers = [m.name for m in used if isinstance(m, Member) and not m.is_tensor]
        after = [identifier(name).lower() for name in layers[:1] if "[" not in name]
        return ["x", *(identifier(name) for name in after if len(name) <= 16), "y", "z"]


def _is_operation(slot: Slot | None) -> bool:
    return slot is not None and isinstance(slot.operand, Code) and slot.operand.is_operation


def _last_uses(statements: Sequence[Statement]) -> dict[Variable, float]:
    """The position from which each variable's name is free. A loop holds on to what it reads."""
    ends: dict[Variable, float] = {}
    written: dict[Variable, int] = {}
    for position, statement in enumerate(statements):
        for slot in slots_in(statement.value):
            if isinstance(slot.operand, Variable):
                ends[slot.operand] = position
        for x in statement.targets:
            ends[x] = position + 0.5
            written.setdefault(x, position)
    for position, statement in enumerate(statements):
        if statement.keyword == "for":
            end = position + len(list(flatten(statement.body))) + 0.5
            for x in reads([statement]) + writes([statement]):
                if written.get(x, -1) <= position:
                    ends[x] = max(ends[x], end)
    return ends
