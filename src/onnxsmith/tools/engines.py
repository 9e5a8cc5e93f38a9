"""The targets of `compile`: each turns a model and its choices into a stage."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from onnxsmith.errors import BuildError
from onnxsmith.runtime import cache, machine, manifest
from onnxsmith.runtime.streams import Pair
from onnxsmith.tools import fingerprints
from onnxsmith.tools.fingerprints import Platform
from onnxsmith.tools.source import Source, Summary, summarise
from onnxsmith.tools.stages import Choices, Stage

if TYPE_CHECKING:
    from onnxsmith.core.graph import Graph
    from onnxsmith.runtime.library import Library

Progress: TypeAlias = Callable[[str], None]
#: The label and the files of each cache entry, by key.
Builds: TypeAlias = dict[str, tuple[str, dict[str, bytes]]]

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


class Reference:
    """NumPy. It leaves the cache alone."""

    name = "reference"
    was_cached = False

    def __init__(self, seed: int | None = None) -> None:
        self._seed = seed

    def stage(self, source: Source, choices: Choices) -> Stage:
        from onnxsmith.tools import tracing

        stage, graph = tracing.trace(source, choices)
        if graph is not None:
            stage.graph, stage.run = graph, tracing.interpreter(graph, self._seed)
            stage.interpreted = tracing.describe_nodes(graph.nodes)
        return stage

    def summary(self, source: Source) -> Summary:
        return summarise(source.load())

    def settle(self, source: Source, first: Stage) -> None:
        """The graph needs the parsed model anyway."""


class Native:
    """Generated C. Only what the cache lacks makes it import the compiler."""

    name = "cpu"

    def __init__(self, threads: int | None, exact: bool, progress: Progress | None = None) -> None:
        self._threads, self._exact = threads, exact
        self._progress = progress
        self.was_cached = True
        #: The platforms of builds that came in a pickle.
        self._inherited: list[Platform] = []
        self._used: dict[str, Platform] = {}
        self._first: Choices | None = None

    @cached_property
    def threads(self) -> int:
        return self._threads or machine.default_threads()

    @cached_property
    def platform(self) -> Platform:
        return fingerprints.native_platform()

    def stage(self, source: Source, choices: Choices) -> Stage:
        self._first = self._first or choices
        parts = source.key, choices.digest()
        if not _has_own_operators(source) and (found := self._find(parts)):
            try:
                stage = Stage.read(found, choices)
                return stage if stage.needs else self._with_library(stage, found)
            except (BuildError, OSError):  # It is for other system libraries, or just cleared.
                cache.discard(found.name)
        return self._trace_and_build(source, choices, parts)

    def summary(self, source: Source) -> Summary:
        return source.summary

    def settle(self, source: Source, first: Stage) -> None:
        source.hold(math.inf if first.needs else _MAX_HELD_BYTES)
        if not first.needs:
            source.release()

    def __reduce__(self) -> tuple[Any, ...]:
        """What is built travels along, and serves wherever the processor is the same."""
        builds: Builds = {}
        for key in list(self._used):
            if folder := cache.find(key):
                files = (p for p in folder.rglob("*") if p.is_file() and p.name != manifest.NAME)
                contents = {os.path.relpath(path, folder): path.read_bytes() for path in files}
                builds[key] = manifest.describe(folder)[0], contents
        version = fingerprints.own_source()
        return _restore, (self._threads, self._exact, version, dict(self._used), builds)

    def _trace_and_build(self, source: Source, choices: Choices, parts: tuple[str, ...]) -> Stage:
        from onnxsmith.targets import c
        from onnxsmith.tools import segments, tracing

        if self._progress:
            self._progress("Tracing the model")
        stage, graph = tracing.trace(source, choices)
        own_operators = _has_own_operators(source)
        if graph is None:
            if not own_operators:
                self._entry(parts, stage.save)
            return stage
        if self._is_data(choices):
            return Reference().stage(source, choices)
        # A constant needs no native form of its own, unless it is handed out.
        computed = [node for node in graph.nodes if not node.static] + list(graph.outputs)
        if foreign := [node for node in computed if not c.has_native_form(node)]:
            pieces = segments.cut(graph, c.has_native_form)
            runners = [
                self._library(self._build(piece.graph, source, parts)).run
                if piece.native
                else tracing.interpreter(piece.graph)
                for piece in pieces
            ]
            stage.run = segments.chain(graph, pieces, runners)
            stage.interpreted = tracing.describe_nodes(foreign) or ("strings or maps passed on",)
            return stage
        folder = self._build(graph, source, parts, None if own_operators else stage, stage.pairs)
        return self._with_library(stage, folder)

    def _build(
        self,
        graph: Graph,
        source: Source,
        parts: tuple[str, ...],
        stage: Stage | None = None,
        pairs: Sequence[Pair] = (),
    ) -> Path:
        """With a stage, the entry serves a warm start. Without, the graph itself is its key."""
        from onnxsmith.targets import c
        from onnxsmith.tools.tracing import graph_digest

        def build(folder: Path) -> None:
            self.was_cached = False
            level = self.platform.level
            c.build(
                graph, folder, level=level, exact=self._exact, pairs=pairs, progress=self._progress
            )
            if stage:
                stage.save(folder)

        return self._entry(parts if stage else (*parts, graph_digest(graph)), build, source.label)

    def _is_data(self, choices: Choices) -> bool:
        assert self._first is not None
        learnt = (value for name, value in choices.values.items() if name not in self._first.values)
        arrays = (x for value in learnt for x in (value if isinstance(value, list) else [value]))
        return sum(map(np.size, arrays)) > _MAX_SPECIALISED

    def _key(self, parts: tuple[str, ...], platform: Platform) -> str:
        return cache.digest(*parts, *platform, str(self._exact), fingerprints.own_source())

    def _find(self, parts: tuple[str, ...]) -> Path | None:
        for inherited in [*self._inherited, None]:
            platform = inherited or self.platform
            if folder := cache.find(key := self._key(parts, platform)):
                self._used[key] = platform
                return folder
        return None

    def _entry(
        self, parts: tuple[str, ...], build: Callable[[Path], None], label: str = ""
    ) -> Path:
        if not (folder := self._find(parts)):
            folder = cache.entry(self._key(parts, self.platform), build, label)
            self._used[folder.name] = self.platform
        return folder

    def _library(self, folder: Path) -> Library:
        from onnxsmith.runtime.library import Library

        return Library(folder, self.threads)

    def _with_library(self, stage: Stage, folder: Path) -> Stage:
        stage.library = self._library(folder)
        stage.run = stage.library.run
        return stage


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


def _restore(
    threads: int | None, exact: bool, version: str, platforms: dict[str, Platform], builds: Builds
) -> Native:
    engine = Native(threads, exact)
    for key, (label, contents) in builds.items():
        if version == fingerprints.own_source() and platforms[key].host == fingerprints.host():
            cache.put(key, contents, label)
            if platforms[key] not in engine._inherited:
                engine._inherited.append(platforms[key])
    return engine
