"""What a GPU declares. One module serves every device, since Triton compiles it there."""

from __future__ import annotations

from dataclasses import dataclass

from onnxsmith.options import Options
from onnxsmith.runtime.gpu.tiles import WHOLE_ROW
from onnxsmith.schedule.capabilities import Capabilities


@dataclass(frozen=True, kw_only=True)
class Target(Capabilities):
    #: No kernel needs scratch memory for each thread of the host.
    threaded: bool = False
    weight_table: bool = True
    half_state: bool = True
    #: Let products of float32 round their operands to TF32.
    fast: bool = False

    @classmethod
    def of(cls, options: Options) -> Target:
        return cls(fast=options.precision == "fast")

    @property
    def cache_bytes(self) -> int:
        """What one block can go over again: a row of float32, in a few pieces."""
        return 4 * 4 * WHOLE_ROW
