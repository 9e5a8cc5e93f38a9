"""Packs for `qu8_gemm_maddubs.h`, with how large inputs may be before its int16 sums overflow."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import Array
from onnxsmith.targets.c.gemm import qx8_gemm
from onnxsmith.targets.c.gemm.integer_tile import RUN_WORDS
from onnxsmith.targets.c.gemm.operands import Operands, Packed
from onnxsmith.targets.c.target import Target

#: The kernel's unit for a sum of squares.
_ENERGY_UNIT = 2048
_LARGEST_SUM = 2**15 - 1
#: How far from their zero point the codes of a calibrated model lie, generously.
_USUAL_SPREAD = 40


def pack(operands: Operands, target: Target) -> Packed | None:
    if (packed := qx8_gemm.pack(operands, target)) is None:
        return None
    energies, safe_pairs = _limits(packed.weights.value())
    usual = 2 * RUN_WORDS * (operands.zero_point + _USUAL_SPREAD) ** 2 / _ENERGY_UNIT
    if not safe_pairs and np.median(energies) < usual:
        return None  # Most runs would take the slow way, and int16 values are quicker than that.
    return replace(packed, parameters={"limits": ops.constant(energies), "safe_pairs": safe_pairs})


def _limits(panels: Array) -> tuple[Array, bool]:
    """The greatest safe energies, as [groups, panels, runs], and whether any two products fit."""
    groups, count, words, width, _ = panels.shape
    runs = panels.reshape(groups, count, words // RUN_WORDS, RUN_WORDS, 2 * width, 2)
    first, second = runs[..., 0].astype(np.int16), runs[..., 1].astype(np.int16)
    # Inputs are not negative, so weights of opposite signs never add up.
    squares = 1
    for part in np.maximum, np.minimum:
        pairs = np.square(part(first, 0)).view(np.uint16) + np.square(part(second, 0)).view(
            np.uint16
        )
        squares = np.maximum(squares, pairs.sum(3, np.int32).max(3))
    energies = np.minimum(_LARGEST_SUM**2 // _ENERGY_UNIT // squares, 255).astype(np.uint8)
    return energies, 255 * int(np.abs(first + second).max(initial=0)) <= _LARGEST_SUM
