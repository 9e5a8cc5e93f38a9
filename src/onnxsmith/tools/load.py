"""`onnxsmith.load`. It needs neither onnx nor a C compiler."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxsmith.errors import InputError
from onnxsmith.runtime import exported, machine
from onnxsmith.runtime.exported import Binary, Labels, Manifest
from onnxsmith.runtime.library import Library, MismatchError
from onnxsmith.runtime.ports import Port, unpack
from onnxsmith.runtime.streams import Stream
from onnxsmith.tools import feeds
from onnxsmith.tools.holders import InContext
from onnxsmith.tools.keywords import check_threads

#: The checksum of the library that this process first loaded from each path.
_loaded: dict[Path, str] = {}


def load(folder: str | os.PathLike[str], *, threads: int | None = None) -> LoadedModel:
    """Make a folder from `export(..., to="library")` ready to run.

    The library is native code, so load only folders that you trust.

    Args:
        folder: What the export wrote.
        threads: How many work on one call; by default, the physical cores available.
    """
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"load takes the path of a folder, not {type(folder).__name__}")
    check_threads(threads)
    return LoadedModel(Path(folder).resolve(), threads)


class LoadedModel:
    """Works as a `CompiledModel` does. Its pickle holds only the folder's path."""

    def __init__(self, folder: Path, threads: int | None) -> None:
        self._folder, self._threads = folder, threads
        self._manifest = manifest = Manifest.read(folder)
        binary = exported.check_runnable(manifest, folder)
        self._library = _open(folder, binary, int(threads or machine.default_threads()))
        self._names = [port.name for port in manifest.inputs]
        kinds = {port.kind for port in manifest.inputs + manifest.outputs}
        self._is_plain = kinds == {"tensor"} and not manifest.labels

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The name, type and symbolic shape of each input."""
        return self._manifest.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The same for each output, with sizes as formulas over those of the inputs."""
        return self._manifest.outputs

    @property
    def interpreted(self) -> list[str]:
        """An export is all native code."""
        return []

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """The outputs in the graph's order. The caller owns them. Any state starts afresh."""
        if self._manifest.has_state:
            return self.stream().run(inputs)
        # The library makes its own checks, so the usual call pays for no others.
        if self._is_plain and type(inputs) is dict and len(inputs) == len(self._names):
            try:
                return self._library.run([inputs[name] for name in self._names])
            except (KeyError, MismatchError):
                pass
        feeds.check_names(inputs, self.inputs)
        arrays = [x for port in self.inputs for x in feeds.flatten(port, inputs.get(port.name))]
        _, conflict = feeds.read_sizes((part for x in self.inputs for part in x.parts), arrays)
        if conflict:
            raise InputError(conflict)
        return self._read_outputs(self._library.run(arrays))

    def stream(self) -> Stream:
        """A new sequence of calls, each of which takes up the state that the last one left."""
        return Stream(InContext(self._library, self.inputs, self._read_outputs))

    def _read_outputs(self, arrays: list[NDArray[Any]]) -> list[Any]:
        tables = (self._manifest.labels.get(x.name) for x in self.outputs for _ in x.parts)
        return unpack(self.outputs, map(_labelled, arrays, tables))

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedModel, (self._folder, self._threads)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<LoadedModel for {self._manifest.cpu}: ({inputs}) -> ({outputs})>"


def _open(folder: Path, binary: Binary, threads: int) -> Library:
    path = folder / binary.file
    if _loaded.setdefault(path, binary.sha256) == binary.sha256:
        return Library(folder, threads, path, binary.prefix)
    # The folder was exported again. For this path, the system would give the old code.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        return Library(folder, threads, Path(shutil.copy(path, scratch)), binary.prefix)


def _labelled(array: NDArray[Any], labels: Labels | None) -> NDArray[Any]:
    """The strings or the maps that the model gives."""
    if labels is None:
        return array
    if labels.form == "index":
        return np.array(labels.values, object).take(array.ravel()).reshape(array.shape)
    maps = (dict(zip(labels.values, row)) for row in array.tolist())
    return np.fromiter(maps, object, len(array))
