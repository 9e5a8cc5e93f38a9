"""One caller's memory and graphs, and all that a generated `run` asks of them."""

from __future__ import annotations

import math
import random
import secrets
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from onnxsmith.errors import InputError, ResourceError
from onnxsmith.runtime import interrupts
from onnxsmith.runtime.gpu import tensors
from onnxsmith.runtime.gpu.device import Device, Launch, extent
from onnxsmith.runtime.gpu.tensors import DeviceArray, storage_type
from onnxsmith.runtime.gpu.tiles import VECTOR, Tiling, room
from onnxsmith.runtime.library import KernelTime, MismatchError, next_seed
from onnxsmith.runtime.ports import numpy_dtype
from onnxsmith.runtime.state import Place
from onnxsmith.runtime.strings import Translator
from onnxsmith.runtime.weights import aligned

#: Graphs share all their buffers, so these two numbers bound what they keep.
MOST_GRAPHS, MOST_CAPTURED_LAUNCHES = 64, 1 << 15
#: Addresses up to here are computed in int32, with room for the spare lanes of a last block.
_NARROW_INDEX = 2**31 - 2**21
_GROWTH = 1.5


_Shape: TypeAlias = tuple[int, ...]


class _Notes(NamedTuple):
    """What the host's part of a call leaves: if all goes well, and if an index was bad."""

    final: dict[Any, Any]
    fallback: dict[Any, Any]


class _Outcome(NamedTuple):
    #: The outputs' buffers, which may have room to spare, and the outputs in them.
    buffers: list[Tensor]
    results: list[Tensor]
    notes: _Notes
    launches: int


class _Rehearsal(NamedTuple):
    """A call with drifting sizes, as far as the host can make it alone."""

    #: Calls with the same key can share a graph.
    key: Hashable
    shapes: list[_Shape]
    notes: _Notes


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
        #: The part of a stream's state that is on the host: whether it is "resumed", sizes under
        #: ("sizes", place), and under a place, the one that it has been swapped with.
        self.notes: dict[Any, Any] = {"resumed": 0}
        self._fallback: dict[Any, Any] | None = None
        self._slots: dict[Hashable, Tensor] = {}
        #: By sizes, the least recently used first. None for those that were seen only once.
        self._graphs: dict[Hashable, _Graph | None] = {}
        self._launches = self._draws = self._largest_size = 0
        self._seed: int | None = None
        self._on_step: Callable[..., None] | None = None
        self._reports: Tensor | None = None
        #: The last call's shapes, and where its inputs went: flat, and in those shapes.
        self._shapes: tuple[_Shape, ...] | None = None
        self._buffers: list[Tensor] = []
        self._targets: list[Tensor] = []
        #: The table of the sizes that drift.
        self.sizes: Tensor | None = None

    def run(self, arrays: Sequence[Any], kernels: list[KernelTime] | None = None) -> list[Any]:
        """The outputs are on the device, and of the same library, if an input was. With `kernels`
        the call goes step by step, and each is added there."""
        arrays, types = self._checked(arrays), self._module.OUTPUTS
        given = next((x for x in arrays if isinstance(x, DeviceArray)), None)
        with self._device.turn(self.fast):
            self._upload(arrays)
            results = self._execute(kernels)
            if given is None or self._translator:
                outputs = list(map(tensors.download, results, types))
                return self._translator.decode(outputs) if self._translator else outputs
            copies = list(map(torch.empty_like, results))
            tensors.copy_all(zip(copies, results))
            outputs = list(map(self._hand_over, copies, types))
        return given.in_kind(outputs)

    resume = run

    def reset(self) -> None:
        self.notes = {"resumed": 0}

    def _hand_over(self, copy: Tensor, dtype: str) -> Any:
        if dtype not in tensors.SHARED_TYPES:
            return tensors.download(copy, dtype)
        self._device.hand_over(copy)
        return copy if copy.dtype == (type := getattr(torch, dtype)) else copy.view(type)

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
            if array.shape != shape and any(n not in (None, m) for n, m in zip(shape, array.shape)):
                raise MismatchError(f"an input has the shape {array.shape}, not {shape}")
        return arrays

    def _upload(self, arrays: Sequence[Any]) -> None:
        if (shapes := tuple(array.shape for array in arrays)) != self._shapes:
            self._shapes, self._buffers, self._targets = None, [], []
            for number, (shape, (dtype, _)) in enumerate(zip(shapes, self._module.INPUTS)):
                count = room(math.prod(shape)) if self._module.DRIFTS else math.prod(shape)
                self._buffers.append(self.slot(f"in{number}", storage_type(dtype), count))
            self._targets, self._shapes = list(map(tensors.shaped, self._buffers, shapes)), shapes
        pairs = list(zip(self._targets, arrays))
        tensors.copy_all((target, x.tensor) for target, x in pairs if isinstance(x, DeviceArray))
        for target, array in pairs:
            if isinstance(array, np.ndarray):
                tensors.upload(target, array)
        if self._reports is None:
            shape = len(self._module.INDEXED), 2
            self._reports = torch.zeros(shape, dtype=torch.int64, device=self._device.place)

    def _execute(self, kernels: list[KernelTime] | None) -> list[Tensor]:
        before, rehearsal = self.notes, self._rehearse() if self._module.DRIFTS else None
        key = rehearsal.key if rehearsal else (self._shapes, frozenset(before.items()))
        if kernels is None and (graph := self._graphs.get(key)):
            self._graphs[key] = self._graphs.pop(key)
            graph.replay()
            outcome = graph.outcome
        else:
            graph, outcome = None, self._launch_all(kernels)
        notes = (rehearsal or outcome).notes
        self.notes = dict(notes.fallback)
        self._check_indices()
        wants_graph = self._module.REPLAYABLE and 0 < outcome.launches <= MOST_CAPTURED_LAUNCHES
        if wants_graph and not graph and kernels is None:
            self._keep(key, self._capture(before) if key in self._graphs else None)
        self.notes = dict(notes.final)
        if rehearsal:
            return list(map(tensors.shaped, outcome.buffers, rehearsal.shapes))
        return outcome.results

    def _rehearse(self) -> _Rehearsal:
        """It also sends the table of sizes."""
        before = self.notes
        with self._drafting(before):
            exact, sizes, shapes = self._module.rehearse(self, self._shapes)
            notes = self._noted()
        _check_range(sizes)
        rooms = (*map(room, sizes), *(buffer.numel() for buffer in self._buffers))
        self._largest_size = max(rooms, default=0)
        if self.sizes is None:
            self.sizes = self.slot("sizes", torch.int64, len(sizes))
        tensors.upload(self.sizes, np.array(sizes, np.int64))
        others = frozenset(note for note in before.items() if note[0][0] != "sizes")
        return _Rehearsal((exact, rooms, others), shapes, notes)

    @contextmanager
    def _drafting(self, notes: dict[Any, Any]) -> Iterator[None]:
        """The module starts from these notes, and what it makes of them does not stay."""
        kept, self.notes, self._fallback = self.notes, dict(notes), None
        try:
            yield
        finally:
            self.notes = kept

    def _noted(self) -> _Notes:
        return _Notes(dict(self.notes), self._fallback or dict(self.notes))

    def _launch_all(self, kernels: list[KernelTime] | None) -> _Outcome:
        # What a call notes before it fails must stay: it says how to undo its writes.
        self.notes, self._fallback = dict(self.notes), None
        try:
            return self._trace() if kernels is None else self._timed(kernels)
        except BaseException:
            self.signal()
            self._check_indices()  # That came first, and must not be left for the next call.
            raise

    def _trace(self) -> _Outcome:
        """Run the module's own function, which sends each step to the device."""
        self._launches = 0
        outputs = self._module.run(self, self._weights, self._buffers, self._shapes)
        results = [tensors.shaped(*output) for output in outputs]
        return _Outcome([flat for flat, _ in outputs], results, self._noted(), self._launches)

    def _timed(self, kernels: list[KernelTime]) -> _Outcome:
        mark, steps = self._device.stopwatch(), list[Any]()
        self._on_step = lambda *step: steps.append((mark(), *step))
        try:
            outcome = self._trace()
        finally:
            self._on_step = None
        steps.append((mark(),))
        kernels += [
            KernelTime(name, nodes, end() - start(), start() - steps[0][0](), flops, size)
            for (start, name, nodes, flops, size), (end, *_) in pairwise(steps)
        ]
        return outcome

    def _capture(self, before: dict[Any, Any]) -> _Graph:
        """Straight after the same call, which has compiled the kernels, grown the slots, and made
        this thread's handles for the libraries."""
        outcomes = []
        with self._drafting(before):
            replay = self._device.capture(lambda: outcomes.append(self._trace()))
        return _Graph(replay, outcomes[0])

    def _keep(self, key: Hashable, graph: _Graph | None) -> None:
        graphs = self._graphs
        graphs.pop(key, None)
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
        for place, (index, size) in zip(self._module.INDEXED, self._device.fetch(self._reports)):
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

    def signal(self) -> None:
        """The host need not wait for later steps to know whether an index was bad."""
        if self._module.INDEXED:
            self._device.signal()

    def poll(self) -> None:
        """The caller may stop the call here."""
        interrupts.run_check()

    def read(self, tensor: Tensor, offset: int) -> int:
        """Wait for one number."""
        self.signal()
        self._check_indices()
        return int(tensor[offset].item())

    def draw(self, seed: int | None) -> int:
        """A new random key."""
        if self._seed is None:
            self._seed = secrets.randbits(64) if (given := next_seed()) is None else given
        self._draws += 1
        return random.Random(f"{self._seed if seed is None else seed} {self._draws}").getrandbits(
            63
        )

    def step(self, name: str, nodes: tuple[str, ...], flops: int, size: int) -> None:
        """Says what follows, for readers and for profiles."""
        self.poll()
        if self._on_step:
            self._on_step(name, nodes, flops, size)

    def launch(self, kernel: Any, tiling: Tiling, *arguments: Any, **constants: Any) -> None:
        if not tiling.blocks:
            return
        sizes = [size for size in arguments if isinstance(size, int)]
        _check_range(sizes)
        reaches = [self._largest_size, *(extent(x) for x in arguments if isinstance(x, Tensor))]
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


def _check_range(sizes: Sequence[int]) -> None:
    if not all(-(2**63) <= size < 2**63 for size in sizes):
        raise InputError("a size overflows 64 bits")
