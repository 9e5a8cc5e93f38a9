"""The magnitude against which the error of each float is judged.

Its own will not do, for a sum that cancels keeps the rounding error of its terms. Nor will the
largest of its tensor: a detector's boxes would excuse any score, and one masked logit all others.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from onnxsmith.core.dtypes import Array, DType

#: A type that is not listed is a narrower float.
_TOLERANCES = {"float64": 1e-5, "float32": 1e-3, "float16": 1e-2, "bfloat16": 5e-2}
_COARSEST = 0.25
#: Engines approximate Sigmoid, Tanh and Erf to about this absolute error.
ABSOLUTE_ERROR = 5e-7
#: The median of fewer elements may be small by chance.
_FEWEST_IN_SLICE = 8
#: Elements that are this many times smaller than the small ones have a scale of their own.
_APART = 32
#: The ratio of two neighbours in size that belong to different kinds of value.
_GAP = 1000
#: As a share of the median: what arithmetic in float64 leaves of a zero.
_RESIDUE = 1e-12
#: The same for float32. Values of that size may also be meant, if they fill a slice.
_ROUNDING = 1e-8, 1e-5


def float_info(dtype: DType) -> np.finfo[Any]:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def default_tolerance(dtype: DType) -> float:
    return _TOLERANCES.get(dtype.name, _COARSEST)


def element_scales(magnitudes: Array, dtype: DType) -> Array:
    """Each element's own magnitude, or that of the small ones around it if that is more.

    The magnitudes are float64, with 0 for what is not finite.
    """
    least = ABSOLUTE_ERROR / default_tolerance(dtype)
    values, counts = np.unique(magnitudes[magnitudes > 0], return_counts=True)
    ordered = np.repeat(values, np.where(counts > counts.sum() / 20, 1, counts))  # A mask is one.
    if not ordered.size:
        return np.full(magnitudes.shape, least)
    median, largest = ordered[(ordered.size - 1) // 2], ordered[-1]
    ordered = ordered[ordered > median * _RESIDUE]
    below_gap = _below_gap(ordered)
    if _ROUNDING[0] < below_gap / median < _ROUNDING[1]:
        ordered, below_gap = ordered[ordered > below_gap], 0
    floor = np.asarray(min(8 * ordered[ordered.size // 10], largest))
    lowest = np.where((magnitudes > 0) & (magnitudes <= below_gap), below_gap, 0)
    for typical in (*_slice_medians(magnitudes), lowest):
        is_apart = (typical > median * _RESIDUE) & (typical < floor / _APART)
        floor = np.where(is_apart, 2 * typical, floor)
    least = max(min(least, largest), float(float_info(dtype).tiny))
    return np.asarray(np.maximum(magnitudes, np.maximum(floor, least)))


def largest_magnitude(magnitudes: Array, dtype: DType) -> Array:
    """One scale for all elements: it suits a measure of drift, and no verdict."""
    return np.full(magnitudes.shape, max(magnitudes.max(initial=0), ABSOLUTE_ERROR))


def _slice_medians(magnitudes: Array) -> Iterator[Array]:
    """For each axis, the median at each of its positions."""
    for axis, size in enumerate(magnitudes.shape):
        if 1 < size <= magnitudes.size // _FEWEST_IN_SLICE:
            others = tuple(other for other in range(magnitudes.ndim) if other != axis)
            yield np.median(magnitudes, others, keepdims=True)


def _below_gap(ordered: Array) -> float:
    """The last value before the first wide gap, or 0. One value alone may be there by chance."""
    gaps = np.flatnonzero(ordered[2:] / _GAP > ordered[1:-1])
    return float(ordered[gaps[0] + 1]) if gaps.size else 0
