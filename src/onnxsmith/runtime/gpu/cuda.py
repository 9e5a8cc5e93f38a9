"""All the code that only a GPU can run. PyTorch gives AMD's devices the same interface.

It follows "CUDA semantics" in PyTorch's manual: the sections on streams, TF32 and CUDA Graphs.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch

from onnxsmith.errors import BuildError, ResourceError, UnsupportedError
from onnxsmith.runtime.gpu.device import Launch, plain_modes

#: Ampere, the first whose tensor cores Triton uses.
_LEAST_CAPABILITY = 8, 0
#: While the device idles for so many cycles, the host gets ahead and leaves no gaps in a profile.
_HEAD_START = 100_000_000
#: PyTorch's precision is a setting of the process, and so is the right to capture.
_TURN = threading.RLock()


def current_device() -> Cuda:
    if not torch.cuda.is_available():
        built = torch.backends.cuda.is_built()  # type: ignore[no-untyped-call]
        cause = "PyTorch finds no device" if built else "this PyTorch is built for the CPU alone"
        raise UnsupportedError(
            f'there is no GPU to run on: {cause}. Use the target "cpu", or for tests "gpu-emulated"'
        )
    try:
        return _device(torch.cuda.current_device())
    except RuntimeError as error:  # As in the child of a fork.
        raise UnsupportedError(f"the GPU cannot be used: {error}") from None


@cache
def _device(index: int) -> Cuda:
    return Cuda(index)


class Cuda:
    def __init__(self, index: int) -> None:
        self.place, found = torch.device("cuda", index), torch.cuda.get_device_properties(index)
        if not torch.version.hip and (found.major, found.minor) < _LEAST_CAPABILITY:
            raise UnsupportedError(f"the {found.name} is older than compute capability 8.0")
        self.memory: int = found.total_memory
        # All work is on one stream, so freed memory is safe to use again.
        self._stream = self._caller = torch.cuda.Stream(self.place)  # type: ignore[no-untyped-call]
        # PyTorch keeps a workspace for cuBLAS for each stream, and frees it with any graph that was
        # captured there. So graphs have a stream on which cuBLAS never really runs: the workspace
        # then comes from their pool, and stays theirs. PyTorch lends out a few streams in
        # rotation, and one of high priority is the least likely to be some user's too.
        self._aside = torch.cuda.Stream(self.place, priority=-1)  # type: ignore[no-untyped-call]
        #: An external event is one that a graph records for the host. ROCm has none.
        self._signal = None if torch.version.hip else torch.cuda.Event(external=True)  # type: ignore[no-untyped-call]
        #: The graph that was captured last. It keeps alive the pool of memory that all share.
        self._newest: torch.cuda.CUDAGraph | None = None
        self._owner = os.getpid()

    @contextmanager
    def turn(self, fast: bool) -> Iterator[None]:
        """Our work follows that on the caller's stream, and what the caller adds follows ours."""
        if os.getpid() != self._owner:
            raise UnsupportedError("a GPU cannot be used after a fork: start workers with spawn")
        with _TURN, torch.cuda.device(self.place), _precision(fast), plain_modes("cuda"):
            self._caller = torch.cuda.current_stream(self.place)
            self._stream.wait_stream(self._caller)
            try:
                with torch.cuda.stream(self._stream):
                    yield
            except torch.OutOfMemoryError as error:
                raise ResourceError(f"not enough memory on the GPU: {error}") from None
            finally:
                self._caller.wait_stream(self._stream)

    def allocate(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self.place)

    def launch(self, launch: Launch) -> None:
        kernel, keywords = launch.kernel, launch.keywords(amd=bool(torch.version.hip))
        try:
            kernel[launch.tiling.blocks,](*launch.arguments, **keywords)
        except Exception as error:  # Its compiler, ptxas and the C compiler each have their own.
            raise BuildError(f"Triton cannot launch {kernel.__name__}: {error}") from error

    def call(self, function: Callable[[], object]) -> None:
        function()

    def compute(self, function: Callable[[], torch.Tensor]) -> torch.Tensor:
        return function()

    def capture(self, work: Callable[[], object]) -> Callable[[], None]:
        """Graphs can share a pool in any order, since none leaves anything there that is needed.

        `torch.cuda.graph` would wait for the device and empty the user's cache of memory. Only the
        relaxed mode lets the garbage collector free another graph meanwhile.
        """
        graph, pool = torch.cuda.CUDAGraph(), self._newest.pool() if self._newest else None
        with torch.cuda.stream(self._aside):
            graph.capture_begin(pool, capture_error_mode="relaxed")
            try:
                work()
            finally:
                graph.capture_end()
                self._newest = graph
        return graph.replay

    def signal(self) -> None:
        if self._signal:
            self._signal.record()

    def fetch(self, tensor: torch.Tensor) -> list[Any]:
        if not self._signal:
            return tensor.tolist()
        self._signal.synchronize()
        with torch.cuda.stream(self._aside):
            return tensor.tolist()

    def hand_over(self, tensor: torch.Tensor) -> None:
        tensor.record_stream(self._caller)

    def stopwatch(self) -> Callable[[], Callable[[], float]]:
        def event() -> torch.cuda.Event:
            made = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
            made.record()
            return made

        def seconds(end: torch.cuda.Event) -> float:
            end.synchronize()
            return float(start.elapsed_time(end)) / 1e3

        torch.cuda._sleep(_HEAD_START)  # type: ignore[no-untyped-call]
        start = event()
        return lambda: partial(seconds, event())


@contextmanager
def _precision(fast: bool) -> Iterator[None]:
    """cuBLAS has no arguments for this. The user's settings are touched only if they differ."""
    settings = torch.backends.cuda.matmul
    before = settings.fp32_precision, settings.allow_fp16_accumulation
    if (before[0] == "tf32") == fast and not before[1]:
        yield
        return
    settings.fp32_precision, settings.allow_fp16_accumulation = "tf32" if fast else "ieee", False
    try:
        yield
    finally:
        settings.fp32_precision, settings.allow_fp16_accumulation = before
