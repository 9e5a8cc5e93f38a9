"""Weights as the float32 register tile reads them. See `tile.h`."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.tensor import Tensor
from onnxsmith.shapes import ceil_div
from onnxsmith.targets.c.target import Target


def pack(matrices: Tensor, target: Target) -> Tensor:
    """[..., depth, columns] as [..., panels, depth, panel width]."""
    *leading, columns = matrices.shape
    width = target.level.panel
    padded = ops.pad_to_multiple(matrices, -1, width)
    return padded.reshape([*leading, ceil_div(columns, width), width]).move_axis(-2, -3)
