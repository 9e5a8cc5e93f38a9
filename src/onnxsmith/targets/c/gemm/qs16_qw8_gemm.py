"""Packs for `qs16_qw8_gemm.h`."""

from __future__ import annotations

from onnxsmith.core.dtypes import INT8, INT16
from onnxsmith.core.tensor import fixed
from onnxsmith.targets.c.gemm.integer_tile import fits, word_panels
from onnxsmith.targets.c.gemm.operands import Operands, Packed
from onnxsmith.targets.c.target import Target


def pack(operands: Operands, target: Target) -> Packed | None:
    if not fits(operands.weights, INT8):
        return None
    words = (fixed(operands.weights.shape[-2]) + 1) // 2 if operands.taps == 1 else 0
    return Packed(word_panels(operands, INT16, target).cast(INT8), depth_unit=2, scratch=words)
