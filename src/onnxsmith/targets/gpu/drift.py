"""Finds the sizes that change with each token of a stream, so that one graph can serve them all.

Our kernels read those from a table on the device. Grids and buffers are made for `tiles.room` of
each, and a graph is good until one outgrows that. A library is given its sizes by the host, so all
symbols that reach one stay exact.
"""

from __future__ import annotations

from collections.abc import Iterator

from onnxsmith.schedule import Schedule, steps
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim, Expr, symbols_of
from onnxsmith.targets.gpu.calls import Attention, Product


class Drift:
    def __init__(self, schedule: Schedule) -> None:
        every, state = list(steps.flatten(schedule.steps)), schedule.state
        self.exact = symbols_of(dim for step in every for dim in _exact_sizes(step))
        #: Whether any size drifts. In a loop, one symbol has many values.
        self.exists = bool(
            state
            and any(axis is not None for axis in state["growth"].values())
            and not self.exact.issuperset(state["symbols"])
            and not any(isinstance(x, steps.Repeat) or differs_between_calls(x) for x in every)
        )
        #: Each size in the table, and its place there.
        self.table: dict[Dim, int] = {}

    def place(self, dim: Dim) -> int | None:
        """Enters it in the table, unless it is exact."""
        if self.exists and isinstance(dim, Expr) and not dim.symbols <= self.exact:
            return self.table.setdefault(dim, len(self.table))
        return None


def differs_between_calls(step: steps.Step) -> bool:
    """Whether the host's work depends on more than the sizes, so that no graph can stand for it."""
    waits = isinstance(step, steps.Read) and not step.source.buffer.on_host
    return waits or isinstance(step, steps.Draw)


def _exact_sizes(step: steps.Step) -> Iterator[Dim]:
    """Those that the host has to know. Our kernels are chosen and specialised by their rows."""
    match step:
        case steps.Call(arguments=Product() as call):
            yield from (*call.left.layout.shape, *call.right.layout.shape)
        case steps.Call(arguments=Attention() as call):
            yield from (*call.query.layout.shape, *call.out.layout.shape, call.key.layout.shape[1])
        case steps.Call(arguments=fields):
            yield from _sizes_in(tuple(vars(fields).values()))
        case steps.Copy():
            yield from _sizes_in((step.source, step.at))


def _sizes_in(value: object) -> Iterator[Dim]:
    if isinstance(value, View):
        value = value.layout.shape, value.layout.strides, value.layout.offset
    if isinstance(value, tuple):
        yield from (dim for item in value for dim in _sizes_in(item))
    elif isinstance(value, Expr):
        yield value
