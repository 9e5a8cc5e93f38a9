"""How large the inputs may be before int16 sums of byte products overflow. See `bounded.h`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnxsmith.core.dtypes import Array

#: As in `integer.h`.
RUN_WORDS = 4
#: The kernel's unit for a sum of squares.
_ENERGY_UNIT = 2048
_LARGEST_SUM = 2**15 - 1
#: How far from their zero point the codes of a calibrated model lie, generously.
_USUAL_SPREAD = 40


class Limits(NamedTuple):
    #: [groups, panels, runs]
    energies: Array
    safe_pairs: bool

    def suit(self, zero: int) -> bool:
        """Whether bytes will beat int16 values, on unsigned codes with this zero point."""
        usual = 2 * RUN_WORDS * (zero + _USUAL_SPREAD) ** 2 / _ENERGY_UNIT
        return self.safe_pairs or bool(np.median(self.energies) >= usual)


def limits_of(panels: Array) -> Limits:
    """For int8 weights as [groups, panels, words, panel width, 4]."""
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
    return Limits(energies, 255 * int(np.abs(first + second).max(initial=0)) <= _LARGEST_SUM)
