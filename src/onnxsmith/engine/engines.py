"""The targets of `compile`: each turns a model and its choices into a stage."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from onnxsmith.engine import fingerprints
from onnxsmith.engine.builds import Build, Builds
from onnxsmith.engine.packing import Tensor
from onnxsmith.engine.source import Source, Summary, summarise
from onnxsmith.engine.stages import Choices, Stage
from onnxsmith.runtime import cache, machine
from onnxsmith.runtime.streams import Pair

if TYPE_CHECKING:
    from onnxsmith.core.graph import Graph
    from onnxsmith.runtime.library import Library

Progress: TypeAlias = Callable[[str], None]

#: A value of more elements is data, which is not worth a build for each call.
_MAX_SPECIALISED = 1024
#: A larger model is not kept in memory for variants that it is unlikely to need.
_MAX_HELD_BYTES = 4_000_000


class Engine(Protocol):
    name: str
    #: Whether the cache has held all that was needed.
    was_cached: bool

    def stage(self, source: Source, choices: Choices) -> Stage: ...

    def summary(self, source: Source) -> Summary: ...

    def settle(self, source: Source, first: Stage) -> None:
        """Keep as much of the model as later stages deserve: the user may delete its file."""

    def to_data(self) -> dict[str, Any]:
        """Its part of a pickle, for its `from_data`."""


class Reference:
    """NumPy. It leaves the cache alone."""

    name = "reference"
    was_cached = False

    def __init__(self, seed: int | None = None) -> None:
        self._seed = seed

    def stage(self, source: Source, choices: Choices) -> Stage:
        from onnxsmith.engine import tracing

        stage, graph = tracing.trace(source, choices)
        if graph is not None:
            stage.graph, stage.run = graph, source.guarding(tracing.interpreter(graph, self._seed))
            stage.interpreted = tracing.describe_nodes(graph.nodes)
        return stage

    def summary(self, source: Source) -> Summary:
        return summarise(source.load())

    def settle(self, source: Source, first: Stage) -> None:
        """The graph needs the parsed model anyway."""

    def to_data(self) -> dict[str, Any]:
        return {"target": self.name}

    @staticmethod
    def from_data(data: dict[str, Any]) -> Engine:
        return Reference()


class Native:
    """Generated C. Only what the cache lacks makes it import the compiler."""

    name = "cpu"

    def __init__(self, threads: int | None, exact: bool, progress: Progress | None = None) -> None:
        self._threads, self._exact = threads, exact
        self._progress = progress
        self.was_cached = True
        self._builds: Builds | None = None
        #: The builds that came in a pickle, until there is a source that they belong to.
        self._inherited: dict[str, Any] | None = None
        self._first: Choices | None = None

    @cached_property
    def threads(self) -> int:
        return self._threads or machine.default_threads()

    def stage(self, source: Source, choices: Choices) -> Stage:
        self._first = self._first or choices
        name = cache.digest(source.key, choices.digest(), str(self._exact))
        builds = self._builds_of(source)
        if not _has_own_operators(source) and (found := builds.open(name, self.threads)):
            return _with_library(Stage.from_json(found[0].stage, choices), found[1])
        return self._trace_and_build(source, choices, name)

    def summary(self, source: Source) -> Summary:
        return source.summary

    def settle(self, source: Source, first: Stage) -> None:
        source.hold(math.inf if first.needs else _MAX_HELD_BYTES)
        if not first.needs:
            source.release()

    def to_data(self) -> dict[str, Any]:
        """What is built travels along, and serves wherever the processor is the same."""
        assert self._builds is not None
        settings = {"target": self.name, "threads": self._threads, "exact": self._exact}
        return settings | {"built_for": _release_and_host(), "built": self._builds.to_data()}

    @staticmethod
    def from_data(data: dict[str, Any]) -> Engine:
        engine = Native(data["threads"], data["exact"])
        if data["built_for"] == _release_and_host():
            engine._inherited = data["built"]
        return engine

    def _builds_of(self, source: Source) -> Builds:
        if self._builds is None:
            self._builds = Builds(source.label, source.in_memory)
            if self._inherited:
                self._builds.adopt(self._inherited)
                self._inherited = None
        return self._builds

    def _trace_and_build(self, source: Source, choices: Choices, name: str) -> Stage:
        from onnxsmith.engine import segments, tracing
        from onnxsmith.targets import c

        if self._progress:
            self._progress("Tracing the model")
        stage, graph = tracing.trace(source, choices)
        own_operators = _has_own_operators(source)
        if graph is None:
            if not own_operators:
                self._builds_of(source).obtain(name, self.threads, lambda: Build(stage.to_json()))
            return stage
        if self._is_data(choices):
            return Reference().stage(source, choices)
        # A constant needs no native form of its own, unless it is handed out.
        computed = [node for node in graph.nodes if not node.static] + list(graph.outputs)
        if foreign := [node for node in computed if not c.has_native_form(node)]:
            pieces = segments.cut(graph, c.has_native_form)
            runners = [
                self._build(piece.graph, source, name, segment=number).run
                if piece.native
                else tracing.interpreter(piece.graph)
                for number, piece in enumerate(pieces)
            ]
            stage.run = source.guarding(segments.chain(graph, pieces, runners))
            stage.interpreted = tracing.describe_nodes(foreign) or ("strings or maps passed on",)
            return stage
        library = self._build(graph, source, name, None if own_operators else stage, stage.pairs)
        return _with_library(stage, library)

    def _build(
        self,
        graph: Graph,
        source: Source,
        name: str,
        stage: Stage | None = None,
        pairs: Sequence[Pair] = (),
        segment: int = 0,
    ) -> Library:
        """With a stage, the build serves a warm start. Without, the graph itself is its name."""
        from onnxsmith.engine.tracing import graph_digest
        from onnxsmith.targets import c

        builds, report = self._builds_of(source), self._progress or (lambda text: None)

        def make() -> Build:
            self.was_cached = False
            level = machine.native_level()
            code, weights = c.build(
                graph, level=level, exact=self._exact, pairs=pairs, progress=report
            )
            report("Packing weights")
            tensors = [Tensor(*value) for value in weights.values()]
            packs, places = builds.packs.place(self._shared_pack(source, segment), tensors)
            source.check_unchanged()
            return Build(stage and stage.to_json(), code, packs, places)

        name = name if stage else cache.digest(name, graph_digest(graph))
        _, library = builds.obtain(name, self.threads, make)
        assert library is not None
        return library

    def _shared_pack(self, source: Source, segment: int) -> str:
        """One key for all builds that have much the same weights, packed in much the same way."""
        assert self._first is not None
        choices = repr([self._first.outputs, self._first.weights, self._exact, segment])
        return cache.digest("shared pack", source.key, choices, _release_and_host())

    def _is_data(self, choices: Choices) -> bool:
        assert self._first is not None
        learnt = (value for name, value in choices.values.items() if name not in self._first.values)
        arrays = (x for value in learnt for x in (value if isinstance(value, list) else [value]))
        return sum(map(np.size, arrays)) > _MAX_SPECIALISED


def _with_library(stage: Stage, library: Library | None) -> Stage:
    if library:
        stage.library, stage.run = library, library.run
    return stage


def _release_and_host() -> str:
    return f"{fingerprints.own_source()} {fingerprints.host()}"


def _has_own_operators(source: Source) -> bool:
    """Whether the user has defined an operator in a domain that the model may use.

    No digest of a Python function covers all that it calls and reads, so such a model is traced
    on every start, and found in the cache by what the trace gives.
    """
    if "onnxsmith.operators" not in sys.modules:
        return False
    from onnxsmith.operators import BUILT_IN
    from onnxsmith.operators.registry import DEFINITIONS

    domains = {new.domain for key, new in list(DEFINITIONS.items()) if new is not BUILT_IN.get(key)}
    return bool(domains) and not domains.isdisjoint(["", *source.summary.domains])
