"""Pools over regions of interest, and non-maximum suppression."""

from __future__ import annotations

from functools import reduce

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites import widened
from onnxsmith.core.composites.detection import suppress
from onnxsmith.core.composites.interpolation import Tap, corners, neighbours, total, whole
from onnxsmith.core.control import Iteration, loop
from onnxsmith.core.dtypes import INT64, wide_float
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.errors import ShapeError
from onnxsmith.operators.arguments import expect_word
from onnxsmith.operators.registry import operator
from onnxsmith.shapes import Dim


@operator("RoiAlign")
@widened
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Tensor:
    expect_word("mode", mode, "avg", "max")
    expect_word(
        "coordinate_transformation_mode",
        coordinate_transformation_mode,
        "half_pixel",
        "output_half_pixel",
    )
    centred = coordinate_transformation_mode == "half_pixel"
    rois = _regions(x, rois, 4, (output_height, output_width)) * spatial_scale
    rois = rois - 0.5 if centred else rois
    batch_indices = ops.with_shape(batch_indices, rois.shape[:1], "batch_indices")

    def samples(start: Tensor, end: Tensor, bins: int, size: Dim, trailing: int) -> list[Tap]:
        """The taps of each sample of each bin along one axis."""
        width = (end - start if centred else ops.maximum(end - start, 1)) / bins
        count = sampling_ratio if sampling_ratio > 0 else _count(ops.ceil(width))
        first = start + ops.iota(bins).cast(width.dtype)[:, None] * width
        place = first + (ops.iota(count).cast(width.dtype) + 0.5) * width / count
        place = place.reshape([*place.shape, *[1] * trailing])
        inside = (place >= -1) & (place <= size)
        taps = neighbours(ops.clamp(place, 0, size - 1), size, "linear", "border")
        return [Tap(tap.index, tap.weight, inside) for tap in taps]

    def pool_region(index: Tensor, _: list[Tensor]) -> Iteration:
        left, top, right, bottom = ops.gather(rois, index)
        rows = samples(top, bottom, output_height, x.shape[2], trailing=2)
        columns = samples(left, right, output_width, x.shape[3], trailing=0)
        terms = corners(image, [ops.gather(batch_indices, index)], [rows, columns])
        count = terms[0].shape[1] * terms[0].shape[3]
        if mode == "avg":
            return Iteration([], [ops.sum(total(terms), (1, 3)) / shapes.maximum(count, 1)])
        # The standard's tests and onnxruntime take the greatest weighted corner, not their sum.
        greatest = ops.max(reduce(ops.maximum, terms), (1, 3))
        return Iteration([], [ops.where(as_tensor(count) > 0, greatest, 0)])

    image = x.move_axis(1, -1)
    _, (pooled,) = loop(pool_region, [], trips=rois.shape[0])
    return pooled.move_axis(-1, 1)


@operator("MaxRoiPool")
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: tuple[int, ...], spatial_scale: float
) -> Tensor:
    rois = _regions(x, rois, 5, pooled_shape)
    scaled = rois[:, 1:] * spatial_scale
    boxes = ops.sign(scaled) * ops.floor(abs(scaled) + 0.5)

    def bins_along(axis: int, start: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
        """The places in each bin along one axis, and whether the bin holds any."""
        bins, size = pooled_shape[axis], x.shape[2 + axis]
        width, place = ops.maximum(end - start + 1, 1) / bins, ops.iota(bins).cast(start.dtype)
        first = ops.clamp(whole(ops.floor(place * width) + start), 0, size)
        stop = ops.clamp(whole(ops.ceil((place + 1) * width) + start), 0, size)
        # Shorter bins repeat their last element.
        longest = ops.max(stop - first).dim(0)
        return ops.minimum(first[:, None] + ops.iota(longest), stop[:, None] - 1), stop > first

    def pool_region(index: Tensor, _: list[Tensor]) -> Iteration:
        left, top, right, bottom = ops.gather(boxes, index)
        (rows, has_rows), (columns, has_columns) = (
            bins_along(0, top, bottom),
            bins_along(1, left, right),
        )
        batch = whole(ops.gather(rois[:, 0], index))
        greatest = ops.max(ops.gather(image, batch, rows[..., None, None], columns), (1, 3))
        return Iteration([], [ops.where((has_rows[:, None] & has_columns)[..., None], greatest, 0)])

    image = x.move_axis(1, -1)
    _, (pooled,) = loop(pool_region, [], trips=rois.shape[0])
    return pooled.move_axis(-1, 1)


def _regions(x: Tensor, rois: Tensor, width: int, bins: tuple[int, ...]) -> Tensor:
    if x.rank != 4:
        raise ShapeError(f"expected [batch, channels, height, width], not {x.node.type}")
    if len(bins) != 2 or min(bins) < 1:
        raise ShapeError(f"{list(bins)} is not a height and a width")
    rois = ops.with_shape(rois, [*rois.shape[:1], width], "rois")
    return rois.cast(wide_float(rois.dtype))


def _count(number: Tensor) -> Dim:
    return ops.maximum(whole(number), 0).dim(0)


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    if scores.rank != 3:
        raise ShapeError(f"expected scores as [batch, classes, boxes], not {scores.node.type}")
    batch, classes, count = scores.shape
    boxes = ops.with_shape(boxes, [batch, count, 4], "boxes")
    nothing = ops.full([0, 3], 0, INT64)
    if most is None or scores.size == 0:
        return nothing
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = ops.minimum(first, second), ops.maximum(first, second)
    edges = ops.concat([low, high], 2)
    overlap = as_tensor(0.0 if iou_threshold is None else iou_threshold.reshape([]))
    ops.require_all((overlap >= 0) & (overlap <= 1), "iou_threshold must be from 0 to 1")
    trips = shapes.maximum(most.dim(), 0)

    def suppress_class(row: Tensor, carried: list[Tensor]) -> Iteration:
        image, label = row / classes, row % classes
        own = ops.gather(scores, image, label)
        if score_threshold is None:
            order = ops.argsort(own, descending=True)
        else:
            good = ops.nonzero(own > score_threshold.reshape([]))
            order = ops.gather(good, ops.argsort(ops.gather(own, good), descending=True))
        own_edges = edges[0] if batch == 1 else ops.gather(edges, image)
        kept = ops.gather(order, ops.nonzero(suppress(own_edges, order, overlap, most=trips)))
        kept = kept.slice(0, None, trips)  # It is no longer, but that gives its size the bound.
        found = ops.stack([column.broadcast_to(kept.shape) for column in (image, label, kept)], 1)
        return Iteration([ops.concat([carried[0], found])])

    (selected,), _ = loop(suppress_class, [nothing], trips=batch * classes)
    return selected
