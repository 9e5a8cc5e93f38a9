"""Sorts in the result's own memory, where larger processors have a quicker way that needs more."""

from __future__ import annotations

from dataclasses import dataclass

from onnxsmith.schedule.steps import Argsort, Arguments, Call, Step, flatten
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim
from onnxsmith.targets.c.target import Target


@dataclass(frozen=True)
class Heapsort(Arguments):
    """As in `search.h`."""

    keys: View
    out: View
    rows: Dim
    columns: Dim
    count: Dim
    key_bytes: int


def sort_in_place(steps: list[Step], target: Target) -> None:
    for step in flatten(steps):
        if isinstance(step, Call) and isinstance(sort := step.arguments, Argsort):
            sizes = sort.rows, sort.columns, sort.count, sort.keys.buffer.dtype.itemsize
            step.arguments = Heapsort(sort.keys, sort.out, *sizes)
            step.allocates.remove(sort.scratch.buffer)
