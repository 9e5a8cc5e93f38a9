"""Resize. Every mode is separable, so it works on one axis after another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites import composite
from onnxsmith.core.dtypes import FLOAT32, FLOAT64, INT64, is_integer, limits
from onnxsmith.core.tensor import Operand, Tensor, as_tensor
from onnxsmith.errors import ModelError, ShapeError
from onnxsmith.operators.arguments import distinct_axes, expect_word, scalars
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.interpolation import (
    SUPPORT,
    Tap,
    filter_weight,
    neighbours,
    padded,
    total,
    whole,
    working_type,
)
from onnxsmith.shapes import Dim, Shape

_CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_SHIFTED = ("asymmetric", "tf_half_pixel_for_nn")
_COORDINATES = (*_CENTRED, *_SHIFTED, "align_corners", "tf_crop_and_resize")
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: ops.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: ops.floor(x + 0.5),
    "floor": ops.floor,
    "ceil": ops.ceil,
}


@dataclass(frozen=True)
class _Axis:
    """What becomes of one axis."""

    index: int
    old: Dim
    new: Dim
    #: The scale as a quotient, which keeps exact the coordinates that fall between two elements.
    top: Operand
    bottom: Operand = 1
    #: The start and the end of the region to crop.
    region: tuple[Tensor, Tensor] | None = None

    def ratio(self) -> tuple[Tensor, Tensor]:
        return _real(self.top), _real(self.bottom)

    def along(self, vector: Tensor, x: Tensor) -> Tensor:
        """Line up a tensor whose first axis is this one with `x`."""
        return vector.unsqueeze(*range(vector.rank, x.rank - self.index))


@dataclass(frozen=True)
class _Method:
    mode: str
    coordinates: str
    rounding: str
    cubic_a: float
    antialias: bool
    exclude_outside: bool

    def __post_init__(self) -> None:
        expect_word("mode", self.mode, "nearest", *SUPPORT)
        expect_word("coordinate_transformation_mode", self.coordinates, *_COORDINATES)
        expect_word("nearest_mode", self.rounding, *_ROUNDINGS)

    def apply(self, x: Tensor, axes: Sequence[_Axis], fill: float = 0.0) -> Tensor:
        if not axes:
            return x
        y = x if self.mode == "nearest" else x.cast(working_type(x.dtype))
        for axis in axes:
            filled = shapes.ge(axis.old, 1) | shapes.eq(axis.new, 0)
            ops.require(filled, f"axis {axis.index} is empty, and cannot be made longer")
            y = self._nearest(y, axis) if self.mode == "nearest" else self._filtered(y, axis)
        for axis in (axis for axis in axes if axis.region):
            source = self._sources(axis)
            outside = axis.along((source < 0) | (source > axis.old - 1), y)
            y = ops.where(outside, as_tensor(fill).cast(y.dtype), y)
        if y.dtype != x.dtype and is_integer(x.dtype):
            y = ops.clamp(ops.round(y), *map(float, limits(x.dtype)))
        return y.cast(x.dtype)

    def _sources(self, axis: _Axis) -> Tensor:
        """The coordinate in the input of each element of the result."""
        place, (top, bottom) = ops.iota(axis.new).cast(FLOAT64), axis.ratio()
        old, new = _real(axis.old), _real(axis.new)
        if axis.region:
            start, end = axis.region
            span = (end - start) * (old - 1)
            return start * (old - 1) + ops.where(new > 1, place * span / (new - 1), span / 2)
        if self.coordinates in ("align_corners", "tf_crop_and_resize"):
            return place * (old - 1) / ops.maximum(new - 1, 1)
        if self.coordinates == "half_pixel_symmetric":
            source = old / 2 + (place + 0.5 - new / 2) * bottom / top
        else:
            source = (place if self.coordinates == "asymmetric" else place + 0.5) * bottom / top
        if self.mode == "nearest" and isinstance(axis.top, float | Tensor):
            # A scale is good to float32 only: 3/0.6 is meant to be 5, not just below it.
            source = source.cast(FLOAT32).cast(FLOAT64)
        if self.coordinates == "pytorch_half_pixel":
            return ops.where(new > 1, source - 0.5, 0)
        return source - 0.5 if self.coordinates in _CENTRED else source

    def _nearest(self, x: Tensor, axis: _Axis) -> Tensor:
        if repeats := self._repeats(axis):
            before, after = x.shape[: axis.index], x.shape[axis.index + 1 :]
            spread = x.unsqueeze(axis.index + 1).broadcast_to([*before, axis.old, repeats, *after])
            return spread.reshape([*before, axis.new, *after])
        index = whole(_ROUNDINGS[self.rounding](self._sources(axis)))
        return ops.gather(x, ops.clamp(index, 0, axis.old - 1), axis=axis.index)

    def _repeats(self, axis: _Axis) -> int | None:
        """How often each element is repeated, if that is all that happens."""
        count = shapes.exact_div(axis.new, axis.old)
        if not isinstance(count, int) or isinstance(axis.top, Tensor):
            return None
        exact = axis.top == count * axis.bottom
        centred = self.coordinates in _CENTRED and self.rounding.startswith("round")
        shifted = self.coordinates in _SHIFTED and self.rounding == "floor"
        return count if exact and (centred or shifted) else None

    def _filtered(self, x: Tensor, axis: _Axis) -> Tensor:
        if self.antialias and shapes.gt(axis.new, axis.old).holds is not True:
            return self._antialiased(x, axis)
        padding = "zeros" if self.exclude_outside else "border"
        taps = neighbours(self._sources(axis), axis.old, self.mode, padding, self.cubic_a)
        weights = [_weight_inside(tap) for tap in taps]
        if self.exclude_outside:
            weights = [weight / total(weights) for weight in weights]
        values = [ops.gather(x, tap.index, axis=axis.index) for tap in taps]
        return total([v * axis.along(w.cast(x.dtype), x) for v, w in zip(values, weights)])

    def _antialiased(self, x: Tensor, axis: _Axis) -> Tensor:
        """The filter widens as the scale shrinks, so the number of its taps is a size."""
        support, (top, bottom) = SUPPORT[self.mode], axis.ratio()
        # However the new size was rounded, the scale is at least (new - 1/2)/old.
        widest = shapes.ceil_div(2 * support * axis.old, shapes.maximum(2 * axis.new - 1, 1))
        radius = shapes.maximum(widest, support)
        source = self._sources(axis)[:, None]
        index = whole(ops.floor(source)) + (ops.iota(2 * radius) + (1 - radius))
        distance = (index.cast(FLOAT64) - source) * ops.minimum(top / bottom, 1)
        tap = Tap(index, filter_weight(self.mode, distance, self.cubic_a))
        tap = padded(tap, axis.old, "zeros" if self.exclude_outside else "border")
        weights = _weight_inside(tap)
        weights = (weights / ops.sum(weights, 1, keepdims=True)).cast(x.dtype)
        values = ops.gather(x, tap.index, axis=axis.index)
        return ops.sum(values * axis.along(weights, values), axis.index + 1)


def _real(value: Operand) -> Tensor:
    return as_tensor(value, FLOAT64).cast(FLOAT64)


def _weight_inside(tap: Tap) -> Tensor:
    return tap.weight if tap.inside is None else ops.where(tap.inside, tap.weight, 0)


@composite
def resize(
    x: Tensor,
    *,
    shape: Shape,
    scales: tuple[float, ...] | None,
    mode: str,
    coordinates: str,
    rounding: str,
    cubic_a: float,
    antialias: bool,
    exclude_outside: bool,
) -> Tensor:
    """Resize to `shape`. `scales`, one for each axis, are given if the sizes came from them."""
    axes = [
        _Axis(index, old, new, *((scales[index], 1) if scales else (new, old)))
        for index, (old, new) in enumerate(zip(x.shape, shape))
        if new != old or (scales and scales[index] != 1)
    ]
    method = _Method(mode, coordinates, rounding, cubic_a, antialias, exclude_outside)
    return method.apply(x, axes)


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
    return _Method(**options).apply(x, moved, extrapolation_value)


def _elements(vector: Tensor) -> list[float | Tensor]:
    """Those that are known are numbers."""
    return [float(x.value()) if x.is_constant else x for x in scalars(vector)]


def _by_sizes(x: Tensor, indices: list[int], wanted: list[Dim], policy: str) -> list[_Axis]:
    pairs = [(new, x.shape[index]) for index, new in zip(indices, wanted)]
    if policy == "stretch":
        return [_Axis(index, old, new, new, old) for index, (new, old) in zip(indices, pairs)]
    expect_word("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    extreme = shapes.minimum if policy == "not_larger" else shapes.maximum
    combine = ops.minimum if policy == "not_larger" else ops.maximum
    scale = reduce(combine, (_real(new) / _real(old) for new, old in pairs))

    def scaled(size: Dim) -> Dim:
        halves_up = (
            new if old == size else (2 * new * size + old) // (2 * old) for new, old in pairs
        )
        return extreme(*halves_up)

    return [_Axis(index, x.shape[index], scaled(x.shape[index]), scale) for index in indices]


def _by_scale(index: int, old: Dim, scale: float | Tensor) -> _Axis:
    """The new size is the floor of a product in float32, as in ONNX's own shape inference."""
    if isinstance(scale, Tensor):
        ops.require_all(scale > 0, "a scale must be positive")
    elif not 0 < scale < np.inf:
        raise ShapeError(f"a scale must be positive, not {scale}")
    elif fraction := _as_fraction(scale):
        return _Axis(index, old, old * fraction.numerator // fraction.denominator, scale)
    return _Axis(index, old, (as_tensor(old, FLOAT32) * scale).cast(INT64).dim(0), scale)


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


def _cropped(axis: _Axis, start: float | Tensor, end: float | Tensor) -> _Axis:
    known = isinstance(start, float) and isinstance(end, float)
    if known and (start, end) == (0, 1) and _is_unchanged(axis):
        return axis
    return _Axis(axis.index, axis.old, axis.new, axis.top, axis.bottom, (_real(start), _real(end)))


def _stretches(plan: Sequence[_Axis]) -> bool:
    """Whether the sizes alone give the scales."""
    return all(not isinstance(a.top, Tensor | float) and a.bottom == a.old for a in plan)


def _is_unchanged(axis: _Axis) -> bool:
    if axis.region or isinstance(axis.top, Tensor):
        return False
    return axis.new == axis.old and axis.top == axis.bottom
