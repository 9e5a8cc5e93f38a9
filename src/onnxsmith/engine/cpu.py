"""The target "cpu": generated C."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from onnxsmith.engine import fingerprints
from onnxsmith.engine.builds import Build
from onnxsmith.engine.compiler import Compiler
from onnxsmith.errors import BuildError
from onnxsmith.runtime import machine, toolchain
from onnxsmith.runtime.code import CODE, Code
from onnxsmith.runtime.library import Library
from onnxsmith.runtime.streams import Pair
from onnxsmith.runtime.threads import ThreadPool

if TYPE_CHECKING:
    from onnxsmith.core.graph import Graph
    from onnxsmith.schedule.weights import Weights


class Cpu(Compiler):
    file = CODE

    @cached_property
    def threads(self) -> ThreadPool:
        return ThreadPool(self.options.threads)

    def platform(self) -> Sequence[str]:
        return machine.native_level(), fingerprints.host()

    def toolchain(self) -> str:
        try:
            return toolchain.identity()
        except BuildError:
            return ""

    def build(self, graph: Graph, pairs: Sequence[Pair]) -> tuple[Code, Weights]:
        from onnxsmith.targets import c

        return c.build(graph, self.options, pairs, self.progress)

    def load(self, code: Code, build: Build) -> Library:
        weights = [pack.weights for pack in build.packs]
        return Library(code, weights, self.threads, places=build.places)

    def describe(self, graph: Graph, pairs: Sequence[Pair], stage: str | None) -> str:
        from onnxsmith.targets import c

        return c.PIPELINE.describe(graph, c.native_target(self.options), stage, pairs)
