"""An exported library folder, ready to run. It needs neither onnx nor a C compiler."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from onnxsmith.engine import feeds
from onnxsmith.engine.source import Summary
from onnxsmith.engine.streams import InContext
from onnxsmith.engine.variant import Choices, Variant
from onnxsmith.errors import BuildError, InputError
from onnxsmith.runtime import exported
from onnxsmith.runtime.exported import Manifest
from onnxsmith.runtime.library import Library
from onnxsmith.runtime.ports import unpack
from onnxsmith.runtime.streams import StreamRunner
from onnxsmith.runtime.strings import Tables
from onnxsmith.runtime.threads import ThreadPool


class LoadedLibrary:
    """One variant, with no model to build others from. Its pickle only names the folder."""

    def __init__(self, folder: Path, threads: int | None, identity: str | None = None) -> None:
        self._folder, self._threads = folder, threads
        self._manifest = manifest = Manifest.read(folder)
        if identity not in (None, manifest.identity):
            raise BuildError(f"{folder} holds another export than the one that was pickled")
        binary = exported.check_runnable(manifest, folder)
        code, weights = exported.open_code(binary, folder), exported.open_weights(manifest, folder)
        self._library = Library(code, [weights], ThreadPool(threads), prefix=binary.prefix)
        self.target, self.has_state = manifest.cpu, manifest.has_state
        self.first = Variant(Choices(), manifest.inputs, manifest.outputs)
        if manifest.labels or any(port.dtype == "string" for port in manifest.inputs):
            self.first.tables = Tables(manifest.vocabulary, manifest.labels)
        self.first.attach(self._library)

    @property
    def summary(self) -> Summary:
        """As far as the folder tells it."""
        sizes = {n for port in self.first.inputs for n in port.shape or () if isinstance(n, str)}
        texts = dict.fromkeys(["producer_name", "domain", "description", "graph_description"], "")
        metadata = texts | {
            "graph_name": self._manifest.name,
            "version": 0,
            "custom_metadata_map": {},
        }
        return Summary([], [], sorted(sizes), {}, [], metadata, {})

    def loaded(self) -> Iterator[Variant]:
        yield self.first

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        return self.run_selected(*self.select(inputs))

    def select(self, inputs: Mapping[str, Any]) -> tuple[Variant, list[Any], None]:
        ports = self.first.inputs
        feeds.check_names(inputs, ports)
        arrays = [x for port in ports for x in feeds.flatten(port, inputs.get(port.name))]
        _, conflict = feeds.read_sizes((part for port in ports for part in port.parts), arrays)
        if conflict:
            raise InputError(conflict)
        return self.first, arrays, None

    def run_selected(self, variant: Variant, arrays: list[Any], conflict: str | None) -> list[Any]:
        return unpack(variant.outputs, self._library.run(arrays))

    def stream_runner(self) -> StreamRunner:
        return InContext(self._library, self.first.inputs, self.first.outputs, self.has_state)

    def settle(self) -> None:
        """All that it needs is open."""

    def to_data(self) -> dict[str, Any]:
        folder = {"path": str(self._folder), "identity": self._manifest.identity}
        return {"folder": folder | {"threads": self._threads}}

    @staticmethod
    def from_data(data: dict[str, Any]) -> LoadedLibrary:
        folder = data["folder"]
        return LoadedLibrary(Path(folder["path"]), folder["threads"], folder["identity"])
