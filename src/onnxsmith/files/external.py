"""External data: found only in the model's folder, checked at once, and mapped into memory."""

from __future__ import annotations

import mmap
import os
from pathlib import Path
from typing import BinaryIO

import onnx_ir as ir

from onnxsmith.errors import ModelError
from onnxsmith.files.tensors import StoredTensor


def mapped(file: BinaryIO) -> memoryview:
    try:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except (OSError, ValueError):  # It is empty, or a pipe.
        return memoryview(file.read())


class DataFile:
    """One mapped file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            self._stat = os.fstat(file.fileno())
            self.size = self._stat.st_size
            self._data = mapped(file)

    def read(self, offset: int, length: int) -> memoryview:
        # A file that was deleted or replaced lives on in the mapping. One that was written over
        # would give other numbers, or a bus error.
        now = self.path.stat() if self.path.exists() else self._stat
        changed = (now.st_size, now.st_mtime_ns) != (self.size, self._stat.st_mtime_ns)
        if changed and os.path.samestat(now, self._stat):
            raise ModelError(f"{self.path} has changed since the model was loaded; load it again")
        return self._data[offset : offset + length]


class ExternalData:
    """The data files of the model at `path`."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.files: dict[str, DataFile] = {}

    def attach(self, tensor: ir.ExternalTensor) -> ir.TensorProtocol:
        location = os.fspath(tensor.location)
        what = f"the external data {location!r} of tensor {tensor.name!r}"
        if location not in self.files:
            try:
                self.files[location] = DataFile(self._locate(location, what))
            except (OSError, ValueError) as error:
                raise ModelError(f"{what} cannot be read: {error}") from None
        file, offset, length = self.files[location], tensor.offset or 0, tensor.nbytes
        if tensor.length not in (None, 0, length):
            raise ModelError(f"{what} is {tensor.length} bytes long, but its shape needs {length}")
        if not 0 <= offset <= file.size - length:
            sizes = f"it has {file.size:,} bytes, and {offset + length:,} are needed"
            raise ModelError(f"{what} is truncated: {sizes}")
        return StoredTensor(tensor, lambda: file.read(offset, length))

    def _locate(self, location: str, what: str) -> Path:
        if self._path is None:
            raise ModelError(f"{what} cannot be found without a folder: pass the model's path")
        real = self._path.resolve()
        # A link to a model may stand far from the model and its data.
        for folder in self._path.parent.resolve(), real.parent:
            path = Path(os.path.normpath(folder / location))
            if os.path.isabs(location) or not path.is_relative_to(folder):
                raise ModelError(f"{what} lies outside the model's folder")
            if path.is_file():
                target = path.resolve()
                if target.is_relative_to(folder) or target.parent == _hub_blobs(folder):
                    return target
                raise ModelError(f"{what} is a link that leads outside the model's folder")
        raise ModelError(f"{what} is missing from {self._path.parent}")


def _hub_blobs(folder: Path) -> Path | None:
    """In a hub's cache, the files under `snapshots/REVISION/` are links into `blobs/`."""
    return next((up.parent / "blobs" for up in folder.parents if up.name == "snapshots"), None)
