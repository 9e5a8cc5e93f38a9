"""A generated module with its weights on a device."""

from __future__ import annotations

import linecache
import statistics
from collections.abc import Sequence
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

import torch

from onnxsmith.runtime import cache
from onnxsmith.runtime.gpu import tensors
from onnxsmith.runtime.gpu.context import Context
from onnxsmith.runtime.gpu.device import Device
from onnxsmith.runtime.gpu.state import DeviceState
from onnxsmith.runtime.library import Buffers, KernelTime
from onnxsmith.runtime.strings import Translator
from onnxsmith.runtime.weights import PackedWeights

#: By their places in a pack, so that the variants of a model share them on the device too.
_uploaded = WeakValueDictionary[tuple[object, ...], torch.Tensor]()


class Program:
    """Threads that call it take turns."""

    def __init__(
        self,
        source: str,
        packs: Sequence[PackedWeights],
        places: Sequence[tuple[int, int]],
        device: Device,
    ) -> None:
        """`places` has, for each weight, the number of its pack and its offset there."""
        self.source, self.module, self.device = source, _load(source), device
        self.translator: Translator | None = None
        self.weights: dict[int, torch.Tensor] = {}
        with device.turn(fast=False):
            for number, (dtype, count) in self.module.WEIGHTS.items():
                pack, offset = places[number]
                self.weights[number] = self._upload(packs[pack], offset, dtype, count)
        for weights in packs:
            weights.check()

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        return self._context.run(arrays)

    def run_into(self, arrays: Sequence[Any], buffers: Buffers) -> list[Any]:
        """The outputs have to be copied from the device in any case."""
        return self.run(arrays)

    def run_timed(self, arrays: Sequence[Any], kernels: list[KernelTime]) -> list[Any]:
        return self._context.run(arrays, kernels)

    def own_context(self) -> Context:
        """One that no other call uses, as the state of a stream needs."""
        return Context(self.module, self.weights, self.device, self.translator)

    def state_in(self, context: Context) -> DeviceState:
        return DeviceState(context, self.device, self.module.STATE)

    def profile(self, arrays: Sequence[Any], repeats: int) -> list[KernelTime]:
        """Every step of the call whose total time is the median of `repeats`."""
        self.run(arrays)
        runs: list[list[KernelTime]] = [[] for _ in range(repeats)]
        for kernels in runs:
            self.run_timed(arrays, kernels)
        totals = [sum(step.seconds for step in run) for run in runs]
        return runs[totals.index(statistics.median_low(totals))]

    @cached_property
    def _context(self) -> Context:
        return self.own_context()

    def _upload(self, pack: PackedWeights, offset: int, dtype: str, count: int) -> torch.Tensor:
        key, type = (self.device, pack.digest, offset, dtype, count), tensors.storage_type(dtype)
        if (tensor := _uploaded.get(key)) is None:
            size = count * type.itemsize
            tensor = self.device.allocate(size or type.itemsize)[:size].view(type)
            tensors.upload(tensor, pack.data[offset : offset + size])
            _uploaded[key] = tensor
        return tensor


@lru_cache(maxsize=64)
def _load(source: str) -> ModuleType:
    """Triton and tracebacks find the text through `linecache`, whatever becomes of its file."""
    module = ModuleType(f"onnxsmith_{cache.digest(source)}")
    name = f"{module.__name__}.py"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), vars(module))
    return module
