"""Plans memory by liveness.

Buffers of known size share one arena. Each of the others takes turns in a slot, which grows to the
largest size that it has been asked for and never shrinks, so a steady-state call allocates nothing.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from onnxsmith.runtime.weights import aligned
from onnxsmith.schedule.steps import Repeat, Step
from onnxsmith.schedule.terms import Buffer
from onnxsmith.shapes import typical


@dataclass
class MemoryPlan:
    #: Where in the arena each buffer of known size starts.
    offsets: dict[Buffer, int] = field(default_factory=dict)
    arena_bytes: int = 0
    #: Slot 0 is the arena itself. An output uses its slot if the caller supplies no memory.
    slots: dict[Buffer, int] = field(default_factory=dict)
    slot_count: int = 1


def plan_memory(steps: Sequence[Step]) -> MemoryPlan:
    plan, lives = MemoryPlan(), lifetimes(steps)
    own = [buffer for buffer in lives if buffer.role in ("temporary", "variable", "state")]
    _pack_arena(plan, [b for b in own if isinstance(b.count, int)], lives)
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
                            lives[buffer] = range(lives[buffer].start, end)
        return touched

    visit(steps)
    always = range(next(clock))
    return {buffer: always if buffer.role == "state" else life for buffer, life in lives.items()}


def footprint(buffer: Buffer) -> int:
    return aligned(typical(buffer.count) * buffer.dtype.itemsize)


def first_fit(size: int, taken: Iterable[tuple[int, int]]) -> int:
    """The lowest offset at which `size` bytes meet none of these spans, each a start and an end."""
    offset = 0
    for start, end in sorted(taken):
        if offset + size <= start:
            break
        offset = max(offset, end)
    return offset


def _pack_arena(plan: MemoryPlan, buffers: list[Buffer], lives: dict[Buffer, range]) -> None:
    """Largest first, each at the lowest offset that is free throughout its life."""
    taken: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for buffer in sorted(buffers, key=footprint, reverse=True):
        size = footprint(buffer)
        offset = first_fit(size, {span for time in lives[buffer] for span in taken[time]})
        plan.offsets[buffer] = offset
        plan.arena_bytes = max(plan.arena_bytes, offset + size)
        for time in lives[buffer]:
            taken[time].append((offset, offset + size))


def _share_slots(plan: MemoryPlan, buffers: list[Buffer], lives: dict[Buffer, range]) -> None:
    """Each takes the free slot that is likely nearest to its size, and was used last."""
    slots: list[tuple[int, int]] = []
    for buffer in buffers:
        size, life = footprint(buffer), lives[buffer]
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
