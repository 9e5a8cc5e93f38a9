"""Decides which buffers lie on the host."""

from __future__ import annotations

from collections.abc import Sequence

from onnxsmith.core.dtypes import BOOL, INT64
from onnxsmith.schedule import terms
from onnxsmith.schedule.steps import Fill, Loop, Read, Step, all_blocks, flatten
from onnxsmith.schedule.terms import Term, View
from onnxsmith.shapes import Dim, Layout
from onnxsmith.targets.gpu.target import Target


def choose_places(steps: list[Step], target: Target) -> None:
    """Sizes that only the host reads stay there. Others reach the device as a loop's arguments."""
    every = list(flatten(steps))
    on_device = {b for step in every if not isinstance(step, Fill | Read) for b in step.buffers()}
    for step in every:
        if isinstance(step, Fill) and step.target.role != "output":
            step.target.on_host = step.target not in on_device
    for block in all_blocks(steps):
        block[:] = [_as_loop(step) if isinstance(step, Fill) else step for step in block]


def _as_loop(fill: Fill) -> Step:
    if fill.target.on_host:
        return fill
    layout, dtype = Layout.dense([len(fill.values)]), fill.target.dtype
    value = Term("cast", dtype, (_chosen(fill.values or (0,), 0, layout),))
    stored = View(fill.target, layout).load()
    return Loop("map", layout.shape, stored, value, origins=fill.origins, allocates=fill.allocates)


def _chosen(values: Sequence[Dim], start: int, layout: Layout) -> Term:
    """The value for each position from `start` on, by halving."""
    if len(values) == 1:
        return terms.number(values[0], layout.shape)
    half = len(values) // 2
    early = Term("lt", BOOL, (terms.position(layout), Term("literal", INT64, detail=start + half)))
    sides = _chosen(values[:half], start, layout), _chosen(values[half:], start + half, layout)
    return Term("where", INT64, (early, *sides))
