"""External data: found only in the model's folder, checked at once, and mapped into memory."""

from __future__ import annotations

import hashlib
import mmap
import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
import onnx_ir as ir

from onnxsmith.errors import ModelError
from onnxsmith.files.tensors import StoredTensor
from onnxsmith.runtime.digests import MAPPED_BYTES, release_pages


def mapped(file: BinaryIO) -> memoryview:
    with suppress(OSError):  # Its file system maps nothing.
        if os.fstat(file.fileno()).st_size >= MAPPED_BYTES:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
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
        piece = np.frombuffer(self._data[offset : offset + length], np.uint8)
        if isinstance(self._data.obj, mmap.mmap) and length > mmap.PAGESIZE:
            weakref.finalize(piece, release_pages, self._data.obj, length, offset).atexit = False
        return piece.data

    @cached_property
    def sha1(self) -> str:
        return _sha1(self._data)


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

    def check_sums(self, model: onnx.ModelProto) -> None:
        """Of the data that has been attached. onnx-ir drops them, so they come from the message."""
        for tensor in tensors_of(model):
            entries = {entry.key: entry.value for entry in tensor.external_data}
            stated = entries.get("checksum", "").lower()
            if not stated or not (file := self.files.get(entries.get("location", ""))):
                continue
            # The standard means the whole file, and some writers mean the tensor's own bytes.
            if stated == file.sha1:
                continue
            own = ir.serde.deserialize_tensor(tensor)
            if isinstance(own, ir.ExternalTensor) and stated != _sha1(
                file.read(own.offset or 0, own.nbytes)
            ):
                raise ModelError(
                    f"the external data {entries['location']!r} of tensor {tensor.name!r} fails"
                    " its SHA-1 checksum: it is damaged, or belongs to another model"
                )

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
                if target.is_relative_to(folder) or _is_hub_blob(target, folder):
                    return target
                raise ModelError(f"{what} is a link that leads outside the model's folder")
        raise ModelError(f"{what} is missing from {self._path.parent}")


def _is_hub_blob(target: Path, folder: Path) -> bool:
    """In Hugging Face's cache, the files under `REPOSITORY/snapshots/` are links.

    They lead to `REPOSITORY/blobs/`, and perhaps on to the `blobs/XX/` that repositories share.
    """
    repositories = (up.parent for up in folder.parents if up.name == "snapshots")
    return any(
        target.parent in (repository / "blobs", repository.parent / "blobs" / target.name[:2])
        for repository in repositories
    )


def _sha1(data: memoryview) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def tensors_of(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Initializers and attributes, in subgraphs and functions too."""
    bodies = (function.node for function in model.functions)
    return _tensors(model.graph.initializer, model.graph.node, *bodies)


def _tensors(
    initializers: Iterable[onnx.TensorProto], *bodies: Iterable[onnx.NodeProto]
) -> Iterator[onnx.TensorProto]:
    yield from initializers
    for attribute in (x for body in bodies for node in body for x in node.attribute):
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from _tensors(graph.initializer, graph.node)
