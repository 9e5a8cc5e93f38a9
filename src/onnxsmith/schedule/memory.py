"""Plans memory by liveness.

Buffers of known size share one arena. Each of the others takes turns in a slot, which grows to the
largest size that it has been asked for and never shrinks, so a steady-state call allocates nothing.
Without a heap the arena holds them all, each at the most that it can be, and the outputs too.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from onnxsmith.runtime.weights import aligned
from onnxsmith.schedule.capabilities import Capabilities
from onnxsmith.schedule.capacities import find_capacities
from onnxsmith.schedule.steps import Repeat, Step
from onnxsmith.schedule.terms import Buffer
from onnxsmith.shapes import typical

#: For a step's result and one of its operands: the operand may overlap the result if it starts at
#: least this many bytes after it, and no later step reads it.
Leads: TypeAlias = Mapping[tuple[Buffer, Buffer], int]


@dataclass
class MemoryPlan:
    #: Where in the arena each buffer of known size starts.
    offsets: dict[Buffer, int] = field(default_factory=dict)
    arena_bytes: int = 0
    #: Slot 0 is the arena itself. An output uses its slot if the caller supplies no memory.
    slots: dict[Buffer, int] = field(default_factory=dict)
    slot_count: int = 1


def plan_memory(steps: Sequence[Step], target: Capabilities, leads: Leads) -> MemoryPlan:
    plan, lives = MemoryPlan(), lifetimes(steps)
    own = [buffer for buffer in lives if buffer.role in ("temporary", "variable", "state")]
    counts = {buffer: count for buffer in own if isinstance(count := buffer.count, int)}
    if not target.heap:
        most, end = find_capacities(steps), max((life.stop for life in lives.values()), default=0)
        outputs = [buffer for buffer in lives if buffer.role == "output"]
        lives |= {buffer: range(lives[buffer].start, end + 1) for buffer in outputs}
        counts = {b: b.count if isinstance(b.count, int) else most[b] for b in own + outputs}
    sizes = {b: aligned(count * b.dtype.itemsize, target.alignment) for b, count in counts.items()}
    arena = _Arena(sizes, lives, {pair: aligned(n, target.alignment) for pair, n in leads.items()})
    plan.offsets = min(arena.layouts(), key=arena.extent)
    plan.arena_bytes = arena.extent(plan.offsets)
    if not target.heap:
        return plan
    _share_slots(plan, [b for b in own if not isinstance(b.count, int)], lives)
    for buffer in lives:
        if buffer.role == "output":
            plan.slots[buffer] = plan.slot_count
            plan.slot_count += 1
    return plan


def lifetimes(steps: Sequence[Step]) -> dict[Buffer, range]:
    """The steps, numbered through all blocks, during which each buffer must keep its contents."""
    lives: dict[Buffer, range] = {}
    clock = itertools.count()

    def visit(block: Sequence[Step]) -> set[Buffer]:
        touched: set[Buffer] = set()
        for step in block:
            now = next(clock)
            for buffer in (*step.allocates, *step.buffers()):
                lives[buffer] = range(lives[buffer].start if buffer in lives else now, now + 1)
                touched.add(buffer)
            for inner in step.blocks():
                touched |= (inside := visit(inner))
                if isinstance(step, Repeat):  # The next turn reads again what came from outside.
                    end = next(clock)
                    for buffer in inside:
                        if lives[buffer].start <= now:
                            lives[buffer] = range(lives[buffer].start, end + 1)
        return touched

    visit(steps)
    always = range(next(clock) + 1)
    return {buffer: always if buffer.role == "state" else life for buffer, life in lives.items()}


@dataclass(frozen=True)
class _Arena:
    sizes: dict[Buffer, int]
    lives: dict[Buffer, range]
    leads: Leads

    def extent(self, offsets: Mapping[Buffer, int]) -> int:
        return max((offset + self.sizes[buffer] for buffer, offset in offsets.items()), default=0)

    def layouts(self) -> Iterator[dict[Buffer, int]]:
        """Some to choose from. Overlaps form chains, which are best laid from the largest link."""
        by_size = sorted(self.sizes, key=self.sizes.__getitem__, reverse=True)
        yield self._lay_out(by_size, grows_down=False)
        if self.leads and by_size:
            peak = self.lives[by_size[0]].start
            links = {buffer for pair in self.leads for buffer in pair}
            outwards = sorted(
                by_size, key=lambda b: (b not in links, abs(self.lives[b].start - peak))
            )
            yield self._lay_out(by_size, grows_down=True)
            yield self._lay_out(outwards, grows_down=True)

    def _lay_out(self, order: Sequence[Buffer], grows_down: bool) -> dict[Buffer, int]:
        """Each at the lowest offset that is free all its life, or the highest if that adds less."""
        offsets: dict[Buffer, int] = {}
        placed: defaultdict[int, list[Buffer]] = defaultdict(list)
        low = high = 0
        for buffer in order:
            rivals = {rival for time in self.lives[buffer] for rival in placed[time]}
            barred = [
                (
                    offsets[rival] - self._gap(buffer, rival),
                    offsets[rival] + self._gap(rival, buffer),
                )
                for rival in rivals
            ]
            size, offset = self.sizes[buffer], _first_fit(low, barred)
            if grows_down:
                highest = -_first_fit(size - high, [(-end, -start) for start, end in barred])
                offset = highest if max(low - highest, 0) < offset + size - high else offset
            offsets[buffer], low, high = offset, min(low, offset), max(high, offset + size)
            for time in self.lives[buffer]:
                placed[time].append(buffer)
        return {buffer: offset - low for buffer, offset in offsets.items()}

    def _gap(self, lower: Buffer, upper: Buffer) -> int:
        """How far after the start of one buffer the other may start."""
        hands_over = self.lives[upper].stop == self.lives[lower].start + 1
        size = self.sizes[lower]
        return min(size, self.leads.get((lower, upper), size)) if hands_over else size


def _first_fit(offset: int, barred: Iterable[tuple[int, int]]) -> int:
    """The lowest offset from this one on that lies strictly between the ends of no pair."""
    for start, end in sorted(barred):
        if offset <= start:
            break
        offset = max(offset, end)
    return offset


def _share_slots(plan: MemoryPlan, buffers: list[Buffer], lives: dict[Buffer, range]) -> None:
    """Each takes the free slot that is likely nearest to its size, and was used last."""
    slots: list[tuple[int, int]] = []
    for buffer in buffers:
        size, life = aligned(typical(buffer.count) * buffer.dtype.itemsize), lives[buffer]
        free = [
            (max(held, size) / max(min(held, size), 1), -until, index)
            for index, (held, until) in enumerate(slots)
            if until <= life.start
        ]
        index = min(free)[2] if free else len(slots)
        if not free:
            slots.append((0, 0))
        slots[index] = max(slots[index][0], size), life.stop
        plan.slots[buffer] = plan.slot_count + index
    plan.slot_count += len(slots)
