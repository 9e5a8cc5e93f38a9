"""The magnitude against which the error of each float is judged.

Its own will not do, for a sum that cancels keeps the rounding error of its terms. Nor will the
largest of its tensor: a detector's boxes would excuse any score, and one masked logit all others.
"""

from __future__ import annotations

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


def float_info(dtype: DType) -> np.finfo[Any]:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def default_tolerance(dtype: DType) -> float:
    return _TOLERANCES.get(dtype.name, _COARSEST)


def element_scales(magnitudes: Array, dtype: DType) -> Array:
    """Each element's own magnitude, or that of the small ones around it if that is more.

    The magnitudes are float64, with 0 for what is not finite.
    """
    least = ABSOLUTE_ERROR / default_tolerance(dtype)
    distinct = np.unique(magnitudes[magnitudes > 0])  # A mask's one value counts once.
    if not distinct.size:
        return np.full(magnitudes.shape, least)
    low, median, largest = np.quantile(distinct, [0.1, 0.5, 1], method="lower")
    floor = np.asarray(np.clip(4 * low, median / 100, largest))
    for axis, size in enumerate(magnitudes.shape):
        if 1 < size <= magnitudes.size // _FEWEST_IN_SLICE:
            others = tuple(other for other in range(magnitudes.ndim) if other != axis)
            typical = np.median(magnitudes, others, keepdims=True)
            # A slice of zeros, or of what rounding has left of them, has no scale of its own.
            floor = np.minimum(floor, np.where(typical > median * 1e-7, 2 * typical, np.inf))
    least = max(min(least, largest), float(float_info(dtype).tiny))
    return np.asarray(np.maximum(magnitudes, np.maximum(floor, least)))


def largest_magnitude(magnitudes: Array, dtype: DType) -> Array:
    """One scale for all elements: it suits a measure of drift, and no verdict."""
    return np.full(magnitudes.shape, max(magnitudes.max(initial=0), ABSOLUTE_ERROR))
