"""What differs between a GPU and its emulation. All else runs the same code on both."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, Protocol

import torch

from onnxsmith.runtime.gpu.tiles import Tiling


class Launch(NamedTuple):
    kernel: Any
    tiling: Tiling
    arguments: Sequence[Any]
    constants: Mapping[str, Any]

    def keywords(self, amd: bool) -> dict[str, Any]:
        """For Triton's compiler. Each operation rounds by itself, and subnormal numbers stay."""
        tiling, flushing = self.tiling, {} if amd else {"enable_reflect_ftz": False}
        warps = tiling.warps // 2 if amd else tiling.warps  # They are twice as wide.
        options = {
            "num_warps": warps,
            "num_stages": tiling.stages,
            "enable_fp_fusion": False,
        }
        return {**self.constants, **tiling.sizes, **options, **flushing}


class Device(Protocol):
    place: torch.device
    #: In bytes.
    memory: int

    def turn(self, fast: bool) -> AbstractContextManager[None]:
        """All else happens inside this, one caller at a time. `fast` allows TF32."""

    def allocate(self, size: int) -> torch.Tensor:
        """Bytes."""

    def launch(self, launch: Launch) -> None: ...

    def call(self, function: Callable[[], object]) -> None:
        """PyTorch operations that write to tensors which exist."""

    def compute(self, function: Callable[[], torch.Tensor]) -> torch.Tensor:
        """PyTorch operations that write only to the tensor which they return."""

    def capture(self, work: Callable[[], object]) -> Callable[[], None]:
        """Record what `work` sends to the device without doing it, and return its replay."""

    def signal(self) -> None:
        """Marks a point in the work, for `fetch`. A graph replays this too."""

    def fetch(self, tensor: torch.Tensor) -> list[Any]:
        """Its numbers, which nothing after the last `signal` writes. It waits no further."""

    def hand_over(self, tensor: torch.Tensor) -> None:
        """The caller may use it, and free it, as soon as the turn is over."""

    def stopwatch(self) -> Callable[[], Callable[[], float]]:
        """Each call marks a point in the work. What it returns gives the seconds up to there."""


@contextmanager
def plain_modes(kind: str) -> Iterator[None]:
    """The caller's autocast would round, and its inference mode would freeze our buffers."""
    with torch.autocast(kind, enabled=False), torch.inference_mode(False):
        yield


def extent(tensor: torch.Tensor) -> int:
    """How many elements lie from its first to its last."""
    steps = ((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return 1 + sum(steps) if tensor.numel() else 0
