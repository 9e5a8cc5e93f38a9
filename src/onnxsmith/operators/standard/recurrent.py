"""RNN, GRU and LSTM. The usual ones become composites; any other is a loop over its cell."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnxsmith.core import composites, ops
from onnxsmith.core.contents import dims_of
from onnxsmith.core.control import Iteration, loop
from onnxsmith.core.dtypes import INT64
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError, ShapeError
from onnxsmith.operators.arguments import expect_word
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.named_activations import Activation, named_activation
from onnxsmith.shapes import Dim

#: From the projected input of one step and the states, the next states. The hidden one is first.
Cell = Callable[[Tensor, list[Tensor]], list[Tensor]]

#: For each direction of a layer, whether it runs backwards.
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True)
class _Pass:
    """One direction of a layer. Its steps are in the order in which they are taken."""

    index: int
    x: Tensor
    w: Tensor
    r: Tensor
    w_bias: Tensor
    r_bias: Tensor
    states: list[Tensor]
    #: [steps, batch, 1]: whether a step lies within its sequence. None if all do.
    active: Tensor | None
    activations: list[Activation]
    clip: float | None
    #: Whether nothing above departs from what the composites compute.
    usual: bool

    def clipped(self, x: Tensor) -> Tensor:
        return x if self.clip is None else ops.clamp(x, -self.clip, self.clip)

    def gates(self, x: Tensor, count: int, axis: int = -1) -> list[Tensor]:
        return ops.split(x, [self.r.shape[1]] * count, axis)

    def run(self, cell: Cell, bias: Tensor) -> list[Tensor]:
        """The hidden state of every step, then the last states."""
        projected = self.x @ self.w.mT + bias

        def step(time: Tensor, states: list[Tensor]) -> Iteration:
            new = cell(ops.gather(projected, time), states)
            if self.active is None:
                return Iteration(new, new[:1])
            active = ops.gather(self.active, time)
            kept = [ops.where(active, *pair) for pair in zip(new, states)]
            return Iteration(kept, [ops.where(active, new[0], 0)])

        last, every = loop(step, self.states, trips=self.x.shape[0])
        if self.active is not None:
            # The standard is silent on a sequence of length 0; onnxruntime ends it at zero.
            last = [ops.where(ops.max(self.active, 0), state, 0) for state in last]
        return [*every, *last]


def _layer(
    run: Callable[[_Pass], Sequence[Tensor]],
    gates: int,
    usual: list[str],
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    states: list[Tensor | None],
    *,
    activation_alpha: Sequence[float] | None = None,
    activation_beta: Sequence[float] | None = None,
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    """Check the inputs, call `run` for each direction, and put the results together."""
    expect_word("direction", direction, *_DIRECTIONS)
    if x.rank != 3 or r.rank != 3:
        raise ShapeError(f"X and R must have rank 3, not {x.node.type} and {r.node.type}")
    count, size = len(_DIRECTIONS[direction]), hidden_size or r.shape[2]
    x = x.move_axis(0, 1) if layout else x
    steps, batch, features = x.shape
    w = ops.with_shape(w, [count, gates * size, features], "W")
    r = ops.with_shape(r, [count, gates * size, size], "R")
    bias = _or_zeros(bias, [count, 2 * gates * size], x, "B").reshape([count, 2, gates * size])
    shape = [batch, count, size] if layout else [count, batch, size]
    starts = [_or_zeros(s, shape, x, "an initial state").move_axis(layout, 0) for s in states]
    active = _active_steps(lengths, steps, batch)
    names = [name.lower() for name in activations or usual * count]
    if len(names) < len(usual) * count:
        raise ModelError(f"{len(usual) * count} activations are needed, not {len(names)}")
    alphas, betas = iter(activation_alpha or ()), iter(activation_beta or ())
    functions = [named_activation(name, alphas, betas) for name in names]

    results = []
    for index, backwards in enumerate(_DIRECTIONS[direction]):
        mine = slice(index * len(usual), (index + 1) * len(usual))
        flipped = [0] if backwards else []
        every, *last = run(
            _Pass(
                index,
                ops.flip(x, *flipped),
                w[index],
                r[index],
                bias[index, 0],
                bias[index, 1],
                [start[index] for start in starts],
                None if active is None else ops.flip(active, *flipped),
                functions[mine],
                clip,
                usual=names[mine] == usual and clip is None and active is None,
            )
        )
        results.append([ops.flip(every, *flipped), *last])
    hidden, *finals = zip(*results)
    y = ops.stack(hidden, 1)
    return [y.move_axis(2, 0) if layout else y, *(ops.stack(state, layout) for state in finals)]


def _or_zeros(given: Tensor | None, shape: list[Dim], like: Tensor, what: str) -> Tensor:
    return ops.full(shape, 0, like.dtype) if given is None else ops.with_shape(given, shape, what)


def _active_steps(lengths: Tensor | None, steps: Dim, batch: Dim) -> Tensor | None:
    if lengths is None:
        return None
    # Exporters often fill the lengths with the number of steps.
    source = lengths.node
    while source.op in ("broadcast", "reshape"):
        source = source.inputs[0]
    lengths = ops.with_shape(lengths, [batch], "sequence_lens").cast(INT64)
    if (known := dims_of(source)) is not None and all(dim == steps for dim in known.flat):
        return None
    ops.require_all((lengths >= 0) & (lengths <= steps), "a sequence length is out of range")
    return (ops.iota(steps)[:, None] < lengths)[:, :, None]


@operator("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    def run(layer: _Pass) -> Sequence[Tensor]:
        def cell(projected: Tensor, states: list[Tensor]) -> list[Tensor]:
            return [layer.activations[0](layer.clipped(projected + states[0] @ layer.r.mT))]

        return layer.run(cell, layer.w_bias + layer.r_bias)

    return _layer(run, 1, ["tanh"], x, w, r, bias, lengths, [hidden], **attributes)


@operator("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    linear_before_reset: int,
    **attributes: Any,
) -> list[Tensor]:
    def run(layer: _Pass) -> Sequence[Tensor]:
        if layer.usual and linear_before_reset:
            weights = layer.w, layer.r, layer.w_bias, layer.r_bias
            return composites.gru(layer.x, *weights, *layer.states)
        gate, squash = layer.activations
        weights_of, biases = layer.gates(layer.r, 3, axis=0), layer.gates(layer.r_bias, 3)

        def recur(index: int, hidden: Tensor) -> Tensor:
            return hidden @ weights_of[index].mT + biases[index]

        def cell(projected: Tensor, states: list[Tensor]) -> list[Tensor]:
            (hidden,), fresh = states, layer.gates(projected, 3)
            update, reset = (gate(layer.clipped(fresh[i] + recur(i, hidden))) for i in (0, 1))
            past = reset * recur(2, hidden) if linear_before_reset else recur(2, reset * hidden)
            return [(1 - update) * squash(layer.clipped(fresh[2] + past)) + update * hidden]

        return layer.run(cell, layer.w_bias)

    return _layer(run, 3, ["sigmoid", "tanh"], x, w, r, bias, lengths, [hidden], **attributes)


@operator("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int,
    **attributes: Any,
) -> list[Tensor]:
    def run(layer: _Pass) -> Sequence[Tensor]:
        bias = layer.w_bias + layer.r_bias
        if layer.usual and peepholes is None and not input_forget:
            return composites.lstm(layer.x, layer.w, layer.r, bias, *layer.states)
        gate, squash, emit = layer.activations

        def opening(index: int, sums: list[Tensor], memory: Tensor) -> Tensor:
            if peepholes is None:
                return gate(layer.clipped(sums[index]))
            peephole = layer.gates(peepholes[layer.index], 3)[index]
            return gate(layer.clipped(sums[index] + peephole * memory))

        def cell(projected: Tensor, states: list[Tensor]) -> list[Tensor]:
            hidden, memory = states
            sums = layer.gates(projected + hidden @ layer.r.mT, 4)
            enter = opening(0, sums, memory)
            keep = 1 - enter if input_forget else opening(2, sums, memory)
            memory = keep * memory + enter * squash(layer.clipped(sums[3]))
            return [opening(1, sums, memory) * emit(memory), memory]

        return layer.run(cell, bias)

    usual = ["sigmoid", "tanh", "tanh"]
    return _layer(run, 4, usual, x, w, r, bias, lengths, [hidden, memory], **attributes)
