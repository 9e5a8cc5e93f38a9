"""Gathers that mostly copy, as a reflecting or a repeating Pad does."""

from __future__ import annotations

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.passes.driver import Replacement, Uses, on

_SHORTEST_RUN = 16


@on("gather")
def copy_interior(node: Node, uses: Uses) -> Replacement:
    """Along the last axis, a gather goes by single elements. Only the borders need that."""
    source, index, *others = node.inputs
    size, last = source.shape[-1], len(source.shape) - 1
    if others or node.params["axis"] != last or len(index.shape) != 1 or not index.static:
        return None
    if not isinstance(size, int) or size < _SHORTEST_RUN:
        return None
    places = Tensor(index).value()
    fitting = np.flatnonzero(places[: max(len(places) - size + 1, 0)] == 0)[-1:]
    start = next(
        (int(at) for at in fitting if np.array_equal(places[at : at + size], range(size))), None
    )
    if start is None or not size < len(places) < 2 * size:
        return None
    # The gathers along the other axes then join the copies, with nothing stored between.
    outer: dict[int, Tensor] = {}
    while uses.count(source) == 1 and _picks_along(source, set(range(last)) - outer.keys()):
        outer[source.params["axis"]] = Tensor(source.inputs[1])
        source = source.inputs[0]
    before, after = (ops.constant(part) for part in (places[:start], places[start + size :]))
    parts = outer | {last: before}, outer, outer | {last: after}
    return ops.concat([_gather_grid(Tensor(source), part) for part in parts], -1)


def _picks_along(node: Node, axes: set[int]) -> bool:
    indices = node.inputs[1:] if node.op == "gather" else ()
    return [len(index.shape) for index in indices] == [1] and node.params["axis"] in axes


def _gather_grid(x: Tensor, picks: dict[int, Tensor]) -> Tensor:
    """One gather for a vector of indices along each of these axes."""
    if not picks:
        return x
    axes = range(min(picks), max(picks) + 1)
    vectors = {axis: picks[axis] if axis in picks else ops.iota(x.shape[axis]) for axis in axes}
    grid = [
        index.reshape([index.size, *[1] * (axes[-1] - axis)]) for axis, index in vectors.items()
    ]
    return ops.gather(x, *grid, axis=axes[0])
