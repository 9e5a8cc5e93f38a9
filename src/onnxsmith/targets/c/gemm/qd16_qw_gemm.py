"""Packs for `qd16_qw_gemm.h`."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from onnxsmith.core.tensor import fixed
from onnxsmith.passes.compressed import one_of_each
from onnxsmith.targets.c.gemm import f32_qw_gemm
from onnxsmith.targets.c.gemm.operands import Operands, Packed
from onnxsmith.targets.c.gemm.qd16_gemm import segment_length
from onnxsmith.targets.c.target import Target

#: Rounding the input and the panels pays only with this many inputs and outputs.
_LEAST_SIDE = 128
#: A float can hold the squares of weights whose scales are within this factor of 1.
_WIDEST_SCALE = 2.0**45


def pack(operands: Operands, target: Target) -> Packed | None:
    w = operands.weights
    parts = f32_qw_gemm.parts_of(w)
    if not parts or not all(part.is_quantised for part in parts):
        return None
    permitted = target.heap and not target.exact and all(part.is_tolerant for part in parts)
    if not (target.fast or permitted) or min(map(fixed, w.shape)) < _LEAST_SIDE:
        return None
    for part in parts:
        scales = np.abs(one_of_each(part.scale, [1, part.block(1)]).value())
        if not ((scales == 0) | ((scales > 1 / _WIDEST_SCALE) & (scales < _WIDEST_SCALE))).all():
            return None
    if (packed := f32_qw_gemm.pack(operands, target)) is None:
        return None
    depth = math.ceil(fixed(w.shape[0]) / packed.depth_unit) * packed.depth_unit
    # As `UNPACKED_DEPTH` in `weight_codes.h`.
    segment = segment_length(depth, 128 if target.level.panel > 16 else 768, target)
    scratch = max(math.ceil(depth / segment) * (segment // 2 + 1), depth)  # Or for few rows.
    return replace(packed, parameters={**packed.parameters, "segment": segment}, scratch=scratch)
