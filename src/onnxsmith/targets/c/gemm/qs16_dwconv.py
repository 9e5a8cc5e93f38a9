"""Packs for `qs16_dwconv.h`."""

from __future__ import annotations

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import INT16, INT32
from onnxsmith.targets.c.gemm.operands import Operands, Packed
from onnxsmith.targets.c.target import Target


def pack(operands: Operands, target: Target) -> Packed:
    """The weights are [taps, channels]."""
    lanes = target.level.lanes
    whole = ops.pad_to_multiple(operands.weights, 1, 2 * lanes)
    pairs = whole.reshape([operands.taps, -1, 1, lanes, 2])
    # For each tap, words that pick the even channels, and words that pick the odd ones.
    picks = pairs * ops.constant(np.eye(2)[:, None], INT32)
    return Packed(picks.cast(INT16), depth_unit=2 * lanes)
