"""The targets "gpu" and "gpu-emulated": one generated module, and two devices to run it on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from onnxsmith.engine.builds import Build
from onnxsmith.engine.compiler import Compiler
from onnxsmith.engine.source import Source
from onnxsmith.engine.variant import Choices, Variant
from onnxsmith.errors import InputError
from onnxsmith.runtime import cache
from onnxsmith.runtime.code import Code
from onnxsmith.runtime.gpu import open_device
from onnxsmith.runtime.streams import Pair

if TYPE_CHECKING:
    from onnxsmith.core.graph import Graph
    from onnxsmith.runtime.gpu.device import Device
    from onnxsmith.runtime.gpu.program import Program
    from onnxsmith.schedule.weights import Weights


class Gpu(Compiler):
    file = "model.py"

    @cached_property
    def device(self) -> Device:
        """`inspect` needs none, and is spared the import of PyTorch."""
        return open_device(emulated=self.name == "gpu-emulated")

    def variant(self, source: Source, choices: Choices) -> Variant:
        _ = self.device  # Refuse before any work is done.
        return super().variant(source, choices)

    def take(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        from onnxsmith.runtime.gpu.tensors import as_resident

        taken = {}
        for name, value in inputs.items():
            try:
                taken[name] = as_resident(value, self.device.place)
            except (TypeError, RuntimeError, BufferError) as error:
                raise InputError(f"input {name!r} cannot be read on the device: {error}") from None
        return taken

    def platform(self) -> Sequence[str]:
        """Triton keeps a cache of its own for what depends on the device."""
        return ["triton"]

    def build(self, graph: Graph, pairs: Sequence[Pair]) -> tuple[Code, Weights]:
        from onnxsmith.targets import gpu

        self.progress("Generating Triton")
        text, weights = gpu.generate(graph, gpu.Target.of(self.options), pairs)
        folder = cache.put(cache.digest(text), {self.file: text.encode()}, "code")
        return Code.read(folder / self.file), weights

    def load(self, code: Code, build: Build) -> Program:
        from onnxsmith.runtime.gpu.program import Program

        weights = [pack.weights for pack in build.packs]
        return Program(code.content.decode(), weights, build.places, self.device)

    def describe(self, graph: Graph, pairs: Sequence[Pair], stage: str | None) -> str:
        from onnxsmith.targets import gpu

        return gpu.PIPELINE.describe(graph, gpu.Target.of(self.options), stage, pairs)
