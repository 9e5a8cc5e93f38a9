"""Joins a depthwise window with the pointwise products around it. See `separable.h`."""

from __future__ import annotations

from collections import Counter, deque
from typing import Any, TypeGuard

from onnxsmith.targets.c import terms
from onnxsmith.targets.c.steps import Call, Step, all_blocks, count_touches
from onnxsmith.targets.c.terms import Buffer, View


def join_chains(steps: list[Step]) -> None:
    touches = count_touches(steps)
    for block in all_blocks(steps):
        pending = deque(block)
        block.clear()
        while pending:
            step = pending.popleft()
            if _calls(step, "depthwise") and _is_flat(step):
                parts = {"filter": step}
                before, after = block[-1] if block else None, pending[0] if pending else None
                if _calls(before, "product") and _feeds(before, step, "input", touches):
                    parts = {"expand": before, **parts}
                    block.pop()
                if _calls(after, "product") and _feeds(step, after, "left", touches):
                    parts["project"] = after
                    pending.popleft()
                step = _joined(parts) if len(parts) > 1 else step
            block.append(step)


def _calls(step: Step | None, function: str) -> TypeGuard[Call]:
    return isinstance(step, Call) and step.function == function


def _is_flat(call: Call) -> bool:
    window: Any = call.fields["window"]
    return [window[sizes][0] for sizes in ("input", "output", "kernel", "before")] == [1, 1, 1, 0]


def _feeds(writer: Call, reader: Call, field: str, touches: Counter[Buffer]) -> bool:
    """Whether only this field reads the writer's result, and each row of both is one pixel."""
    result, source = writer.fields["out"], reader.fields[field]
    assert isinstance(result, View) and isinstance(source, View)
    buffer = result.buffer
    private = buffer.role == "temporary" and touches[buffer] == 2
    return (
        private
        and source.buffer is buffer
        and source.is_whole
        and [*reader.buffers()].count(buffer) == 1
        and writer.columns == reader.fields.get("depth", reader.columns)
        and all(call.fields.get("matrices", 1) == 1 for call in (writer, reader))
        and _treats_rows_alike(writer, buffer)
    )


def _treats_rows_alike(call: Call, result: Buffer) -> bool:
    assert call.epilogue
    if call.epilogue.residual:
        return False
    others = terms.walk(call.epilogue.rest.value) if call.epilogue.rest else ()
    return all(
        set(term.layout.strides[:-1]) <= {0}
        for term in others
        if term.layout and term.buffer is not result
    )


def _joined(parts: dict[str, Call]) -> Call:
    calls = parts.values()
    return Call(
        "separable",
        "separable",
        "separable",
        dict(parts),
        sum(call.flops for call in calls),
        origins=tuple(dict.fromkeys(origin for call in calls for origin in call.origins)),
        allocates=[buffer for call in calls for buffer in call.allocates],
    )
