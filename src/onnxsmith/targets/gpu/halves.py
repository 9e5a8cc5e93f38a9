"""Stores the operands of half-precision products as halves. All else stays in float32."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from onnxsmith.core.dtypes import FLOAT32, HALVES, DType
from onnxsmith.schedule import terms
from onnxsmith.schedule.steps import Call, Loop, Step, all_blocks, flatten
from onnxsmith.schedule.terms import Buffer, View
from onnxsmith.shapes import Layout
from onnxsmith.targets.gpu.calls import Multiplying
from onnxsmith.targets.gpu.target import Target


def store_halves(steps: list[Step], target: Target) -> None:
    """A buffer that only such products read changes its type. If others read it too, the loops
    that write it write a twin as well. What no loop writes is copied."""
    every = list(flatten(steps))
    wanted: defaultdict[Buffer, set[DType]] = defaultdict(set)
    writers: defaultdict[Buffer | None, list[Step]] = defaultdict(list)
    for step in every:
        for buffer, dtype in _reads(step):
            wanted[buffer].add(dtype)
        for stored, _ in loop.stores if (loop := _loop_of(step)) else ():
            writers[stored.buffer].append(step)

    twins: dict[tuple[Buffer, DType], Buffer] = {}
    for buffer, dtypes in wanted.items():
        if buffer.dtype != FLOAT32 or buffer.role != "temporary":
            continue
        for dtype in dtypes.intersection(HALVES):
            if len(dtypes) == 1:
                buffer.dtype = dtype
            elif writers[buffer] and all(map(_can_store_twice, writers[buffer])):
                twins[buffer, dtype] = _add_twin(buffer, dtype, writers[buffer])
    for block in all_blocks(steps):
        block[:] = [new for step in block for new in _with_halves(step, twins)]


def _loop_of(step: Step) -> Loop | None:
    return step if isinstance(step, Loop) else step.epilogue if isinstance(step, Call) else None


def _can_store_twice(step: Step) -> bool:
    return not isinstance(step, Loop) or step.kind in ("map", "reduce")


def _reads(step: Step) -> Iterator[tuple[Buffer, DType]]:
    """Each buffer that it reads, and the type that it needs."""
    if loop := _loop_of(step):
        values = [value for _, value in loop.stores]
        read = [*values, loop.target] if loop.kind == "scatter" else values
        yield from ((term.buffer, FLOAT32) for term in terms.walk(*read) if term.buffer)
    if isinstance(step, Call) and isinstance(call := step.arguments, Multiplying):
        for name, view in vars(call).items():
            if isinstance(view, View) and name != "out":
                yield view.buffer, call.dtype if name in call.operands else FLOAT32
    elif not loop:
        yield from ((buffer, FLOAT32) for buffer in step.buffers())


def _add_twin(buffer: Buffer, dtype: DType, writers: list[Step]) -> Buffer:
    twin = Buffer(dtype, buffer.extents)
    for step in writers:
        loop = _loop_of(step)
        assert loop is not None
        own = (store for store in loop.stores if store[0].buffer is buffer)
        loop.also += tuple((replace(stored, buffer=twin), value) for stored, value in own)
    writers[0].allocates.append(twin)
    return twin


def _with_halves(step: Step, twins: dict[tuple[Buffer, DType], Buffer]) -> Iterator[Step]:
    if isinstance(step, Call) and isinstance(call := step.arguments, Multiplying):
        for name in call.operands if call.dtype in HALVES else ():
            view: View = getattr(call, name)
            if twin := twins.get((view.buffer, call.dtype)):
                view = replace(view, buffer=twin)
            elif view.buffer.dtype == FLOAT32 and (call.is_library or step.epilogue):
                shape = view.layout.shape
                source, view = view.load(), View(Buffer(call.dtype, shape), Layout.dense(shape))
                yield Loop("map", shape, view.load(), source, allocates=[view.buffer])
            step.arguments = replace(step.arguments, **{name: view})
    yield step
