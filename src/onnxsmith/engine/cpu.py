"""The target "cpu": generated C."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from onnxsmith.engine import fingerprints
from onnxsmith.engine.builds import Build
from onnxsmith.engine.compiler import Compiler
from onnxsmith.runtime import machine
from onnxsmith.runtime.code import CODE, Code
from onnxsmith.runtime.library import Library
from onnxsmith.runtime.streams import Pair

if TYPE_CHECKING:
    from onnxsmith.core.graph import Graph
    from onnxsmith.schedule.weights import Weights


class Cpu(Compiler):
    file = CODE

    @cached_property
    def threads(self) -> int:
        return self.options.threads or machine.default_threads()

    def platform(self) -> Sequence[str]:
        return fingerprints.native_platform()

    def build(self, graph: Graph, pairs: Sequence[Pair]) -> tuple[Code, Weights]:
        from onnxsmith.targets import c

        return c.build(graph, self.options, pairs, self.progress)

    def load(self, code: Code, build: Build) -> Library:
        weights = [pack.weights for pack in build.packs]
        return Library(code, weights, self.threads, places=build.places)

    def describe(self, graph: Graph, pairs: Sequence[Pair], stage: str | None) -> str:
        from onnxsmith.targets import c

        return c.PIPELINE.describe(graph, c.native_target(self.options), stage, pairs)
