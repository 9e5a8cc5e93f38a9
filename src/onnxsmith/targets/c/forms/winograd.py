"""When Winograd's convolution pays, and its weights."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.targets.c.forms.products import pack
from onnxsmith.targets.c.options import Options
from onnxsmith.targets.c.terms import typical

#: For each size of tile, what a kernel's three taps become at each point.
_FILTERS = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}
#: A weight that comes from main memory takes as long as multiplying it by this many rows.
_ROWS_PER_FETCH = 12
#: Transforming a value takes as long as multiplying it by this many weights.
_TRANSFORM_COST = 20
#: Floats of transformed input that should stay in the level 2 cache.
_CACHED_FLOATS = 64_000


@dataclass(frozen=True)
class Plan:
    size: int
    #: Tiles that are transformed at a time.
    block: int


def choose(node: Node, options: Options) -> Plan | None:
    """The quickest tile, or None if a direct convolution is quicker."""
    weights, params, lanes = node.inputs[1], node.params, options.level.lanes
    if options.exact or not options.heap or not weights.static or weights.shape[2:] != (3, 3):
        return None
    outputs, channels = map(typical, weights.shape[:2])
    if params["strides"] + params["dilations"] != (1, 1, 1, 1) or (outputs | channels) % lanes:
        return None
    height, width = map(typical, node.shape[2:])

    def cost(rows: int, points: int, transform: int) -> int:
        multiplying = max(rows, _ROWS_PER_FETCH) * channels * outputs
        return points * (multiplying + rows * transform * (channels + outputs))

    tiles = {size: math.ceil(height / size) * math.ceil(width / size) for size in _FILTERS}
    costs = {size: cost(tiles[size], (size + 2) ** 2, _TRANSFORM_COST) for size in _FILTERS}
    size = min(costs, key=costs.__getitem__)
    if costs[size] >= 0.9 * cost(height * width, 9, 0):
        return None
    return Plan(size, min(max(_CACHED_FLOATS // ((size + 2) ** 2 * channels) // 6 * 6, 30), 60))


def transform(weights: Tensor, size: int, options: Options) -> Tensor:
    """[outputs, channels, 3, 3] as [panels, points, channels, panel width]."""
    outputs, channels, _, _ = weights.shape
    both = np.einsum("yi,xj->xyij", _FILTERS[size], _FILTERS[size]).reshape(-1, 9)
    taps = weights.cast(np.dtype(np.float32)).transpose([2, 3, 1, 0]).reshape([9, -1])
    points = ops.constant(both, taps.dtype) @ taps
    return pack(points.reshape([-1, channels, outputs]), options).move_axis(0, 1)
