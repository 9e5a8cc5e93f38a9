"""Recurrent layers that hold one step's gates at a time, rather than the whole sequence's."""

from __future__ import annotations

from collections.abc import Callable

from onnxsmith.core import composites, ops
from onnxsmith.core.composites.recurrent import gru_cell, lstm_cell
from onnxsmith.core.control import Iteration, bounded_counter, loop
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.passes.driver import Replacement, Uses, on


@on(composites.lstm, composites.gru)
def step_by_step(node: Node, uses: Uses) -> Replacement:
    cell: Callable[..., list[Tensor]] = lstm_cell if node.kind is composites.lstm else gru_cell
    history, *finals = node.result_types
    x, w, r, bias, *others = map(Tensor, node.inputs)
    biases, starts = others[: -len(finals)], others[-len(finals) :]
    if not isinstance(steps := x.shape[0], int) or not steps:
        return None
    old = uses.previous(node)
    keeps_history = old is None or any(y.params["index"] == 0 for y in uses.graph.readers[old])

    def step(counter: Tensor, states: list[Tensor]) -> Iteration:
        now = x.narrow(0, bounded_counter(counter, steps).dim(), 1).squeeze(0)
        states = cell(now @ w.mT + bias, r, *biases, *states)
        return Iteration(states, states[:1] if keeps_history else [])

    starts = [ops.with_shape(start, type.shape, "a state") for start, type in zip(starts, finals)]
    states, stacked = loop(step, starts, trips=steps)
    return *(stacked or [ops.zeros(history.shape, history.dtype)]), *states
