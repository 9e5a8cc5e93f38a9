"""Packs for `f32_gemm.h`."""

from __future__ import annotations

from onnxsmith.targets.c import packing
from onnxsmith.targets.c.gemm.operands import Operands, Packed
from onnxsmith.targets.c.target import Target


def pack(operands: Operands, target: Target) -> Packed:
    return Packed(packing.pack(operands.weights, target))
