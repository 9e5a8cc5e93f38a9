"""How far a step's result may lie over an operand that nothing reads afterwards.

Every step writes its result from front to back. So if the operand starts far enough after the
result, the writing never catches up with the reading, and a layer needs room for the larger of
the two and a few lines.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnxsmith.core.tensor import fixed
from onnxsmith.schedule import terms
from onnxsmith.schedule.memory import Leads
from onnxsmith.schedule.steps import Call, Loop, Step, flatten
from onnxsmith.schedule.terms import Buffer, View
from onnxsmith.shapes import Layout, symbols_of
from onnxsmith.targets.c.firmware.fourier import Fourier
from onnxsmith.targets.c.firmware.layers import Dense, Layer
from onnxsmith.targets.c.firmware.loops import kept_axes

#: A result, an operand, and the lead that one of its reads needs; None if none will do.
_Need = tuple[Buffer, Buffer, int | None]


def find_leads(steps: Sequence[Step]) -> Leads:
    needs: dict[tuple[Buffer, Buffer], list[int | None]] = {}
    for step in flatten(steps):
        for result, operand, lead in _needs(step):
            needs.setdefault((result, operand), []).append(lead)
    return {
        pair: max(lead or 0 for lead in leads) for pair, leads in needs.items() if None not in leads
    }


def _needs(step: Step) -> Iterator[_Need]:
    if isinstance(step, Loop) and step.kind != "scatter":
        yield from _of_loop(step, kept_axes(step))
    elif isinstance(step, Call) and isinstance(step.arguments, Fourier):
        parts = filter(None, [step.arguments.real, step.arguments.imaginary])
        yield from (_need(step.arguments.out, part, 1) for part in parts)
    elif isinstance(step, Call) and isinstance(layer := step.arguments, Layer):
        assert step.epilogue
        *rows, columns = step.epilogue.shape
        # All the pixels of a tile are written together.
        ahead = (layer.tile.pixels - 1) * fixed(columns)
        patches, count = layer.window.patches(layer.input.layout), len(layer.window.positions) + 1
        result = View(step.result.buffer, Layout.dense((*patches.shape[:count], columns)))
        # A patch is copied out before anything is written for it, unless it comes in groups.
        is_staged = isinstance(layer, Dense) and layer.groups == 1
        image = View(layer.input.buffer, patches)
        yield _need(result, image, count, -fixed(columns) if is_staged else ahead)
        yield from _of_loop(step.epilogue, range(len(rows)), ahead)
        yield from [(result.buffer, layer.padding.buffer, None)] if layer.padding else ()


def _of_loop(loop: Loop, kept: Sequence[int], ahead: int = 0) -> Iterator[_Need]:
    result = loop.target.view
    assert result is not None
    order = [*kept, *(axis for axis in range(len(loop.shape)) if axis not in kept)]
    written = View(result.buffer, result.layout.transpose(order))
    for term in terms.walk(loop.value):
        if term.buffer and term.layout and (term.op == "masked" or not term.args):
            yield _need(written, View(term.buffer, term.layout.transpose(order)), len(kept), ahead)
        elif term.buffer:
            yield result.buffer, term.buffer, None


def _need(written: View, read: View, count: int, ahead: int = 0) -> _Need:
    """The most by which the end of a write is past the start of the reads that it comes from.

    The first `count` axes of both are walked in order. At each position, all of the other axes
    may be read and written, and `ahead` elements more written.
    """
    a, b = written.layout, read.layout
    if symbols_of(dim for x in (a, b) for dim in (*x.shape, *x.strides, x.offset)):
        return written.buffer, read.buffer, None
    ends, starts = _spans(written), _spans(read)
    lead = sum(max(end - start, 0) for end, start in zip(ends[:count], starts))
    lead += sum(max(end, 0) for end in ends[count:]) - sum(min(n, 0) for n in starts[count:])
    lead += (fixed(a.offset) + ahead + 1) * written.buffer.dtype.itemsize
    return written.buffer, read.buffer, max(lead - fixed(b.offset) * read.buffer.dtype.itemsize, 0)


def _spans(view: View) -> list[int]:
    """The bytes from the first element to the last, along each axis."""
    pairs = zip(view.layout.shape, view.layout.strides)
    return [fixed((size - 1) * stride) * view.buffer.dtype.itemsize for size, stride in pairs]
