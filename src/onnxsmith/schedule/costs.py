"""What a step costs, for profiles."""

from __future__ import annotations

from onnxsmith.schedule import steps, terms
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim, product


def traffic(step: steps.Loop | steps.Call) -> Dim:
    """The bytes that the step reads and writes, each counted once."""
    views: list[View] = []
    loops = [step] if isinstance(step, steps.Loop) else list(step.loops())
    if isinstance(step, steps.Call):
        scratch = [getattr(step.arguments, name, None) for name in step.arguments.scratch_fields]
        views = [
            view for call in (step, *step.parts) for view in call.views() if view not in scratch
        ]
    loads = terms.walk(*(term for loop in loops for term in loop.roots))
    views += [View(t.buffer, t.layout) for t in loads if t.buffer and t.layout]
    inner = [part.result.buffer for part in step.parts[:-1]] if isinstance(step, steps.Call) else []
    return sum(
        product(n for n, stride in zip(view.layout.shape, view.layout.strides) if stride != 0)
        * view.buffer.dtype.itemsize
        for view in dict.fromkeys(views)
        if view.buffer not in inner
    )
