"""One caller's memory and graphs, and all that a generated `run` asks of them."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import pairwise
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from onnxsmith.errors import InputError, ResourceError
from onnxsmith.runtime.gpu import tensors
from onnxsmith.runtime.gpu.device import Device, Launch, extent
from onnxsmith.runtime.gpu.tensors import DeviceArray, storage_type
from onnxsmith.runtime.gpu.tiles import VECTOR, Tiling
from onnxsmith.runtime.library import KernelTime, MismatchError
from onnxsmith.runtime.ports import numpy_dtype
from onnxsmith.runtime.state import Place
from onnxsmith.runtime.strings import Translator
from onnxsmith.runtime.weights import aligned

#: Graphs share all their buffers, so these two numbers bound what they keep.
MOST_GRAPHS, MOST_CAPTURED_LAUNCHES = 64, 1 << 15
#: Addresses up to here are computed in int32, with room for the spare lanes of a last block.
_NARROW_INDEX = 2**31 - 2**21
_GROWTH = 1.5


class _Outcome(NamedTuple):
    """What the host's part of a call came to."""

    results: list[Tensor]
    notes: dict[Hashable, Any]
    #: The notes that are to stay if the device reports a bad index.
    fallback: dict[Hashable, Any]
    launches: int


class _Graph(NamedTuple):
    replay: Callable[[], None]
    outcome: _Outcome


class Context:
    def __init__(
        self,
        module: ModuleType,
        weights: Mapping[int, Tensor],
        device: Device,
        translator: Translator | None,
    ) -> None:
        self._module, self._weights, self._device = module, weights, device
        self._translator = translator
        self._inputs = [(numpy_dtype(name), shape) for name, shape in module.INPUTS]
        self.fast: bool = module.FAST
        #: For `tl.dot`. Few of AMD's devices have TF32.
        self.precision = "tf32" if self.fast and not torch.version.hip else "ieee"
        #: The part of a stream's state that is on the host: sizes, and which place is which.
        self.notes: dict[Hashable, Any] = {}
        self._fallback: dict[Hashable, Any] | None = None
        self._slots: dict[Hashable, Tensor] = {}
        #: By sizes, the least recently used first. None for those that were seen only once.
        self._graphs: dict[Hashable, _Graph | None] = {}
        self._launches = self._draws = 0
        self._on_step: Callable[..., None] | None = None
        self._reports: Tensor | None = None

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """The outputs are on the device, and of the same library, if an input was."""
        arrays = self._checked(arrays)
        given = next((x for x in arrays if isinstance(x, DeviceArray)), None)
        with self._device.turn(self.fast):
            results = zip(self._execute(arrays), self._module.OUTPUTS)
            if given is None or self._translator:
                outputs = [tensors.download(*pair) for pair in results]
                return self._translator.decode(outputs) if self._translator else outputs
            owned = [self._own(*pair) for pair in results]
        return [given.in_kind(x) if isinstance(x, Tensor) else x for x in owned]

    resume = run

    def reset(self) -> None:
        self.notes = {}

    def profile(self, arrays: Sequence[Any]) -> list[KernelTime]:
        """One call, step by step and not as a graph."""
        arrays, steps = self._checked(arrays), list[Any]()
        with self._device.turn(self.fast):
            inputs = self._upload(arrays)
            mark = self._device.stopwatch()
            self._on_step = lambda *step: steps.append((mark(), *step))
            try:
                self._trace(inputs, arrays)
            finally:
                self._on_step = None
            steps.append((mark(),))
            return [
                KernelTime(name, nodes, end() - start(), start() - steps[0][0](), flops, size)
                for (start, name, nodes, flops, size), (end, *_) in pairwise(steps)
            ]

    def _own(self, result: Tensor, dtype: str) -> Any:
        if dtype not in tensors.SHARED_TYPES:
            return tensors.download(result, dtype)
        return self._device.hand_over(result).view(getattr(torch, dtype))

    def _checked(self, values: Sequence[Any]) -> list[Any]:
        """Whatever is refused here goes through the caller's checks, which convert or explain."""
        try:
            arrays = [tensors.as_resident(value, self._device.place) for value in values]
            if translator := self._translator:
                pairs = zip(translator.as_objects(arrays), translator.coded)
                arrays = [translator.encode(np.asarray(x)) if coded else x for x, coded in pairs]
        except (TypeError, RuntimeError, BufferError) as error:
            raise MismatchError(str(error)) from None
        for array, (dtype, shape) in zip(arrays, self._inputs, strict=True):
            fits = isinstance(array, np.ndarray | DeviceArray) and array.ndim == len(shape)
            if not (fits and array.dtype == dtype):
                raise MismatchError(f"an input is not an array of {dtype} and rank {len(shape)}")
            if any(size not in (None, found) for size, found in zip(shape, array.shape)):
                raise MismatchError(f"an input has the shape {array.shape}, not {shape}")
        return arrays

    def _upload(self, arrays: Sequence[Any]) -> list[Tensor]:
        inputs = []
        for number, (array, (dtype, _)) in enumerate(zip(arrays, self._module.INPUTS)):
            inputs.append(self.slot(f"in{number}", storage_type(dtype), math.prod(array.shape)))
            tensors.upload(inputs[-1], array)
        if self._reports is None:
            shape = len(self._module.INDEXED), 2
            self._reports = torch.zeros(shape, dtype=torch.int64, device=self._device.place)
        return inputs

    def _execute(self, arrays: Sequence[Any]) -> list[Tensor]:
        inputs, before = self._upload(arrays), dict(self.notes)
        key = tuple(array.shape for array in arrays), frozenset(before.items())
        seen, graph = key in self._graphs, self._graphs.pop(key, None)
        if graph:
            graph.replay()
        outcome = graph.outcome if graph else self._trace(inputs, arrays)
        self.notes = dict(outcome.fallback)
        if self._module.REPLAYABLE and outcome.launches <= MOST_CAPTURED_LAUNCHES:
            if seen and not graph and outcome.launches:
                graph = self._capture(inputs, arrays, before)
            self._keep(key, graph)
        self._check_indices()
        self.notes = dict(outcome.notes)
        return outcome.results

    def _trace(self, inputs: Sequence[Tensor], arrays: Sequence[Any]) -> _Outcome:
        """Run the module's own function, which sends each step to the device."""
        self._launches, self._fallback = 0, None
        try:
            results = self._module.run(self, self._weights, inputs, [x.shape for x in arrays])
        except BaseException:
            self._check_indices()  # That came first, and must not be left for the next call.
            raise
        fallback = self.notes if self._fallback is None else self._fallback
        return _Outcome(results, dict(self.notes), dict(fallback), self._launches)

    def _capture(
        self, inputs: Sequence[Tensor], arrays: Sequence[Any], before: dict[Hashable, Any]
    ) -> _Graph:
        """Straight after the same call, which has compiled the kernels and grown the slots."""
        outcomes, after, self.notes = [], self.notes, before
        try:
            replay = self._device.capture(lambda: outcomes.append(self._trace(inputs, arrays)))
        finally:
            self.notes = after
        return _Graph(replay, outcomes[0])

    def _keep(self, key: Hashable, graph: _Graph | None) -> None:
        graphs = self._graphs
        graphs[key] = graph
        while (
            len(graphs) > MOST_GRAPHS
            or sum(g.outcome.launches for g in graphs.values() if g) > MOST_CAPTURED_LAUNCHES
        ):
            del graphs[next(iter(graphs))]

    def _check_indices(self) -> None:
        if not self._module.INDEXED:
            return
        assert self._reports is not None
        for place, (index, size) in zip(self._module.INDEXED, self._reports.tolist()):
            if size:
                self._reports.zero_()
                raise InputError(f"{place}index {index} is out of range for a size of {size - 1}")

    # The rest is for the module.

    def slot(self, name: Hashable, dtype: torch.dtype, count: int, keep: int = 0) -> Tensor:
        """A flat tensor at the start of a slot, which only grows. `keep` elements survive that."""
        size = count * dtype.itemsize
        if (held := self._slots.get(name)) is None or len(held) < size:
            held = self._grow(name, size, keep * dtype.itemsize)
        return held[:size].view(dtype)

    def _grow(self, name: Hashable, size: int, keep: int) -> Tensor:
        if size > self._device.memory:
            raise ResourceError(f"not enough memory on the device for a tensor of {size} bytes")
        if name in self._slots:  # They hold its address.
            self._graphs = dict.fromkeys(self._graphs)
        kept, had = self._slots[name][:keep] if keep else None, len(self._slots.get(name, ()))
        if not keep:
            self._slots.pop(name, None)
        grown = self._device.allocate(aligned(max(size, int(had * _GROWTH), 1)))
        if kept is not None:
            grown[: len(kept)] = kept
        self._slots[name] = grown
        return grown

    def state(
        self, place: Place, dtype: torch.dtype, count: int | None = None, keep: int = 0
    ) -> Tensor:
        """As `slot`, for the state that was planned at this place; by default, all of it."""
        slot, offset = self.notes.get(place, place)
        if not slot:
            self.slot(0, torch.uint8, self._module.ARENA)
        if count is None:
            count = (len(self._slots.get(slot, ())) - offset) // dtype.itemsize
        start = offset // dtype.itemsize
        return self.slot(slot, dtype, start + count, keep)[start:]

    def swap(self, a: Place, b: Place) -> None:
        self.notes |= {a: self.notes.get(b, b), b: self.notes.get(a, a)}

    def commit(self) -> None:
        """What is noted from here on counts only if the call succeeds."""
        self._fallback = dict(self.notes)

    def report(self, number: int) -> Tensor:
        """Where a kernel writes a bad index."""
        assert self._reports is not None
        return self._reports[number]

    def read(self, tensor: Tensor, offset: int) -> int:
        """Wait for one number."""
        self._check_indices()
        return int(tensor[offset].item())

    def draw(self, seed: int | None) -> int:
        """A new random key."""
        self._draws += 1
        return random.Random(None if seed is None else f"{seed} {self._draws}").getrandbits(63)

    def step(self, name: str, nodes: tuple[str, ...], flops: int, size: int) -> None:
        """Says what follows, for readers and for profiles."""
        if self._on_step:
            self._on_step(name, nodes, flops, size)

    def launch(self, kernel: Any, tiling: Tiling, *arguments: Any, **constants: Any) -> None:
        if not tiling.blocks:
            return
        sizes = [size for size in arguments if isinstance(size, int)]
        if not all(-(2**63) <= size < 2**63 for size in sizes):
            raise InputError("a size overflows 64 bits")
        reaches = [extent(x) for x in arguments if isinstance(x, Tensor)]
        reaches += [abs(size) * VECTOR for size in sizes]  # A kernel may scale it, as a hint.
        constants["INDEX"] = tl.int32 if max(reaches) < _NARROW_INDEX else tl.int64
        self._launches += 1
        self._device.launch(Launch(kernel, tiling, arguments, constants))

    def call(self, function: Callable[[], object]) -> None:
        self._launches += 1
        self._device.call(function)

    def compute(self, function: Callable[[], Tensor]) -> Tensor:
        self._launches += 1
        return self._device.compute(function)

    def copy(self, target: Tensor, source: Tensor) -> None:
        self.call(lambda: target.copy_(source))
