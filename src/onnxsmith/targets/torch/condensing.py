"""Translation gives each operation a statement. People write a few on one line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from onnxsmith.targets.torch.syntax import (
    Code,
    Kind,
    Level,
    Member,
    Slot,
    Statement,
    Variable,
    reads,
    slots_in,
    writes,
)

_MAX_OPERATIONS = 3


@dataclass
class _Line:
    statement: Statement
    #: Where the first of its operations stood.
    start: int
    operations: int
    #: Whether the outermost operation is a layer, and whether any is.
    is_layer: bool
    calls_layer: bool


def condense(body: list[Statement], named: Collection[Variable]) -> None:
    """Drop what nobody reads, and inline what is read once, unless it is `named` or has a role."""
    while _prune(body, set(reads(body))):
        pass
    read, written = Counter(reads(body)), Counter(writes(body))
    single = {x for x, count in written.items() if count == 1}
    _inline(body, {x for x in single if read[x] == 1 and x.kind is not Kind.SIZE}, single, named)


def _prune(block: list[Statement], read: set[Variable]) -> bool:
    kept = [s for s in block if s.keyword or not s.targets or not read.isdisjoint(s.targets)]
    changed, block[:] = len(kept) < len(block), kept
    return any([changed, *(_prune(statement.body, read) for statement in block)])


def _inline(
    block: list[Statement],
    passing: set[Variable],
    single: set[Variable],
    named: Collection[Variable],
) -> None:
    lines: dict[Statement, _Line] = {}
    pending: dict[Variable, _Line] = {}
    for position, statement in enumerate(block):
        slots = list(slots_in(statement.value))
        is_layer = any(isinstance(x.operand, Member) and not x.operand.is_tensor for x in slots)
        operations = 1 if slots and slots[0].is_operation else 0
        line = _Line(statement, position, operations, is_layer, calls_layer=is_layer)
        for slot in slots:
            if isinstance(x := slot.operand, Variable) and (source := pending.get(x)):
                is_named = bool(x.role) or x in named
                if slot is statement.value or not (is_named or _is_too_much(line, slot, source)):
                    _merge(line, slot, source)
                    del lines[source.statement]
        lines[statement] = line
        _inline(statement.body, passing, single, named)
        if (
            len(statement.targets) == 1
            and not statement.keyword
            and statement.targets[0] in passing
        ):
            pending[statement.targets[0]] = line
    block[:] = _in_order(list(lines.values()), single)


def _is_too_much(line: _Line, slot: Slot, source: _Line) -> bool:
    assert source.statement.value is not None
    value = source.statement.value.operand
    needs_brackets = isinstance(value, Code) and value.level < slot.level == Level.ATOM
    is_long = line.operations + source.operations > _MAX_OPERATIONS
    return needs_brackets or is_long or (line.is_layer and source.calls_layer)


def _merge(line: _Line, slot: Slot, source: _Line) -> None:
    assert source.statement.value is not None
    slot.operand = source.statement.value.operand
    if isinstance(slot.operand, Code) and slot.is_operation:
        slot.operand.variable = source.statement.targets[0]
        line.start = min(line.start, source.start)
    line.operations += source.operations
    line.calls_layer |= source.calls_layer


def _in_order(lines: list[_Line], single: set[Variable]) -> list[Statement]:
    """Each line goes up to where its work began, as far as what it reads allows."""
    places: dict[Statement, int] = {}
    known: dict[Variable, int] = {}
    floor = highest = 0
    for line in lines:
        statement = line.statement
        place = max([floor, line.start, *(known.get(x, 0) for x in reads([statement]))])
        highest = max(highest, place)
        if statement.keyword or not statement.targets or not single.issuperset(statement.targets):
            place = floor = highest  # Nothing passes a check, a loop or a second assignment.
        places[statement] = place
        known |= dict.fromkeys(statement.targets, place)
    return sorted(places, key=places.__getitem__)
