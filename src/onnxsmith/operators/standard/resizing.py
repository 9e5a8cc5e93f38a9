"""Resize: what its scales, sizes and region ask of each axis."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites.interpolation import (
    SUPPORT,
)
from onnxsmith.core.composites.resizing import (
    COORDINATES,
    ROUNDINGS,
    Resampling,
    ResizedAxis,
    as_real,
    resize,
)
from onnxsmith.core.dtypes import FLOAT32, INT64
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.errors import ModelError, ShapeError
from onnxsmith.operators.arguments import distinct_axes, expect_word, scalars
from onnxsmith.operators.registry import operator
from onnxsmith.shapes import Dim


@operator("Resize")
def resize_operator(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int,
    axes: tuple[int, ...] | None = None,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    keep_aspect_ratio_policy: str,
    mode: str,
    nearest_mode: str,
) -> Tensor:
    expect_word("mode", mode, "nearest", *SUPPORT)
    expect_word("coordinate_transformation_mode", coordinate_transformation_mode, *COORDINATES)
    expect_word("nearest_mode", nearest_mode, *ROUNDINGS)
    options: dict[str, Any] = {
        "mode": mode,
        "coordinates": coordinate_transformation_mode,
        "rounding": nearest_mode,
        "cubic_a": cubic_coeff_a,
        "antialias": bool(antialias),
        "exclude_outside": bool(exclude_outside),
    }
    indices = distinct_axes(x, axes or range(x.rank))
    roi, scales, sizes = (None if t is None or t.size == 0 else t for t in (roi, scales, sizes))
    if sizes is not None and (scales is None or not scales.is_constant):
        wanted = ops.with_shape(sizes, [len(indices)], "sizes").dims(0)
        plan = _by_sizes(x, indices, wanted, keep_aspect_ratio_policy)
    elif scales is not None and sizes is None:
        factors = _elements(ops.with_shape(scales, [len(indices)], "scales"))
        plan = [_by_scale(index, x.shape[index], scale) for index, scale in zip(indices, factors)]
    else:
        raise ModelError("exactly one of scales and sizes must be given")

    if coordinate_transformation_mode == "tf_crop_and_resize":
        if roi is None:
            raise ModelError("tf_crop_and_resize needs the input roi")
        ends = _elements(ops.with_shape(roi, [2 * len(indices)], "roi"))
        plan = [_cropped(*parts) for parts in zip(plan, ends, ends[len(indices) :])]
    elif all(isinstance(axis.top, float) for axis in plan) or _stretches(plan):
        changed = {axis.index: axis for axis in plan}
        shape = tuple(changed[i].new if i in changed else n for i, n in enumerate(x.shape))
        given: Any = tuple(changed[i].top if i in changed else 1.0 for i in range(x.rank))
        return resize(x, shape=shape, scales=None if _stretches(plan) else given, **options)
    moved = [axis for axis in plan if not _is_unchanged(axis)]
    return Resampling(**options).apply(x, moved, extrapolation_value)


def _elements(vector: Tensor) -> list[float | Tensor]:
    """Those that are known are numbers."""
    return [float(x.value()) if x.is_constant else x for x in scalars(vector)]


def _by_sizes(x: Tensor, indices: list[int], wanted: list[Dim], policy: str) -> list[ResizedAxis]:
    pairs = [(new, x.shape[index]) for index, new in zip(indices, wanted)]
    if policy == "stretch":
        return [ResizedAxis(index, old, new, new, old) for index, (new, old) in zip(indices, pairs)]
    expect_word("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    extreme = shapes.minimum if policy == "not_larger" else shapes.maximum
    combine = ops.minimum if policy == "not_larger" else ops.maximum
    scale = reduce(combine, (as_real(new) / as_real(old) for new, old in pairs))

    def scaled(size: Dim) -> Dim:
        halves_up = (
            new if old == size else (2 * new * size + old) // (2 * old) for new, old in pairs
        )
        return extreme(*halves_up)

    return [ResizedAxis(index, x.shape[index], scaled(x.shape[index]), scale) for index in indices]


def _by_scale(index: int, old: Dim, scale: float | Tensor) -> ResizedAxis:
    """The new size is the floor of a product in float32, as in ONNX's own shape inference."""
    if isinstance(scale, Tensor):
        ops.require_all(scale > 0, "a scale must be positive")
    elif not 0 < scale < np.inf:
        raise ShapeError(f"a scale must be positive, not {scale}")
    elif fraction := _as_fraction(scale):
        return ResizedAxis(index, old, old * fraction.numerator // fraction.denominator, scale)
    return ResizedAxis(index, old, (as_tensor(old, FLOAT32) * scale).cast(INT64).dim(0), scale)


@lru_cache(maxsize=256)
def _as_fraction(scale: float) -> Fraction | None:
    """A simple fraction that gives the sizes which the rounded product gives."""
    fraction = Fraction(scale).limit_denominator(1024)
    if fraction == scale:
        return fraction
    sizes = np.arange(2**16)
    rounded = np.floor(sizes.astype(np.float32) * np.float32(scale))
    agrees = np.array_equal(rounded, sizes * fraction.numerator // fraction.denominator)
    return fraction if agrees and np.float32(fraction) == scale else None


def _cropped(axis: ResizedAxis, start: float | Tensor, end: float | Tensor) -> ResizedAxis:
    known = isinstance(start, float) and isinstance(end, float)
    if known and (start, end) == (0, 1) and _is_unchanged(axis):
        return axis
    return ResizedAxis(
        axis.index, axis.old, axis.new, axis.top, axis.bottom, (as_real(start), as_real(end))
    )


def _stretches(plan: Sequence[ResizedAxis]) -> bool:
    """Whether the sizes alone give the scales."""
    return all(not isinstance(a.top, Tensor | float) and a.bottom == a.old for a in plan)


def _is_unchanged(axis: ResizedAxis) -> bool:
    if axis.region or isinstance(axis.top, Tensor):
        return False
    return axis.new == axis.old and axis.top == axis.bottom
