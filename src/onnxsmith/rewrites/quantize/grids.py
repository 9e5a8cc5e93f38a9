"""Scales and zero points for 8 bits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxsmith.core.dtypes import FLOAT32, INT8, UINT8, Array
from onnxsmith.rewrites.quantize.statistics import Histogram

#: How much of each end of the range is kept, in the trials.
_FRACTIONS = np.geomspace(1, 1 / 8, 73)
#: Clipping does more harm than rounding of the same energy: it always errs one way, it hits the
#: values that say most, and unseen inputs go further than the samples.
_CLIPPING_COST = 32
#: Any scale will do for zeros. The product of two of these is still a normal float32.
LEAST_SCALE = 2.0**-60


@dataclass(frozen=True)
class Grid:
    """The 256 values that an activation can take."""

    scale: Array
    #: Its type is that of the codes.
    zero: Array
    #: The mean square of the error, and of the activation.
    noise: float
    power: float


def fit_grid(histograms: Sequence[Histogram], symmetric: bool) -> Grid:
    """The grid of least square error: clipping the rarest values makes the steps finer for all."""
    values, shares = map(np.concatenate, zip(*(histogram.points() for histogram in histograms)))
    shares = shares / len(histograms)
    least, greatest = min(h.low for h in histograms), max(h.high for h in histograms)
    steps = 254 if symmetric else 255

    def best(lows: Array | float, highs: Array | float) -> tuple[float, float, float]:
        low, high = (x[:, None] for x in np.broadcast_arrays(lows, highs))
        rounding = np.minimum(values**2, ((high - low) / steps) ** 2 / 12)
        noise = (
            np.maximum(_CLIPPING_COST * (values - values.clip(low, high)) ** 2, rounding) @ shares
        )
        at = noise.argmin()
        return low[at, 0], high[at, 0], noise[at]

    if symmetric:
        peaks = max(-least, greatest) * _FRACTIONS
        low, high, noise = best(-peaks, peaks)
    else:
        low, high, noise = best(least, greatest * _FRACTIONS)
        low, high, noise = best(least * _FRACTIONS, high)
    scale = max((high - low) / steps, LEAST_SCALE) if high > low else 1.0
    zero = np.array(0, INT8) if symmetric else np.array(round(-low / scale), UINT8)
    return Grid(np.array(scale, FLOAT32), zero, noise, float(values**2 @ shares))


def round_weight(
    weight: Array, axis: int | None, least: Array | None = None
) -> tuple[Array, Array]:
    """Symmetric int8 codes, and a scale for each index of `axis` that broadcasts to them.

    `least` bounds the scale of each output channel. Groups of channels may share their scales.
    """
    others = tuple(at for at in range(weight.ndim) if at != axis)
    peaks = np.maximum(weight.max(others, keepdims=True), -weight.min(others, keepdims=True))
    scale = np.maximum(peaks / 127, LEAST_SCALE)
    if least is not None:
        scale = np.maximum(scale, least.reshape(-1, *scale.shape).max(0))
    steps = weight / (scale := scale.astype(FLOAT32))
    return np.rint(steps, out=steps).astype(INT8), scale


def unsigned(codes: Array) -> Array:
    """int8 as uint8, for a zero point that is 128 greater."""
    return np.asarray(codes.view(UINT8) ^ 128, UINT8)
