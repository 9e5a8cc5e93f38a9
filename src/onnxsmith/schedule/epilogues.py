"""Moves elementwise loops into the epilogues of the kernels whose results they read."""

from __future__ import annotations

from dataclasses import replace

from onnxsmith.schedule import terms
from onnxsmith.schedule.capabilities import Capabilities
from onnxsmith.schedule.steps import Call, Loop, Step, all_blocks, count_touches
from onnxsmith.schedule.terms import Buffer, View
from onnxsmith.shapes import Dim, Layout, Shape, exact_div, merge_axes, product


def fuse_epilogues(steps: list[Step], target: Capabilities) -> None:
    touches = count_touches(steps)
    for block in all_blocks(steps):
        producers: dict[Buffer, int] = {}
        moved = set()
        for index, step in enumerate(block):
            if isinstance(step, Loop) and step.kind == "map" and not (step.axes or step.also):
                sources = [b for b in step.buffers() if b in producers and touches[b] == 2]
                # The latest, since the kernel moves down to where the loop was.
                for buffer in sorted(set(sources), key=producers.__getitem__, reverse=True):
                    if merged := _merge(block[producers[buffer]], step, buffer):
                        moved.add(producers[buffer])
                        step = block[index] = merged
                        break
            result = step.result if isinstance(step, Call) and step.epilogue else None
            if result and result.is_whole and result.buffer.role == "temporary":
                producers[result.buffer] = index
        block[:] = [step for index, step in enumerate(block) if index not in moved]


def _merge(call: Step, loop: Loop, result: Buffer) -> Call | None:
    assert isinstance(call, Call) and call.epilogue
    target = loop.target.view
    if target is None or product(loop.shape) != result.count:
        return None
    if target.buffer.dtype != result.dtype and not call.arguments.converts:
        return None
    order = terms.storage_order(target.layout)
    target = View(target.buffer, target.layout.transpose(order))
    is_new = target.is_whole and loop.allocates == [target.buffer]
    is_part = target.buffer.role == "temporary" and set(loop.allocates) <= {target.buffer}
    if not (is_new or (is_part and call.arguments.takes_bands)):
        return None
    value = terms.viewed(loop.value, lambda layout: layout.transpose(order))
    reads = [term for term in terms.walk(value) if term.buffer is result]
    if not all(term.view and term.view.is_whole for term in reads):
        return None
    shape = _as_matrix(terms.layouts(value), call.epilogue.shape[-1])
    if shape is None:
        return None
    later, earlier = (terms.reshaped(term, shape) for term in (value, call.epilogue.value))
    if later is None or earlier is None or len(terms.walk(later, earlier)) > terms.LONGEST_FORMULA:
        return None
    value = terms.inlined(later, result, earlier)
    place = Layout.dense(shape) if is_new else target.layout.reshape(shape)
    if place is None or (stored := View(target.buffer, place)).pitch is None:
        return None
    return replace(
        call,
        epilogue=Loop("map", shape, stored.load(loop.target.dtype), value),
        origins=tuple(dict.fromkeys(call.origins + loop.origins)),
        allocates=[buffer for buffer in call.allocates if buffer is not result] + loop.allocates,
    )


def _as_matrix(layouts: list[Layout], columns: Dim) -> Shape | None:
    """A shape for all these layouts whose last axis is the kernel's columns."""
    *outer, inner = merge_axes(layouts)[0].shape or [1]
    rows = exact_div(inner, columns)
    return None if rows is None else (*outer, rows, columns)
