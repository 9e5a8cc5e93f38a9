"""The text of a `forward`: its local names, and lines that are short enough."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from onnxsmith.targets.torch.condensing import condense
from onnxsmith.targets.torch.helpers import HELPERS
from onnxsmith.targets.torch.names import identifier
from onnxsmith.targets.torch.syntax import (
    Code,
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
from onnxsmith.targets.torch.wrapping import INDENT, fits, wrap

RESERVED = frozenset(
    [*HELPERS, "F", "Model", "Path", "ValueError", "itertools", "load", "load_model", "max", "min"]
) | {"nn", "range", "self", "super", "torch", "I", "O", "l"}
_COMPOUND = ("if", "else", "for")


class Function:
    """`labels` has the names from the model that suit every instance of the class."""

    def __init__(
        self, parameters: Sequence[Variable], body: list[Statement], labels: Mapping[Variable, str]
    ) -> None:
        self.parameters, self.body, self.labels = parameters, body, labels
        self.names: dict[Variable, str] = {}
        condense(body, {x for x, label in labels.items() if len(label) > 2})
        self._written = Counter(writes(body))
        self._choose_names()
        while self._spill(body, 2):
            self._choose_names()

    def name(self, x: Variable | Member) -> str:
        return f"self.{x.name}" if isinstance(x, Member) else self.names.get(x, "x")

    def lines(self, comments: Mapping[Variable, str], docstring: Sequence[str] = ()) -> list[str]:
        signature = call("def forward", raw("self"), *self.parameters)
        body = list(self._block(self.body, 2, comments))
        return [*wrap(INDENT, signature, self.name, ":"), *docstring, *body]

    # Lines.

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
            choices = [slot for slot in inner if slot.is_operation]
        return max(choices, key=lambda slot: len(render(slot.operand, self.name)), default=None)

    def _statement(self, statement: Statement, depth: int) -> list[str]:
        indent, word = INDENT * depth, statement.keyword
        end = ":" if word in _COMPOUND else ""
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
        shown, is_empty = "", True
        for statement in block:
            lines = self._statement(statement, depth)
            if len(statement.targets) == 1 and not statement.keyword:
                (target,) = statement.targets
                if lines[0].strip() == f"{self.name(target)} = {self.name(target)}":
                    continue
                # A shape is worth a comment where it is new. One in a loop may change.
                shape = comments.get(target, shown) if self._written[target] < 2 else shown
                if shape != shown and len(lines) == 1 and fits(noted := [f"{lines[0]}  # {shape}"]):
                    lines, shown = noted, shape
            yield from lines
            is_empty = False
            if statement.keyword in _COMPOUND:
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
            wish = self.labels.get(x) or x.role or x.fallback
            choose(x, -1, [wish] if wish else ["x", "y", "z"])
        for position, statement in enumerate(statements):
            for x in statement.targets:
                if x not in read:
                    self.names[x] = "_"
                elif x not in self.names:
                    choose(x, position, self._wishes(x, statement))

    def _wishes(self, x: Variable, statement: Statement) -> list[str]:
        if wish := self.labels.get(x) or x.role or x.fallback:
            return [wish]
        used = [slot.operand for slot in slots_in(statement.value)]
        layers = [m.name for m in used if isinstance(m, Member) and not m.is_tensor]
        after = [identifier(name.lower()) for name in layers[:1] if "[" not in name]
        return ["x", "y", "z", *after]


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
