"""What the targets that generate code share. Only what the cache lacks makes them import it."""

from __future__ import annotations

import math
import sys
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxsmith.engine import fingerprints
from onnxsmith.engine.builds import Build, Builds
from onnxsmith.engine.notice import build_notice
from onnxsmith.engine.source import Source, Summary
from onnxsmith.engine.targets import Engine, Progress
from onnxsmith.engine.variant import Choices, Executable, Variant
from onnxsmith.engine.weight_packs import Tensor
from onnxsmith.errors import UnsupportedError
from onnxsmith.options import Options
from onnxsmith.runtime import cache
from onnxsmith.runtime.code import Code
from onnxsmith.runtime.streams import Pair

if TYPE_CHECKING:
    from onnxsmith.core.graph import Graph
    from onnxsmith.passes.strings import Encoded
    from onnxsmith.schedule.weights import Weights

#: A value of more elements is data, which is not worth a build for each call.
_MAX_SPECIALISED = 1024
#: A larger model is not kept in memory for variants that it is unlikely to need.
_MAX_HELD_BYTES = 4_000_000


class Compiler(Engine):
    #: The name of a build's code in the cache.
    file: str
    was_cached = True
    _builds: Builds | None = None
    #: The builds that came in a pickle, until there is a source that they belong to.
    _inherited: dict[str, Any] | None = None

    def __init__(
        self, name: str, options: Options, progress: Progress | None, seed: int | None
    ) -> None:
        super().__init__(name, options, progress, seed)
        #: Whether the caller shows the progress.
        self._is_watched = progress is not None

    @abstractmethod
    def platform(self) -> Sequence[str]:
        """All that a build depends on beside the model, its options and onnxsmith itself."""

    def toolchain(self) -> str:
        """Changes with the tools that make a build, and is empty if there are none. A build of
        other tools is made again if it can be, and otherwise serves as it is."""
        return ""

    @abstractmethod
    def build(self, graph: Graph, pairs: Sequence[Pair]) -> tuple[Code, Weights]:
        """The code, in the cache, and the weights that it reads."""

    @abstractmethod
    def load(self, code: Code, build: Build) -> Executable: ...

    @abstractmethod
    def describe(self, graph: Graph, pairs: Sequence[Pair], stage: str | None) -> str:
        """As `schedule`, for a graph that is all native."""

    def variant(self, source: Source, choices: Choices) -> Variant:
        name = cache.digest(source.key, choices.digest())
        builds = self._builds_of(source)
        if not _has_own_operators(source) and (found := builds.open(name)):
            return _with_library(Variant.from_json(found[0].variant, choices), found[1])
        if self._is_watched:
            return self._trace_and_build(source, choices, name)
        with build_notice(source.label) as self.progress:
            return self._trace_and_build(source, choices, name)

    def summary(self, source: Source) -> Summary:
        return source.summary

    def settle(self, source: Source, first: Variant) -> None:
        source.hold(math.inf if first.needs else _MAX_HELD_BYTES)
        if not first.needs:
            source.release()

    def to_data(self) -> dict[str, Any]:
        """What is built travels along, and serves wherever the processor is the same."""
        assert self._builds is not None
        return {"built_for": _release_and_host(), "built": self._builds.to_data()}

    def adopt(self, data: dict[str, Any]) -> None:
        if data["built_for"] == _release_and_host():
            self._inherited = data["built"]

    def notes(self, graph: Graph) -> list[str]:
        from onnxsmith.schedule.native import without_native_form

        return [f"{name} is interpreted" for name in without_native_form(_encoded(graph).graph)]

    def schedule(self, graph: Graph, pairs: Sequence[Pair], stage: str | None) -> str:
        """Where NumPy has to take over, that of each native segment."""
        from onnxsmith.engine import segments
        from onnxsmith.schedule.native import has_native_form, without_native_form

        graph = _encoded(graph, pairs).graph
        if not without_native_form(graph):
            return self.describe(graph, pairs, stage)
        native = (piece.graph for piece in segments.cut(graph, has_native_form) if piece.native)
        return "\n".join(self.describe(piece, (), stage) for piece in native)

    def _builds_of(self, source: Source) -> Builds:
        if self._builds is None:
            self._builds = Builds(source, self.file, self.platform, self.toolchain, self.load)
            if self._inherited:
                self._builds.adopt(self._inherited)
                self._inherited = None
        return self._builds

    def _trace_and_build(self, source: Source, choices: Choices, name: str) -> Variant:
        from onnxsmith.engine import segments, tracing
        from onnxsmith.engine.reference import interpreted_variant
        from onnxsmith.schedule.native import has_native_form, without_native_form

        self.progress("Tracing the model")
        variant, graph = tracing.trace(source, choices)
        own_operators = _has_own_operators(source)
        if graph is None:
            if not own_operators:
                self._builds_of(source).obtain(name, lambda: Build(variant.to_json()))
            return variant
        if self._is_data(choices):
            return interpreted_variant(source, choices)
        if (encoded := _encoded(graph, variant.pairs)).graph is not graph:
            graph, variant.tables = encoded.graph, encoded.tables(variant.outputs)
        if interpreted := without_native_form(graph):
            pieces = segments.cut(graph, has_native_form)
            runners = [
                self._build(piece.graph, source, name, segment=number).run
                if piece.native
                else tracing.interpreter(piece.graph)
                for number, piece in enumerate(pieces)
            ]
            variant.run = source.guarding(segments.chain(graph, pieces, runners))
            variant.interpreted = interpreted
            return variant
        library = self._build(
            graph, source, name, None if own_operators else variant, variant.pairs
        )
        return _with_library(variant, library)

    def _build(
        self,
        graph: Graph,
        source: Source,
        name: str,
        variant: Variant | None = None,
        pairs: Sequence[Pair] = (),
        segment: int = 0,
    ) -> Executable:
        """With a variant, the build serves a warm start. Without, the graph itself is its name."""
        from onnxsmith.engine.tracing import graph_digest

        builds = self._builds_of(source)

        def make() -> Build:
            self.was_cached = False
            code, weights = self.build(graph, pairs)
            self.progress("Packing weights")
            tensors = [Tensor(*value) for value in weights.values()]
            packs, places = builds.packs.place(self._shared_pack(source, segment), tensors)
            source.check_unchanged()
            return Build(variant and variant.to_json(), code, packs, places)

        name = name if variant else cache.digest(name, graph_digest(graph))
        _, library = builds.obtain(name, make)
        assert library is not None
        return library

    def _shared_pack(self, source: Source, segment: int) -> str:
        """One key for all builds that have much the same weights, packed in much the same way."""
        common = Choices(replace(self.options, dims={}, shapes={}, values={}, state={})).digest()
        return cache.digest(
            "shared pack", self.file, source.key, common, str(segment), _release_and_host()
        )

    def _is_data(self, choices: Choices) -> bool:
        learnt = (
            x for name, x in choices.options.values.items() if name not in self.options.values
        )
        arrays = (x for value in learnt for x in (value if isinstance(value, list) else [value]))
        return sum(map(np.size, arrays)) > _MAX_SPECIALISED


def _encoded(graph: Graph, pairs: Sequence[Pair] = ()) -> Encoded:
    """The graph with numbers for its strings and maps, if all of it can then be native."""
    from onnxsmith.passes.strings import Encoded, encode_strings
    from onnxsmith.schedule.native import without_native_form

    with suppress(UnsupportedError):
        encoded = encode_strings(graph, pairs)
        if encoded.graph is graph or not without_native_form(encoded.graph):
            return encoded
    return Encoded(graph)


def _with_library(variant: Variant, library: Executable | None) -> Variant:
    if library:
        variant.attach(library)
    return variant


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
