"""Joins loops into loops with several stores, for a target that pays for each loop it starts.

A residual, the norm that reads it, and the sum that the next layer needs again are then one pass.
Unlike `rows`, this also takes a source that has other readers, whose store then stays.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from onnxsmith.schedule import terms
from onnxsmith.schedule.capabilities import Capabilities
from onnxsmith.schedule.rows import is_plain, places, stays_cached
from onnxsmith.schedule.steps import Call, Check, Loop, Reserve, Step, all_blocks, count_touches
from onnxsmith.schedule.terms import Buffer, Term
from onnxsmith.shapes import Shape, product

#: How many steps back a loop looks for what it reads.
_REACH = 16
_MOST_STORES = 6


def join_loops(steps: list[Step], target: Capabilities) -> None:
    touches = count_touches(steps)
    for block in all_blocks(steps):
        done: list[Step] = []
        for step in block:
            done.append(step)
            index: int | None = len(done) - 1
            while index is not None:
                index = _absorb_source(done, index, touches, target)
        block[:] = done


def _absorb_source(
    done: list[Step], last: int, touches: Counter[Buffer], target: Capabilities
) -> int | None:
    """Join the step at `last` with an earlier one whose result it reads, and say where that is."""
    reader = done[last]
    if not (isinstance(reader, Loop) and (is_plain(reader) or _appends(done, last))):
        return None
    for index in reversed(range(max(last - _REACH, 0), last)):
        source, between = done[index], done[index + 1 : last]
        if not isinstance(source, Loop | Call | Check | Reserve):
            return None  # It may change a size, or what an earlier loop reads.
        if not (isinstance(source, Loop) and is_plain(source) and _depends(reader, source)):
            continue
        sinks = not any(_depends(step, source) for step in between)
        rises = not any(isinstance(step, Check) or _depends(reader, step) for step in between)
        if (sinks or rises) and (joined := _joined(source, reader, target)):
            touches.subtract(set(source.buffers()).intersection(reader.buffers()))
            joined = _without_dead_stores(joined, touches)
            done[index : last + 1] = [*between, joined] if sinks else [joined, *between]
            return last - 1 if sinks else index
    return None


def _appends(done: list[Step], last: int) -> bool:
    """Whether that step writes to a state, in the room that the one before has made."""
    before = done[last - 1] if last else None
    return (
        isinstance(before, Reserve)
        and before.target.role == "state"
        and _depends(done[last], before)
    )


def _written(step: Step) -> set[Buffer | None]:
    if isinstance(step, Reserve):
        return {step.target}
    stores = step.stores if isinstance(step, Loop) else ()
    return {*step.allocates, *(stored.buffer for stored, _ in stores)}


def _depends(later: Step, earlier: Step) -> bool:
    overwrites = not _written(later).isdisjoint(earlier.buffers())
    return overwrites or not _written(earlier).isdisjoint(later.buffers())


def _joined(source: Loop, reader: Loop, target: Capabilities) -> Loop | None:
    if (nest := _common_nest(source, reader, target)) is None:
        return None
    first, second = (_spread(loop, *nest) for loop in (source, reader))
    if first is None or second is None or _written(source) & _written(reader):
        return None
    for stored, value in zip(first.args[::2], first.args[1::2]):
        assert stored.buffer is not None
        reads = [term for term in terms.walk(second) if term.buffer is stored.buffer]
        if any(term.args or places(term) != places(stored) for term in reads):
            return None
        second = terms.inlined(second, stored.buffer, value)
    both = terms.deduplicated(replace(first, args=first.args + second.args))
    if len(both.args) > 2 * _MOST_STORES or len(terms.walk(both)) > terms.LONGEST_FORMULA:
        return None
    *also, (stored, value) = zip(both.args[::2], both.args[1::2])
    return Loop(
        "reduce" if nest[1] else "map",
        nest[0],
        stored,
        value,
        axes=nest[1],
        also=tuple(also),
        origins=tuple(dict.fromkeys(source.origins + reader.origins)),
        allocates=source.allocates + reader.allocates,
    )


def _common_nest(
    source: Loop, reader: Loop, target: Capabilities
) -> tuple[Shape, tuple[int, ...]] | None:
    """The shape of the joined loop, and the axes of its rows."""
    if not (source.axes or reader.axes):
        return max(reader.shape, source.shape, key=len), ()
    rows, other = (source, reader) if source.axes else (reader, source)
    if other.axes and (other.shape, other.axes) != (rows.shape, rows.axes):
        return None
    # One worker takes a whole row, so a long one would hold up work that many could share.
    is_whole = product(other.shape) == product(rows.shape)
    return (rows.shape, rows.axes) if not is_whole or stays_cached(rows, target) else None


def _spread(loop: Loop, shape: Shape, axes: tuple[int, ...]) -> Term | None:
    """Its targets and values in turn, over this shape: one element for each, or for each row."""
    stores = Term("stores", loop.value.dtype, tuple(loop.roots))
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    if loop.shape == shape:
        return stores
    if product(loop.shape) == product(shape):
        return terms.reshaped(stores, shape)
    if product(loop.shape) == product(kept) and (moved := terms.reshaped(stores, kept)):
        return terms.viewed(moved, lambda layout: layout.broadcast(shape))
    return None


def _without_dead_stores(loop: Loop, touches: Counter[Buffer]) -> Loop:
    dead = {b for b in loop.allocates if b.role == "temporary" and touches[b] == 1}
    also = tuple(store for store in loop.also if store[0].buffer not in dead)
    allocates = [b for b in loop.allocates if b not in dead or b is loop.target.buffer]
    return replace(loop, also=also, allocates=allocates)
