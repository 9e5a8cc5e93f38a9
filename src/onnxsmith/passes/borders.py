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
    outer = []
    while source.op == "gather" and uses.count(source) == 1 and _keeps_last_axis(source):
        outer.append(source)
        source = source.inputs[0]
    before, after = (ops.constant(part) for part in (places[:start], places[start + size :]))
    x = Tensor(source)
    parts = [ops.gather(x, before, axis=-1), x, ops.gather(x, after, axis=-1)]
    for step in reversed(outer):
        parts = [ops.gather(x, Tensor(step.inputs[1]), axis=step.params["axis"]) for x in parts]
    return ops.concat(parts, -1)


def _keeps_last_axis(gather: Node) -> bool:
    return len(gather.inputs) == 2 and gather.params["axis"] < len(gather.inputs[0].shape) - 1
