"""Gives copies that change the innermost axis to a kernel that transposes in registers."""

from __future__ import annotations

from dataclasses import dataclass

from onnxsmith.schedule import terms
from onnxsmith.schedule.steps import Arguments, Call, Loop, Step, all_blocks
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim, Shape, merge_axes, product, typical
from onnxsmith.targets.c.target import Target

#: As in `permute.h`.
_OTHER_AXES = 3
_SHORTEST_SIDE, _FEWEST_ELEMENTS = 8, 2048


@dataclass(frozen=True)
class Permute(Arguments):
    input: View
    out: View
    rows: Dim
    columns: Dim
    input_stride: Dim
    out_stride: Dim
    counts: Shape
    input_steps: Shape
    out_steps: Shape


def use_permutes(steps: list[Step], target: Target) -> None:
    for block in all_blocks(steps) if target.transposes_quickly else ():
        for index, step in enumerate(block):
            if isinstance(step, Loop) and step.kind == "map" and (found := _as_permute(step)):
                block[index] = Call(
                    "permute", found, origins=step.origins, allocates=step.allocates
                )


def _as_permute(loop: Loop) -> Permute | None:
    source, out = loop.value.view, loop.target.view
    if (
        not source
        or not out
        or source.buffer.dtype != out.buffer.dtype
        or out.buffer.dtype.itemsize != 4
    ):
        return None
    order = terms.storage_order(out.layout)
    read, written = merge_axes([view.layout.transpose(order) for view in (source, out)])
    if written.strides[-1:] != (1,) or 1 not in read.strides[:-1]:
        return None
    across, shape = read.strides.index(1), read.shape
    others = [axis for axis in range(len(shape) - 1) if axis != across]
    if min(typical(shape[-1]), typical(shape[across])) < _SHORTEST_SIDE:
        return None
    if len(others) > _OTHER_AXES or typical(product(shape)) < _FEWEST_ELEMENTS:
        return None
    counts, input_steps, out_steps = (
        (*[1] * (_OTHER_AXES - len(others)), *(row[axis] for axis in others))
        for row in (shape, read.strides, written.strides)
    )
    matrix = shape[-1], shape[across], read.strides[-1], written.strides[across]
    return Permute(source, out, *matrix, counts, input_steps, out_steps)
