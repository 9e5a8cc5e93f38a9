"""Joins a depthwise window with the pointwise products around it. See `separable.h`."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass

from onnxsmith.schedule import terms
from onnxsmith.schedule.steps import Arguments, Call, Step, all_blocks, count_touches
from onnxsmith.schedule.terms import Buffer
from onnxsmith.targets.c.forms.convolutions import Depthwise
from onnxsmith.targets.c.forms.gemm import Gemm
from onnxsmith.targets.c.target import Target


@dataclass(frozen=True)
class Separable(Arguments):
    expand: Call | None
    filter: Call
    project: Call | None


def join_chains(steps: list[Step], target: Target) -> None:
    if not target.heap:  # A chain needs more memory.
        return
    touches = count_touches(steps)
    for block in all_blocks(steps):
        pending = deque(block)
        block.clear()
        while pending:
            step = pending.popleft()
            if isinstance(step, Call) and _is_flat_filter(step):
                expand = project = None
                if block and _is_pointwise(block[-1]) and _feeds(block[-1], step, touches):
                    expand = block.pop()
                if pending and _is_pointwise(pending[0]) and _feeds(step, pending[0], touches):
                    project = pending.popleft()
                step = _joined(expand, step, project) if expand or project else step
            block.append(step)


def _is_flat_filter(call: Call) -> bool:
    if not isinstance(call.arguments, Depthwise):
        return False
    window = call.arguments.window
    return (window.input[0], window.output[0], window.kernel[0], window.before[0]) == (1, 1, 1, 0)


def _is_pointwise(step: Step) -> bool:
    product = step.arguments if isinstance(step, Call) and not step.prologue else None
    return (
        isinstance(product, Gemm)
        and product.kernel == "f32_gemm"
        and product.window is None
        and product.groups == 1
    )


def _feeds(writer: Step, reader: Step, touches: Counter[Buffer]) -> bool:
    """Whether only the reader's operand is the writer's result, and each row of both is a pixel."""
    assert isinstance(writer, Call) and isinstance(reader, Call) and writer.epilogue
    if isinstance(given := reader.arguments, Gemm):
        source, width = given.left, given.depth
    else:
        assert isinstance(given, Depthwise)
        source, width = given.input, given.window.channels
    buffer = writer.result.buffer
    treats_rows_alike = all(
        set(layout.strides[:-1]) <= {0} for layout in terms.layouts(writer.epilogue.value)
    )
    return (
        buffer.role == "temporary"
        and touches[buffer] == 2
        and source.buffer is buffer
        and source.is_whole
        and [*reader.buffers()].count(buffer) == 1
        and writer.epilogue.shape[-1] == width
        and treats_rows_alike
    )


def _joined(expand: Step | None, filter: Call, project: Step | None) -> Call:
    assert isinstance(expand, Call | None) and isinstance(project, Call | None)
    calls = [call for call in (expand, filter, project) if call]
    return Call(
        "separable",
        Separable(expand, filter, project),
        sum(call.flops for call in calls),
        origins=tuple(dict.fromkeys(origin for call in calls for origin in call.origins)),
        allocates=[buffer for call in calls for buffer in call.allocates],
    )
