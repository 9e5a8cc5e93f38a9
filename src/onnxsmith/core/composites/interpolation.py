"""Reading a tensor between its elements: the filters, and the elements that they weigh."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, FLOAT64, INT64, DType, is_float, wide_float
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.shapes import Dim

#: How many elements each filter reads on either side of a coordinate.
SUPPORT = {"linear": 1, "cubic": 2}
#: Coordinates stop here, far outside any tensor, so that they convert to integers safely.
_FAR = 2.0**40


@dataclass(frozen=True)
class Tap:
    """A neighbour along one axis. Its index is in range; `inside` is false if it was not."""

    index: Tensor
    weight: Tensor
    inside: Tensor | None = None


def working_type(dtype: DType) -> DType:
    """The float in which elements of this type are interpolated."""
    return dtype if is_float(dtype) else FLOAT32 if dtype.itemsize < 4 else FLOAT64


def whole(coordinate: Tensor) -> Tensor:
    """A float that holds an integer, or an infinity or NaN, as an int64."""
    wide = coordinate.cast(wide_float(coordinate.dtype))
    return ops.where(wide > -_FAR, ops.minimum(wide, _FAR), -_FAR).cast(INT64)


def filter_weight(mode: str, distance: Tensor, cubic_a: float = -0.75) -> Tensor:
    """The triangle, or Keys' cubic convolution kernel."""
    d = abs(distance)
    if mode == "linear":
        return ops.maximum(1 - d, 0)
    near = ((cubic_a + 2) * d - (cubic_a + 3)) * d * d + 1
    far = cubic_a * (d - 1) * (d - 2) * (d - 2)
    return ops.where(d <= 1, near, ops.where(d >= 2, 0, far))


def neighbours(
    coordinate: Tensor, size: Dim, mode: str, padding: str, cubic_a: float = -0.75
) -> list[Tap]:
    """The taps of a "linear" or "cubic" filter along an axis of this size."""
    base = ops.floor(coordinate)
    index, fraction = whole(base), coordinate - base
    return [
        padded(Tap(index + step, filter_weight(mode, fraction - step, cubic_a)), size, padding)
        for step in range(1 - SUPPORT[mode], 1 + SUPPORT[mode])
    ]


def padded(tap: Tap, size: Dim, padding: str) -> Tap:
    """Bring a tap into range.

    Beyond the ends lie "zeros" or the "border", or the axis is mirrored there: about its outer
    "edges", or about the "centres" of its last elements.
    """
    index = tap.index
    if padding == "edges":
        index = index % (2 * size)
        return Tap(ops.minimum(index, as_tensor(2 * size - 1) - index), tap.weight)
    if padding == "centres":
        return Tap(reflected(index, size), tap.weight)
    inside = (index >= 0) & (index < size) if padding == "zeros" else None
    return Tap(ops.clamp(index, 0, size - 1), tap.weight, inside)


def reflected(index: Tensor, size: Dim) -> Tensor:
    """Mirror an index into range, about the first and the last element."""
    period = shapes.maximum(2 * size - 2, 1)
    return ops.minimum(index % period, period - index % period)


def corners(x: Tensor, leading: Sequence[Tensor], axes: Sequence[Sequence[Tap]]) -> list[Tensor]:
    """The weighted value for each choice of one tap on every axis. Their sum is the sample.

    `x` is [*leading, *axes, channels]. The indices broadcast, and the results end in channels.
    """
    terms = []
    for taps in itertools.product(*axes):
        weight = reduce(Tensor.__mul__, (tap.weight for tap in taps)).cast(x.dtype)
        term = ops.gather(x, *leading, *(tap.index for tap in taps)) * weight[..., None]
        if flags := [tap.inside for tap in taps if tap.inside is not None]:
            term = ops.where(reduce(Tensor.__and__, flags)[..., None], term, 0)
        terms.append(term)
    return terms


def total(terms: Sequence[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])
