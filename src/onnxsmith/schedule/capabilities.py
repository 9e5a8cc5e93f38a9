"""What a target declares about itself. Passes and the scheduler ask this, and infer nothing."""

from __future__ import annotations

from dataclasses import dataclass

from onnxsmith.runtime.weights import ALIGNMENT
from onnxsmith.shapes import Dim, symbol

#: The context's number of threads, where it is not 1 for certain. No model can use the name.
THREADS = symbol("$threads", 1, 1024)
#: Whether the context holds the state that an earlier call left.
RESUMED = symbol("$resumed", 0, 1)


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """A target extends this with what only its own kernels ask."""

    threaded: bool = True
    #: Without a heap, every size must have a bound and the caller supplies the arena.
    heap: bool = True
    #: Read each weight through a table of addresses, so that builds can share their weights.
    weight_table: bool = False
    #: Keep a state of float16 or bfloat16 in that type, and not in float32.
    half_state: bool = False

    @property
    def packs_tokens(self) -> bool:
        """Whether leaving out padded tokens is worth a size that depends on data."""
        return False

    @property
    def transposes_quickly(self) -> bool:
        """Whether a plain copy to another axis order is much quicker than a formula's."""
        return False

    @property
    def threads(self) -> Dim:
        return THREADS if self.threaded else 1

    @property
    def alignment(self) -> int:
        """Of each buffer and each weight, in bytes."""
        return ALIGNMENT

    @property
    def cache_bytes(self) -> int:
        """What one thread can read a second time at little cost."""
        return 1 << 18
