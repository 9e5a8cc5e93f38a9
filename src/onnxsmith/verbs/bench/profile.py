"""Where a call's time goes, kernel by kernel, beside what the machine can do."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from onnxsmith.engine.dispatch import Variants
from onnxsmith.engine.feeds import listed
from onnxsmith.engine.gpu import Gpu
from onnxsmith.errors import UnsupportedError
from onnxsmith.runtime import machine
from onnxsmith.runtime.replacing import check_suffix, replacing

if TYPE_CHECKING:
    from onnxsmith.runtime.library import KernelTime


class Limits(NamedTuple):
    flops_per_second: float
    bytes_per_second: float

    def share(self, kernel: KernelTime) -> float:
        """How near a kernel comes to whichever limit binds it. Past 1, it ran from cache."""
        least = max(kernel.flops / self.flops_per_second, kernel.bytes / self.bytes_per_second)
        return least / kernel.seconds if kernel.seconds else 0.0


def profile(variants: Variants, feeds: Mapping[str, Any], repeats: int) -> list[KernelTime]:
    variant, arrays, _ = variants.select(feeds)
    if variant.library is None:
        nodes = listed(variant.interpreted, str)
        raise UnsupportedError(f"only native code can be profiled, and NumPy runs {nodes}")
    return variant.library.profile(arrays, repeats)


def added_up(kernels: Sequence[KernelTime]) -> list[tuple[KernelTime, int]]:
    """Each kernel once, with the sum of its calls in a loop, and their number."""
    calls: dict[object, list[KernelTime]] = {}
    for kernel in kernels:
        calls.setdefault((kernel.name, kernel.nodes), []).append(kernel)

    def total(alike: list[KernelTime]) -> KernelTime:
        seconds, flops, size = map(sum, zip(*((x.seconds, x.flops, x.bytes) for x in alike)))
        return alike[0]._replace(seconds=seconds, flops=flops, bytes=size)

    return [(total(alike), len(alike)) for alike in calls.values()]


def measure_limits(variants: Variants, threads: int) -> Limits:
    if isinstance(variants.engine, Gpu):
        from onnxsmith.runtime.gpu import limits

        return Limits(*limits.measure_limits(variants.engine.device))
    from onnxsmith.targets import c

    return Limits(*c.measure_limits(machine.native_level(), threads))


def write_trace(path: Path, kernels: Sequence[KernelTime]) -> None:
    """In Chrome's trace format, which Perfetto opens."""
    events = [
        {
            "name": kernel.name,
            "ph": "X",
            "pid": 1,
            "tid": 1,
            "ts": kernel.start * 1e6,
            "dur": kernel.seconds * 1e6,
            "args": {
                "nodes": ", ".join(kernel.nodes),
                "flops": kernel.flops,
                "bytes": kernel.bytes,
            },
        }
        for kernel in kernels
    ]
    check_suffix(path, ".json")
    with replacing(path) as file:
        file.write(json.dumps({"traceEvents": events}).encode())
