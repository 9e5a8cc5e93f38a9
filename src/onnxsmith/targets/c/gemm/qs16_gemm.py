"""Packs for `qs16_gemm.h`."""

from __future__ import annotations

from onnxsmith.core.dtypes import INT16
from onnxsmith.targets.c.gemm.integer_tile import word_panels
from onnxsmith.targets.c.gemm.operands import Operands, Packed
from onnxsmith.targets.c.target import Target


def pack(operands: Operands, target: Target) -> Packed:
    return Packed(word_panels(operands, INT16, target), depth_unit=2)
