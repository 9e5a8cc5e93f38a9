"""All the code that only a GPU can run. PyTorch gives AMD's devices the same interface.

It follows "CUDA semantics" in PyTorch's manual: the sections on streams, TF32 and CUDA Graphs.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial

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
        # The default stream cannot be captured. With only one, freed memory is safe to use again.
        self._stream = self._caller = torch.cuda.Stream(self.place)  # type: ignore[no-untyped-call]
        #: The graph that was captured last. It keeps alive the pool of memory that all share.
        self._newest: torch.cuda.CUDAGraph | None = None
        self._owner = os.getpid()

    @contextmanager
    def turn(self, fast: bool) -> Iterator[None]:
        """Our work follows that on the caller's stream, and what the caller adds follows ours."""
        if os.getpid() != self._owner:
            raise UnsupportedError("a GPU cannot be used after a fork: start workers with spawn")
        with _TURN, _precision(fast), plain_modes("cuda"):
            self._caller = torch.cuda.current_stream(self.place)
            self._stream.wait_stream(self._caller)
            try:
                with torch.cuda.device(self.place), torch.cuda.stream(self._stream):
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
        """Graphs can share a pool in any order, since none leaves anything there that is needed."""
        graph, pool = torch.cuda.CUDAGraph(), self._newest.pool() if self._newest else None
        with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
            work()
        self._newest = graph
        return graph.replay

    def hand_over(self, result: torch.Tensor) -> torch.Tensor:
        copy = result.clone()
        copy.record_stream(self._caller)
        return copy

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
    """cuBLAS has no argument for this. The user's setting is touched only if it differs."""
    settings = torch.backends.cuda.matmul
    before = settings.fp32_precision
    if (before == "tf32") == fast:
        yield
        return
    settings.fp32_precision = "tf32" if fast else "ieee"
    try:
        yield
    finally:
        settings.fp32_precision = before
