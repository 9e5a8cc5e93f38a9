"""An exported library folder, ready to run. It needs neither onnx nor a C compiler."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from onnxsmith.engine import feeds
from onnxsmith.engine.streams import InContext
from onnxsmith.engine.variant import Choices, Variant
from onnxsmith.errors import BuildError, InputError
from onnxsmith.runtime import exported, machine
from onnxsmith.runtime.exported import Manifest
from onnxsmith.runtime.library import Library
from onnxsmith.runtime.ports import unpack
from onnxsmith.runtime.streams import Holder
from onnxsmith.runtime.strings import Tables


class LoadedLibrary:
    """One variant, with no model to build others from. Its pickle only names the folder."""

    def __init__(self, folder: Path, threads: int | None, identity: str | None = None) -> None:
        self._folder, self._threads = folder, threads
        self._manifest = manifest = Manifest.read(folder)
        if identity not in (None, manifest.identity):
            raise BuildError(f"{folder} holds another export than the one that was pickled")
        binary = exported.check_runnable(manifest, folder)
        code, weights = exported.open_code(binary, folder), exported.open_weights(manifest, folder)
        threads = self._threads or machine.default_threads()
        self._library = Library(code, [weights], threads, prefix=binary.prefix)
        self.target, self.has_state = manifest.cpu, manifest.has_state
        self.first = Variant(Choices(), manifest.inputs, manifest.outputs)
        if manifest.labels or any(port.dtype == "string" for port in manifest.inputs):
            self.first.tables = Tables(manifest.vocabulary, manifest.labels)
        self.first.attach(self._library)

    def loaded(self) -> Iterator[Variant]:
        yield self.first

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        ports = self.first.inputs
        feeds.check_names(inputs, ports)
        arrays = [x for port in ports for x in feeds.flatten(port, inputs.get(port.name))]
        _, conflict = feeds.read_sizes((part for port in ports for part in port.parts), arrays)
        if conflict:
            raise InputError(conflict)
        return unpack(self.first.outputs, self._library.run(arrays))

    def holder(self) -> Holder:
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
