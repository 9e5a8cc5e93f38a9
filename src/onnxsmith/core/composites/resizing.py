"""Resizing. Every mode is separable, so it works on one axis after another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites.definition import composite
from onnxsmith.core.composites.interpolation import (
    SUPPORT,
    Tap,
    filter_weight,
    neighbours,
    padded,
    total,
    whole,
    working_type,
)
from onnxsmith.core.dtypes import FLOAT32, FLOAT64, is_integer, limits
from onnxsmith.core.tensor import Operand, Tensor, as_tensor
from onnxsmith.shapes import Dim, Shape, typical

_CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_SHIFTED = ("asymmetric", "tf_half_pixel_for_nn")
COORDINATES = (*_CENTRED, *_SHIFTED, "align_corners", "tf_crop_and_resize")
ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: ops.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: ops.floor(x + 0.5),
    "floor": ops.floor,
    "ceil": ops.ceil,
}


@dataclass(frozen=True)
class ResizedAxis:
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
        return as_real(self.top), as_real(self.bottom)

    def along(self, vector: Tensor, x: Tensor) -> Tensor:
        """Line up a tensor whose first axis is this one with `x`."""
        return vector.unsqueeze(*range(vector.rank, x.rank - self.index))


@dataclass(frozen=True)
class Resampling:
    mode: str
    coordinates: str
    rounding: str
    cubic_a: float
    antialias: bool
    exclude_outside: bool

    def apply(self, x: Tensor, axes: Sequence[ResizedAxis], fill: float = 0.0) -> Tensor:
        if not axes:
            return x
        y = x if self.mode == "nearest" else x.cast(working_type(x.dtype))
        nearest = axes if self.mode == "nearest" else ()
        repeats = {axis.index: count for axis in nearest if (count := self._repeats(axis))}
        for axis in sorted(axes, key=_cheapest_first):
            filled = shapes.ge(axis.old, 1) | shapes.eq(axis.new, 0)
            ops.require(filled, f"axis {axis.index} is empty, and cannot be made longer")
            if axis.index not in repeats:
                y = self._nearest(y, axis) if nearest else self._filtered(y, axis)
        y = _repeated(y, repeats)
        for axis in (axis for axis in axes if axis.region):
            source = self._sources(axis)
            outside = axis.along((source < 0) | (source > axis.old - 1), y)
            y = ops.where(outside, as_tensor(fill).cast(y.dtype), y)
        if y.dtype != x.dtype and is_integer(x.dtype):
            y = ops.clamp(ops.round(y), *map(float, limits(x.dtype)))
        return y.cast(x.dtype)

    def _sources(self, axis: ResizedAxis) -> Tensor:
        """The coordinate in the input of each element of the result."""
        place, (top, bottom) = ops.iota(axis.new).cast(FLOAT64), axis.ratio()
        old, new = as_real(axis.old), as_real(axis.new)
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

    def _nearest(self, x: Tensor, axis: ResizedAxis) -> Tensor:
        index = whole(ROUNDINGS[self.rounding](self._sources(axis)))
        return ops.gather(x, ops.clamp(index, 0, axis.old - 1), axis=axis.index)

    def _repeats(self, axis: ResizedAxis) -> int | None:
        """How often each element is repeated, if that is all that happens."""
        count = shapes.exact_div(axis.new, axis.old)
        if not isinstance(count, int) or isinstance(axis.top, Tensor):
            return None
        exact = axis.top == count * axis.bottom
        centred = self.coordinates in _CENTRED and self.rounding.startswith("round")
        shifted = self.coordinates in _SHIFTED and self.rounding == "floor"
        return count if exact and (centred or shifted) else None

    def _filtered(self, x: Tensor, axis: ResizedAxis) -> Tensor:
        if self.antialias and shapes.gt(axis.new, axis.old).holds is not True:
            return self._antialiased(x, axis)
        padding = "zeros" if self.exclude_outside else "border"
        taps = neighbours(self._sources(axis), axis.old, self.mode, padding, self.cubic_a)
        weights = [_weight_inside(tap) for tap in taps]
        if self.exclude_outside:
            weights = [weight / total(weights) for weight in weights]
        values = [ops.gather(x, tap.index, axis=axis.index) for tap in taps]
        return total([v * axis.along(w.cast(x.dtype), x) for v, w in zip(values, weights)])

    def _antialiased(self, x: Tensor, axis: ResizedAxis) -> Tensor:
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


def as_real(value: Operand) -> Tensor:
    return as_tensor(value, FLOAT64).cast(FLOAT64)


def _cheapest_first(axis: ResizedAxis) -> tuple[bool, int]:
    """A gather along an outer axis copies whole runs, so that goes where the data is largest."""
    grows = typical(axis.new) > typical(axis.old)
    return grows, -axis.index if grows else axis.index


def _repeated(x: Tensor, repeats: dict[int, int]) -> Tensor:
    groups = [(n, repeats[axis]) if axis in repeats else (n,) for axis, n in enumerate(x.shape)]
    single = x.reshape([n for group in groups for n in (group[0], 1)[: len(group)]])
    spread = single.broadcast_to([n for group in groups for n in group])
    return spread.reshape([shapes.product(group) for group in groups])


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
        ResizedAxis(index, old, new, *((scales[index], 1) if scales else (new, old)))
        for index, (old, new) in enumerate(zip(x.shape, shape))
        if new != old or (scales and scales[index] != 1)
    ]
    method = Resampling(mode, coordinates, rounding, cubic_a, antialias, exclude_outside)
    return method.apply(x, axes)
