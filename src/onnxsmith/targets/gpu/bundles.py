"""Gives one launch to neighbouring loops that need nothing of each other.

The parts of a concatenation, and the turned queries and keys of a decoder, are each so small that
a launch would take longer than the work.
"""

from __future__ import annotations

from collections.abc import Iterator

from onnxsmith.schedule import terms
from onnxsmith.schedule.steps import Bundle, Check, Loop, Reserve, Step, all_blocks
from onnxsmith.schedule.terms import Buffer
from onnxsmith.targets.gpu.kernels import is_flat
from onnxsmith.targets.gpu.target import Target

#: More would make kernels that are slow to compile, and that no two layers share.
_MOST_LOOPS = 8


def bundle_loops(steps: list[Step], target: Target) -> None:
    for block in all_blocks(steps):
        block[:] = _bundled(list(block))


def _bundled(block: list[Step]) -> Iterator[Step]:
    """The host's steps go ahead of the loops that are waiting, where they can."""
    waiting: list[Loop] = []
    for step in block:
        if isinstance(step, Loop) and is_flat(step):
            if len(waiting) == _MOST_LOOPS or any(_clash(step, loop) for loop in waiting):
                yield from _emptied(waiting)
            waiting.append(step)
            continue
        touched = {buffer for loop in waiting for buffer in loop.buffers()}
        if not (isinstance(step, Check | Reserve) and touched.isdisjoint(step.buffers())):
            yield from _emptied(waiting)
        yield step
    yield from _emptied(waiting)


def _clash(a: Loop, b: Loop) -> bool:
    """Both may write one buffer: maps that do so are the parts of a whole, and do not overlap."""
    return bool(_written(a) & _read(b) or _written(b) & _read(a))


def _written(loop: Loop) -> set[Buffer | None]:
    return {stored.buffer for stored, _ in loop.stores}


def _read(loop: Loop) -> set[Buffer | None]:
    return {term.buffer for term in terms.walk(*(value for _, value in loop.stores))}


def _emptied(waiting: list[Loop]) -> Iterator[Step]:
    loops, waiting[:] = list(waiting), []
    if len(loops) < 2:
        yield from loops
        return
    bundle = Bundle(loops, origins=tuple(dict.fromkeys(o for x in loops for o in x.origins)))
    for loop in loops:  # So that none takes over memory that another still reads.
        bundle.allocates += loop.allocates
        loop.allocates = []
    yield bundle
