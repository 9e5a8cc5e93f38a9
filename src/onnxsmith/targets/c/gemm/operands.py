"""What a packer is given, and what it returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from onnxsmith.core.tensor import Tensor


@dataclass(frozen=True)
class Operands:
    #: [..., depth, columns], where any leading axes are groups.
    weights: Tensor
    #: The depth is this many runs of the input, each of which starts on a word.
    taps: int = 1
    #: Whether a run is the channels of one pixel, or one row, and so overlaps no other.
    has_own_runs: bool = True
    #: Of unsigned activations, at most.
    zero_point: int = 0


@dataclass(frozen=True)
class Packed:
    weights: Tensor
    #: The fields of the microkernel's `parameters`: constants, numbers, and names of C.
    parameters: Mapping[str, Tensor | float | str] = field(default_factory=dict)
    #: A product's rows must be filled up with zeros to a multiple of this.
    depth_unit: int = 1
    #: Words of scratch for each row or pixel of the input.
    scratch: int = 0
