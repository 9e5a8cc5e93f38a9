"""When Winograd's convolution pays, and its weights."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import mean

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, Array
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.shapes import le, typical
from onnxsmith.targets.c.forms.sliding import reads_everything
from onnxsmith.targets.c.gemm.qd16_gemm import relative_cost
from onnxsmith.targets.c.packing import pack
from onnxsmith.targets.c.target import Target

#: For each width of kernel, the sizes of tile that `winograd.c` has.
_SIZES = {2: [3], 3: [2, 4], 5: [2]}
_MOST_PLANES = 7
#: Of an input whose size is free. The kernel goes direct by itself where an image is tiny.
_IMAGE_SIDE, _VOLUME_SIDE = 320, 100
#: The finite points. A tile with a shorter span takes the first.
_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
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
    reaches = zip(
        weights.shape[2:], node.params["dilations"], node.params["before"], node.params["after"]
    )
    # No window may lie wholly in the padding.
    near = all(le(pad, (n - 1) * step).holds for n, step, *pads in reaches for pad in pads)
    suits = weights.static and near and reads_everything(node)
    return not target.exact and target.heap and suits and not _counts(weights)


def _counts(weights: Node) -> bool:
    """Whole weights count a mask's pixels, and the model may then test the count for equality."""
    return all(np.array_equal(kernel, np.round(kernel)) for kernel in static_value(weights))


def choose(node: Node, target: Target) -> Plan | None:
    """The quickest tile, or None if a direct convolution is quicker."""
    outputs, channels, *kernel = map(typical, node.inputs[1].shape)
    lanes, planes = target.level.lanes, math.prod(kernel[:-2])
    if len(kernel) < 2 or kernel[-2] != kernel[-1] or kernel[-1] not in _SIZES:
        return None
    if channels < lanes or planes > _MOST_PLANES:
        return None
    depth, columns, taps = planes * channels, math.ceil(outputs / lanes) * lanes, kernel[-1]
    side = _IMAGE_SIDE if len(kernel) == 2 else _VOLUME_SIDE
    *layers, height, width = (typical(size, each=side) for size in node.shape[2:])

    def cost(rows: int, points: int, transform: int) -> int:
        rows *= math.prod(layers)
        multiplying = max(rows, _ROWS_PER_FETCH) * depth * columns
        return points * (multiplying + rows * transform * (depth + columns))

    def tiled(size: int) -> int:
        axes = zip((height, width), node.params["dilations"][-2:])
        tiles = math.prod(
            n // (size * step) * step + min(n % (size * step), step) for n, step in axes
        )
        return cost(tiles, (size + taps - 1) ** 2, _TRANSFORM_COST)

    size = min(_SIZES[taps], key=tiled)
    direct = relative_cost(channels, outputs, target) * cost(height * width, taps**2, 0)
    for length, step in zip((height, width), node.params["dilations"][-2:]):
        if step > 1:  # It skips the taps that read padding.
            direct *= mean(
                max(1 - abs(tap - taps // 2) * step / max(length, 1), 0) for tap in range(taps)
            )
    if tiled(size) >= 0.9 * direct or not _is_allowed(node, target):
        return None
    tiles = _CACHED_FLOATS // ((size + taps - 1) ** 2 * depth) // 6 * 6
    return Plan(size, min(max(tiles, 30), 60))


def _filters(points: Array, taps: int) -> Array:
    """What a kernel's taps become at these points, of which the first is 0, and at infinity."""
    gaps = points[:, None] - points + np.eye(len(points))
    finite = points[:, None] ** np.arange(taps) / gaps.prod(1, keepdims=True)
    finite[0] = abs(finite[0])  # As in the input's transform.
    return np.vstack([finite, np.eye(taps)[-1]])


def transform(weights: Tensor, size: int, target: Target) -> Tensor:
    """[outputs, channels, *kernel] as [panels, points, planes*channels, panel width]."""
    outputs, taps = weights.shape[0], typical(weights.shape[-1])
    along = _filters(_POINTS[: size + taps - 2], taps)
    both = np.einsum("yi,xj->xyij", along, along).reshape(-1, taps**2)
    order = [weights.rank - 2, weights.rank - 1, *range(2, weights.rank - 2), 1, 0]
    rows = weights.cast(FLOAT32).transpose(order).reshape([taps**2, -1])
    points = ops.constant(both, FLOAT32) @ rows
    return pack(points.reshape([len(both), -1, outputs]), target).move_axis(0, 1)


#: The limit of `winograd1d.c` on rows.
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
    is_whole = all(size % target.level.lanes == 0 for size in weights.shape[:2])
    if len(weights.shape) != 3 or not is_whole or not _is_allowed(node, target):
        return None
    outputs, channels, taps = map(typical, weights.shape)
    (dilation,), length = node.params["dilations"], node.shape[2]
    pieces = math.ceil((taps - 1) / _LINE_SIZE)
    tiles = min(_CACHED_FLOATS // (8 * channels), 96, _LINE_ROWS // max(pieces, 1))
    tiles = max(tiles, 24) if pieces * 24 <= _LINE_ROWS else tiles
    short = isinstance(length, int) and length < _LINE_SIZE * max(dilation, _ROWS_PER_FETCH)
    if taps < 3 or dilation > tiles or short:
        return None
    cost = 8 * (pieces * channels * outputs + _TRANSFORM_COST / 4 * (channels + outputs))
    direct = relative_cost(channels, outputs, target) * _LINE_SIZE * taps * channels * outputs
    return LinePlan(pieces, tiles // dilation) if cost < 0.8 * direct else None


def transform_line(weights: Tensor, plan: LinePlan, target: Target) -> Tensor:
    """[outputs, channels, taps] as [panels, points, pieces*channels, panel width]."""
    outputs, channels, taps = map(typical, weights.shape)
    along = _filters(_POINTS, _LINE_TAPS)
    filters = np.zeros((8, plan.pieces, taps))
    for tap in range(taps):
        piece = min(tap // _LINE_SIZE, plan.pieces - 1)
        place = tap - _LINE_SIZE * piece
        filters[:, piece, tap] = along[:, place]
    rows = weights.cast(FLOAT32).transpose([2, 1, 0]).reshape([taps, -1])
    points = ops.constant(filters.reshape(-1, taps), FLOAT32) @ rows
    return pack(points.reshape([8, plan.pieces * channels, outputs]), target).move_axis(0, 1)
