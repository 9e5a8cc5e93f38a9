"""Keeps a part of a concatenation where it will be needed, so that nothing copies it.

Channels-last, such a part is a *band* of a wider matrix: some of its columns, in all of its rows.
A loop can read or write a band, and a kernel says whether it can.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from onnxsmith.schedule import terms
from onnxsmith.schedule.capabilities import Capabilities
from onnxsmith.schedule.steps import Call, Loop, Step, all_blocks, count_touches
from onnxsmith.schedule.terms import Buffer, Term, View
from onnxsmith.shapes import Dim, Layout, exact_div, merge_axes, symbols_of


class _Unsuitable(Exception):
    """A step needs the part to be dense."""


@dataclass(frozen=True)
class _Band:
    """Rows of `width` elements of `part` go to `whole`, `pitch` apart, from column `start` on."""

    part: Buffer
    whole: Buffer
    width: int
    pitch: int
    start: int

    def view(self, view: View) -> View:
        layout = view.layout
        if not isinstance(layout.offset, int):
            raise _Unsuitable
        row, first = divmod(layout.offset, self.width)
        strides: list[Dim] = []
        last = first
        for size, stride in zip(layout.shape, layout.strides):
            if (rows := exact_div(stride, self.width)) is not None:
                strides.append(rows * self.pitch)
            elif isinstance(size, int) and isinstance(stride, int) and stride > 0:
                strides.append(stride)
                last += (size - 1) * stride
            else:
                raise _Unsuitable
        if last >= self.width:
            raise _Unsuitable
        offset = row * self.pitch + self.start + first
        return View(self.whole, Layout(layout.shape, tuple(strides), offset))

    def term(self, term: Term) -> Term:
        if term.buffer is not self.part:
            return term
        if term.view is None:
            raise _Unsuitable
        return self.view(term.view).load(term.dtype)

    def loop(self, loop: Loop) -> Loop:
        target, value = (terms.rebuild(root, self.term) for root in (loop.target, loop.value))
        return replace(loop, target=target, value=value)

    def step(self, step: Step) -> Step:
        if isinstance(step, Loop) and step.kind in ("map", "reduce"):
            return self.loop(step)
        if not (isinstance(step, Call) and step.epilogue and step.arguments.takes_bands):
            raise _Unsuitable
        arguments = step.arguments
        if (operand := arguments.operand) and operand.buffer is self.part:
            if (moved := arguments.with_operand(self.view(operand))) is None:
                raise _Unsuitable
            arguments = moved
        call = replace(step, arguments=arguments, epilogue=self.loop(step.epilogue))
        if self.part in call.buffers() or call.result.pitch is None:
            raise _Unsuitable
        return call


def keep_parts_in_place(steps: list[Step], target: Capabilities) -> None:
    if not target.heap:  # The whole would take its room for longer.
        return
    touches = count_touches(steps)
    for block in all_blocks(steps):
        copies = _place_parts(block, touches)
        block[:] = [step for index, step in enumerate(block) if index not in copies]


def _place_parts(block: list[Step], touches: Counter[Buffer]) -> set[int]:
    """Returns the positions of the copies that have nothing left to do."""
    users: defaultdict[Buffer, set[int]] = defaultdict(set)
    for index, step in enumerate(block):
        for buffer in step.buffers():
            users[buffer].add(index)
    births = {
        buffer: index
        for index, step in enumerate(block)
        for buffer in step.allocates
        if len(users[buffer]) == touches[buffer]  # No nested block has it.
    }
    copies = set()
    for index in range(len(block)):
        band = _copied_band(block[index])
        if not (band and band.part in births and band.whole in births):
            continue
        try:
            moved = {at: band.step(block[at]) for at in users[band.part] - {index}}
        except _Unsuitable:
            continue
        for at, step in moved.items():
            block[at] = step
        first, second = sorted((births[band.part], births[band.whole]))
        for step in block[first], block[second]:
            step.allocates = [b for b in step.allocates if b not in (band.part, band.whole)]
        block[first].allocates.append(band.whole)
        births[band.whole] = first
        users[band.whole] = users[band.whole].union(moved) - {index}
        copies.add(index)
    return copies


def _copied_band(step: Step) -> _Band | None:
    """What the step copies, if that is all of one buffer and some columns of another."""
    if not (isinstance(step, Loop) and step.kind == "map"):
        return None
    read, written = step.value.view, step.target.view
    if not (read and written) or read.buffer.dtype != written.buffer.dtype:
        return None
    part, whole, order = read.buffer, written.buffer, terms.storage_order(read.layout)
    if {part.role, whole.role} != {"temporary"} or not set(step.allocates) <= {whole}:
        return None
    if not View(part, read.layout.transpose(order)).is_whole:
        return None
    match merge_axes([written.layout.transpose(order)])[0]:
        case Layout((rows, int(width)), (int(pitch), 1), int(start)) if (
            0 <= start < start + width <= pitch
        ):
            # The whole must be known, and large enough, from the moment that the part is.
            is_known = symbols_of(whole.extents) <= symbols_of(part.extents)
            if is_known and whole.count == rows * pitch:
                return _Band(part, whole, width, pitch, start)
    return None
