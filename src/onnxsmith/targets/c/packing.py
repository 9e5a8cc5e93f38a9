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
    panels, zeros = ceil_div(columns, width), [0] * len(leading)
    padded = ops.pad(matrices, [*zeros, 0], [*zeros, panels * width - columns])
    return padded.reshape([*leading, panels, width]).move_axis(-2, -3)
