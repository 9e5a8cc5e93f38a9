"""When Winograd's convolution pays, and its weights."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.shapes import le, typical
from onnxsmith.targets.c.forms.sliding import reads_everything
from onnxsmith.targets.c.packing import pack
from onnxsmith.targets.c.target import Target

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


def _is_allowed(node: Node, target: Target) -> bool:
    weights = node.inputs[1]
    whole = all(size % target.level.lanes == 0 for size in weights.shape[:2])
    suits = weights.static and whole and reads_everything(node)
    return not target.exact and target.heap and suits and not _counts(weights)


def _counts(weights: Node) -> bool:
    """Whole weights count a mask's pixels, and the model may then test the count for equality."""
    return all(np.array_equal(kernel, np.round(kernel)) for kernel in static_value(weights))


def choose(node: Node, target: Target) -> Plan | None:
    """The quickest tile, or None if a direct convolution is quicker."""
    weights, dilations = node.inputs[1], node.params["dilations"]
    if weights.shape[2:] != (3, 3) or dilations != (1, 1) or not _is_allowed(node, target):
        return None
    outputs, channels = map(typical, weights.shape[:2])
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


def transform(weights: Tensor, size: int, target: Target) -> Tensor:
    """[outputs, channels, 3, 3] as [panels, points, channels, panel width]."""
    outputs, channels, _, _ = weights.shape
    both = np.einsum("yi,xj->xyij", _FILTERS[size], _FILTERS[size]).reshape(-1, 9)
    taps = weights.cast(FLOAT32).transpose([2, 3, 1, 0]).reshape([9, -1])
    points = ops.constant(both, taps.dtype) @ taps
    return pack(points.reshape([-1, channels, outputs]), target).move_axis(0, 1)


#: The finite points of `winograd1d.c`, and its limit on rows.
_LINE_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
_LINE_ROWS = 384
#: Outputs in a tile, and so the taps that eight points leave room for.
_LINE_SIZE, _LINE_TAPS = 4, 5


@dataclass(frozen=True)
class LinePlan:
    pieces: int
    #: Runs of tiles that are transformed at a time.
    block: int


def choose_line(node: Node, target: Target) -> LinePlan | None:
    """The same choice for a convolution along one axis."""
    weights = node.inputs[1]
    if len(weights.shape) != 3 or not _is_allowed(node, target):
        return None
    outputs, channels, taps = map(typical, weights.shape)
    (dilation,), length = node.params["dilations"], node.shape[2]
    pieces = math.ceil((taps - 1) / _LINE_SIZE)
    tiles = min(_CACHED_FLOATS // (8 * channels), 96, _LINE_ROWS // max(pieces, 1))
    tiles = max(tiles, 24) if pieces * 24 <= _LINE_ROWS else tiles
    short = isinstance(length, int) and length < _LINE_SIZE * max(dilation, _ROWS_PER_FETCH)
    pads = *node.params["before"], *node.params["after"]
    reaches = all(le(pad, (taps - 1) * dilation).holds for pad in pads)
    if taps < 3 or dilation > tiles or short or not reaches:
        return None
    cost = 8 * (pieces * channels * outputs + _TRANSFORM_COST / 4 * (channels + outputs))
    worthwhile = cost < 0.8 * _LINE_SIZE * taps * channels * outputs
    return LinePlan(pieces, tiles // dilation) if worthwhile else None


def transform_line(weights: Tensor, plan: LinePlan, target: Target) -> Tensor:
    """[outputs, channels, taps] as [panels, points, pieces*channels, panel width]."""
    outputs, channels, taps = map(typical, weights.shape)
    gaps = _LINE_POINTS[:, None] - _LINE_POINTS + np.eye(7)
    finite = _LINE_POINTS[:, None] ** np.arange(_LINE_TAPS) / gaps.prod(1, keepdims=True)
    finite[0] *= -1  # The input's transform has the opposite sign there.
    filters = np.zeros((8, plan.pieces, taps))
    for tap in range(taps):
        piece = min(tap // _LINE_SIZE, plan.pieces - 1)
        place = tap - _LINE_SIZE * piece
        filters[:, piece, tap] = [*finite[:, place], place == _LINE_TAPS - 1]
    rows = weights.cast(FLOAT32).transpose([2, 1, 0]).reshape([taps, -1])
    points = ops.constant(filters.reshape(-1, taps), FLOAT32) @ rows
    return pack(points.reshape([8, plan.pieces * channels, outputs]), target).move_axis(0, 1)
