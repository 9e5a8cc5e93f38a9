"""What a device can do at best, for a profile to compare its steps with."""

from __future__ import annotations

from collections.abc import Callable

import torch

from onnxsmith.runtime.gpu.device import Device

_REPEATS = 8


def measure_limits(device: Device) -> tuple[float, float]:
    """Operations a second, on the tensor cores if there are any, and bytes a second."""
    side, dtype = (256, torch.float32) if device.place.type == "cpu" else (8192, torch.float16)

    def seconds(work: Callable[[], object]) -> float:
        work()
        mark = device.stopwatch()
        start = mark()
        for _ in range(_REPEATS):
            work()
        return (mark()() - start()) / _REPEATS

    with device.turn(fast=False):
        a, out = torch.ones(2, side, side, dtype=dtype, device=device.place)
        flops = 2 * side**3 / seconds(lambda: torch.mm(a, a, out=out))
        return flops, 2 * a.nbytes / seconds(lambda: out.copy_(a))
