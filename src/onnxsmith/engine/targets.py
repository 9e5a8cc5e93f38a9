"""The table of targets, which the verbs and the command line read.

One that runs is an `Engine`, and one that writes a folder an `Exporter`. A row only names its
class, which is imported when it is asked for.
"""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from onnxsmith.engine.source import Source, Summary, summarise
from onnxsmith.errors import InputError
from onnxsmith.options import CutKeywords, ExportKeywords, Group, Options, keywords_of

if TYPE_CHECKING:
    from onnxsmith.core.graph import Graph
    from onnxsmith.engine.variant import Choices, Variant
    from onnxsmith.runtime.streams import Pair
    from onnxsmith.targets.exporter import Exporter

Progress: TypeAlias = Callable[[str], None]


class Format(NamedTuple):
    exporter: str
    takes: Group = ExportKeywords


#: What `target=` takes.
ENGINES = {
    "reference": "onnxsmith.engine.reference:Reference",
    "cpu": "onnxsmith.engine.cpu:Cpu",
    "gpu": "onnxsmith.engine.gpu:Gpu",
    "gpu-emulated": "onnxsmith.engine.gpu:Gpu",
}

#: What `to=` takes.
EXPORTERS = {
    "c": Format("onnxsmith.targets.c.export.exporters:Sources"),
    "library": Format("onnxsmith.targets.c.export.exporters:SharedLibrary"),
    "rust": Format("onnxsmith.targets.c.bindings.rust:Crate"),
    "wasm": Format("onnxsmith.targets.c.bindings.wasm:NpmPackage"),
    "torch": Format("onnxsmith.targets.torch.exporter:Torch", CutKeywords),
}


class Engine(ABC):
    """Turns one model into variants. It raises at once if this machine cannot be its target."""

    #: Whether the cache has held all that was needed.
    was_cached = False

    def __init__(
        self, name: str, options: Options, progress: Progress | None, seed: int | None
    ) -> None:
        self.name, self.options, self.seed = name, options, seed
        self.progress = progress or (lambda text: None)

    @abstractmethod
    def variant(self, source: Source, choices: Choices) -> Variant:
        """The first call has the user's options, and later ones add what calls have shown."""

    def take(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """A call's inputs, with a `Resident` for each that lies on its device already."""
        return inputs

    def summary(self, source: Source) -> Summary:
        return summarise(source.load())

    def settle(self, source: Source, first: Variant) -> None:  # noqa: B027
        """Keep as much of the model as later variants deserve: the user may delete its file."""

    def to_data(self) -> dict[str, Any]:
        """What it has built, as plain data for a pickle."""
        return {}

    def adopt(self, data: dict[str, Any]) -> None:  # noqa: B027
        """Take what it can of `to_data`, which another machine or release may have written."""

    def notes(self, graph: Graph) -> list[str]:
        """For `inspect`: what a user should know. It raises if it cannot run the graph."""
        return []

    def schedule(self, graph: Graph, pairs: Sequence[Pair], stage: str | None) -> str:
        """The text of a stage of its pipeline; by default, of the last."""
        raise InputError(f"the target {self.name!r} has no schedule")


def open_engine(
    name: str, options: Options, progress: Progress | None = None, seed: int | None = None
) -> Engine:
    if not isinstance(name, str) or name not in ENGINES:
        raise InputError(f"there is no target {name!r}: choose from {_quoted(ENGINES)}")
    engine: Engine = pkgutil.resolve_name(ENGINES[name])(name, options, progress, seed)
    return engine


def open_exporter(name: str, options: Options) -> Exporter:
    if not isinstance(name, str) or name not in EXPORTERS:
        raise InputError(f"cannot export to {name!r}: choose from {_quoted(EXPORTERS)}")
    for keyword in options.keywords():
        takers = [to for to, row in EXPORTERS.items() if keyword in keywords_of(row.takes)]
        if name not in takers:
            raise InputError(f"--{keyword} is for {', '.join(f'--to {to}' for to in takers)}")
    exporter: Exporter = pkgutil.resolve_name(EXPORTERS[name].exporter)(name, options)
    return exporter


def _quoted(table: dict[str, Any]) -> str:
    return ", ".join(map(repr, table))
