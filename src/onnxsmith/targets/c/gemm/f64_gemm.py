"""Packs for `f64_gemm.h`."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.targets.c.gemm.operands import Operands, Packed
from onnxsmith.targets.c.target import Target


def pack(operands: Operands, target: Target) -> Packed | None:
    width = target.level.panel // 2
    padded = ops.pad_to_multiple(operands.weights, -1, width)
    panels = padded.reshape([*padded.shape[:-1], padded.shape[-1] // width, width])
    return Packed(panels.move_axis(-2, -3))
