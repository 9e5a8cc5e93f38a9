"""Sorts the updates of a scatter by their places, so that those which meet are applied in order.

Atomics would be quicker for some, but give sums that change from call to call, and cannot tell
which update was the last.
"""

from __future__ import annotations

from functools import reduce

from onnxsmith.core.dtypes import BOOL, INT64, UINT64
from onnxsmith.schedule import terms
from onnxsmith.schedule.steps import Argsort, Call, Loop, Step, all_blocks
from onnxsmith.schedule.terms import Buffer, Term, View
from onnxsmith.shapes import Layout, Shape, product
from onnxsmith.targets.gpu.calls import Scatter
from onnxsmith.targets.gpu.target import Target


def order_scatters(steps: list[Step], target: Target) -> None:
    for block in all_blocks(steps):
        block[:] = [new for step in block for new in _ordered(step)]


def _ordered(loop: Step) -> list[Step]:
    """The leading axes count the updates, and the others go over the slice that each one writes."""
    if not (isinstance(loop, Loop) and loop.kind == "scatter"):
        return [loop]
    target, shape = loop.target, loop.shape
    assert target.buffer is not None and target.layout is not None
    counting = [
        axis
        for axis, stride in enumerate(target.layout.strides)
        if stride == 0 and shape[axis] != 1
    ]
    split = max(counting, default=-1) + 1
    rows, columns = product(shape[:split]), product(shape[split:])
    if rows == 1 and loop.combine is None:
        return [loop]

    offsets = (
        Term("mul", INT64, (index, terms.number(stride, shape)))
        for index, stride in zip(target.args, target.detail)
    )
    place = terms.viewed(
        reduce(lambda a, b: Term("add", INT64, (a, b)), offsets),
        lambda layout: Layout(shape[:split], layout.strides[:split], layout.offset),
    )
    places, order = Buffer(UINT64, (rows,)), Buffer(INT64, (rows,))
    updates = Buffer(target.buffer.dtype, shape)
    keys, ranks = _dense(places, (rows,)), _dense(order, (rows,))
    combine = loop.combine
    if target.buffer.dtype == BOOL:
        combine = {"add": "max", "mul": "min"}.get(combine or "", combine)
    out = _dense(target.buffer, (target.buffer.count,))
    steps: list[Step] = [
        Loop(
            "map",
            shape[:split],
            _dense(places, shape[:split]).load(),
            Term("cast", UINT64, (place,)),
            allocates=[places],
        ),
        Call(
            "argsort",
            Argsort(keys, ranks, ranks, 1, rows, rows, UINT64.itemsize),
            allocates=[order],
        ),
        Loop("map", shape, _dense(updates, shape).load(), loop.value, allocates=[updates]),
        Call("scatter", Scatter(out, _dense(updates, (rows, columns)), keys, ranks, combine)),
    ]
    for step in steps:
        step.origins = loop.origins
    return steps


def _dense(buffer: Buffer, shape: Shape) -> View:
    return View(buffer, Layout.dense(shape))
