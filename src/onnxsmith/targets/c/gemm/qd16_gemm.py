"""Packs for `qd16_gemm.h`.

Fixed point gives all inputs of a segment the same absolute error, where float16 would give each
the same relative one. So each channel's usual magnitude moves from the weights to the input: an
input is then large only if it matters much to the result.
"""

from __future__ import annotations

import math

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT16, FLOAT32, INT16, UINT32, Array
from onnxsmith.core.graph import Primitive, TensorType
from onnxsmith.core.tensor import emit, fixed
from onnxsmith.targets.c import packing
from onnxsmith.targets.c.gemm.f32_qw_gemm import holds_codes
from onnxsmith.targets.c.gemm.operands import Operands, Packed
from onnxsmith.targets.c.target import Target

INSTRUCTIONS = "int16 pairs", "float16 pairs"
#: As in `qd16_tile.h`.
_LONGEST_SEGMENT = 1024
#: With the rows' norm there, a sum stays within int32, or within float16.
_COLUMN_NORMS = {False: 65_500, True: 256}
#: With fewer inputs or outputs, rounding the input takes about as long as it saves.
_LEAST_SIDE = 48
#: A matrix is sparse if this share of it is this much smaller than is usual in its column.
_SPARSE_SHARE, _NEGLIGIBLE = 0.4, 1 / 32
_LEAST_FACTOR = 2.0**-30


def pack(operands: Operands, target: Target) -> Packed | None:
    w = operands.weights
    if not target.fast or not w.is_constant or not operands.has_own_runs or holds_codes(w):
        return None
    *groups, depth, columns = map(fixed, w.shape)
    channels = depth // operands.taps
    if math.prod(groups) != 1 or min(channels, columns) < _LEAST_SIDE:
        return None
    taps = w.cast(FLOAT32).reshape([operands.taps, channels, columns])
    if (found := _channel_factors(taps.value())) is None:
        return None
    segment, factors = segment_length(channels, _LONGEST_SEGMENT, target), ops.constant(found)
    halves = "float16 pairs" in target.instructions
    words = emit(_NARROW, taps, factors, segment=segment, lanes=target.level.lanes, halves=halves)
    scratch = fixed(words.shape[0]) // operands.taps
    return Packed(
        packing.pack(words, target), {"factors": factors, "segment": segment}, scratch=scratch
    )


def relative_cost(channels: int, columns: int, target: Target) -> float:
    """The time of a direct convolution over that in float32, for other methods to beat."""
    is_narrow = target.fast and not target.instructions.isdisjoint(INSTRUCTIONS)
    return 0.7 if is_narrow and min(channels, columns) >= _LEAST_SIDE else 1


def segment_length(depth: int, longest: int, target: Target) -> int:
    """Of as few equal segments as will do."""
    unit = max(2 * target.level.lanes, 8)
    return math.ceil(depth / math.ceil(depth / longest) / unit) * unit


def _channel_factors(taps: Array) -> Array | None:
    """How large each channel's weights are, or None if the layer is ill-conditioned.

    A sparse matrix, such as a filter bank, may take a small output from small inputs alone, which
    the other inputs' rounding would drown. Whole weights may count, and be tested for equality.
    """
    sizes = np.abs(taps)
    peaks = sizes.max((0, 1))
    if not np.isfinite(peaks).all() or all(np.array_equal(t, np.round(t)) for t in taps[0]):
        return None
    sizes /= np.where(peaks > 0, peaks, 1)
    factors = sizes.mean((0, 2))
    factors = np.where(factors > 0, np.maximum(factors / factors.max(), _LEAST_FACTOR), 0)
    columns = np.flatnonzero(peaks)
    sample = sizes[..., columns[:: math.ceil(len(columns) / 256)]][:, factors > 0]
    sample /= factors[factors > 0, None]
    usual = np.sqrt(np.square(sample).mean((0, 1)))
    return (
        None if (sample < _NEGLIGIBLE * usual).mean() > _SPARSE_SHARE else factors.astype(FLOAT32)
    )


def _narrow_type(
    taps: TensorType, factors: TensorType, *, segment: int, lanes: int, halves: bool
) -> TensorType:
    count, channels, columns = map(fixed, taps.shape)
    return TensorType(UINT32, (count * math.ceil(channels / segment) * (segment // 2 + 1), columns))


def _narrow(taps: Array, factors: Array, *, segment: int, lanes: int, halves: bool) -> Array:
    count, channels, columns = taps.shape
    values = np.zeros((count, math.ceil(channels / segment) * segment, columns), FLOAT32)
    np.divide(taps, np.where(factors > 0, factors, 1)[:, None], values[:, :channels])
    values = values.reshape(-1, segment, columns)
    peaks = np.maximum(values.max(1, keepdims=True), -values.min(1, keepdims=True))
    values /= np.where(peaks > 0, peaks, 1)
    norms = np.sqrt(np.einsum("skc,skc->sc", values, values))[:, None]
    steps = np.maximum(norms / _COLUMN_NORMS[halves], np.float32(1 / 32_767))
    values /= steps
    narrow = values.astype(FLOAT16) if halves else np.rint(values, values).astype(INT16)
    pairs = narrow.view(np.uint16).reshape(len(values), -1, 2, lanes * columns)
    words = (pairs[:, :, 1].astype(UINT32) << 16 | pairs[:, :, 0]).reshape(len(values), -1, columns)
    return np.concatenate([words, (steps * peaks).view(UINT32)], 1).reshape(-1, columns)


#: [taps, channels, columns] as [taps*segments*(words + 1), columns]. It is only ever folded.
_NARROW = Primitive("narrow_columns", _narrow_type, _narrow)
