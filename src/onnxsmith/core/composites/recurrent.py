"""Recurrent layers with the usual activations, in one direction.

`x` is [steps, batch, features] and the states are [batch, hidden]. Weights are as in ONNX, less
the axis of directions: `w` is [gates*hidden, features] and `r` is [gates*hidden, hidden]. The
results are the hidden state of every step, then the last states.
"""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.composites.definition import composite
from onnxsmith.core.control import Iteration, loop
from onnxsmith.core.tensor import Tensor


@composite
def lstm(
    x: Tensor, w: Tensor, r: Tensor, bias: Tensor, hidden: Tensor, cell: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The gates are in the order input, output, forget, candidate. `bias` is [4*hidden]."""
    projected = x @ w.mT + bias

    def step(time: Tensor, state: list[Tensor]) -> Iteration:
        state = lstm_cell(ops.gather(projected, time), r, *state)
        return Iteration(state, state[:1])

    states = [ops.with_shape(s, [x.shape[1], r.shape[1]], "a state") for s in (hidden, cell)]
    (hidden, cell), (every,) = loop(step, states, trips=x.shape[0])
    return every, hidden, cell


@composite
def gru(
    x: Tensor, w: Tensor, r: Tensor, w_bias: Tensor, r_bias: Tensor, hidden: Tensor
) -> tuple[Tensor, Tensor]:
    """The gates are in the order update, reset, candidate; the reset follows the product."""
    projected = x @ w.mT + w_bias

    def step(time: Tensor, state: list[Tensor]) -> Iteration:
        state = gru_cell(ops.gather(projected, time), r, r_bias, *state)
        return Iteration(state, state)

    start = ops.with_shape(hidden, [x.shape[1], r.shape[1]], "the state")
    (hidden,), (every,) = loop(step, [start], trips=x.shape[0])
    return every, hidden


def lstm_cell(projected: Tensor, r: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
    """The next states, from one step of `x @ w.mT + bias`."""
    gates = projected + hidden @ r.mT
    enter, leave, keep, candidate = ops.split(gates, [r.shape[1]] * 4, axis=1)
    cell = ops.sigmoid(keep) * cell + ops.sigmoid(enter) * ops.tanh(candidate)
    return [ops.sigmoid(leave) * ops.tanh(cell), cell]


def gru_cell(projected: Tensor, r: Tensor, r_bias: Tensor, hidden: Tensor) -> list[Tensor]:
    sizes = [r.shape[1]] * 3
    fresh, past = (ops.split(x, sizes, axis=1) for x in (projected, hidden @ r.mT + r_bias))
    update, reset = ops.sigmoid(fresh[0] + past[0]), ops.sigmoid(fresh[1] + past[1])
    return [(1 - update) * ops.tanh(fresh[2] + reset * past[2]) + update * hidden]
