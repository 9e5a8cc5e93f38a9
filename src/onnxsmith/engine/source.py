"""A model as the user gave it, and what can be known of it without parsing it again."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from onnxsmith.engine import fingerprints
from onnxsmith.errors import InputError, ModelError
from onnxsmith.runtime import cache, digests

if TYPE_CHECKING:
    import onnx
    import onnx_ir as ir

    from onnxsmith.engine.variant import Runner

Model: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto"

#: The name of the model among the files of a pickled source.
_MAIN = ".model"
IN_MEMORY = "a model in memory"


class Summary(NamedTuple):
    """What a warm start needs from the file."""

    #: The files of external data, as the model names them.
    locations: list[str]
    domains: list[str]
    #: The names that the inputs have for their sizes.
    dimensions: list[str]
    #: The declared shape of each input and output that has one.
    shapes: dict[str, list[int | str | None]]
    #: The name, ONNX type and shape of each initializer that is also an input.
    defaults: list[tuple[str, str, list[int]]]
    #: The fields of onnxruntime's `ModelMetadata`.
    metadata: dict[str, Any]
    #: ONNX's number for the type of each initializer, in any graph.
    initializers: dict[str, int]


class Source:
    """Stands for one content: a later change to the message or the file is ignored or refused."""

    def __init__(self, model: Model) -> None:
        self.label = IN_MEMORY
        self.path: Path | None = None
        self._content: bytes | onnx.ModelProto = b""
        self._loaded: ir.Model | None = None
        #: The values inside functions that the parsed model has in its main graph.
        self._exposed: Sequence[str] = ()
        #: Of each file when it was first read, by its name in the model.
        self._digests: dict[str, str] = {}
        #: The files that the parsed model reads its weights from, as they are needed.
        self._mapped: list[digests.WatchedFile] = []
        if isinstance(model, str | os.PathLike):
            self.path = Path(model).absolute()
            self.label = str(self.path)
            if self.path.is_fifo():  # It can be read only once.
                self._content, self.path = self.path.read_bytes(), None
        elif isinstance(model, bytes | bytearray | memoryview):
            self._content = bytes(model)
        elif "onnx" in sys.modules and isinstance(model, sys.modules["onnx"].ModelProto):
            self._content = _snapshot(model)
        else:
            found = type(model).__name__
            raise InputError(f"a model is a path, bytes or a ModelProto, not {found}")
        #: It may have been decrypted there, so its weights must not reach a disk.
        self.in_memory = self.path is None

    def edited(self, proto: onnx.ModelProto) -> Source:
        """A changed copy of the model, which goes by the same name."""
        copy = Source(proto)
        copy.label, copy.in_memory = self.label, self.in_memory
        return copy

    def expose(self, names: Sequence[str]) -> None:
        """From now on, the main graph has these values even if they lie inside functions."""
        if self._loaded is None or _expose(self._loaded, names):
            self._exposed = [*self._exposed, *names]

    def load(self) -> ir.Model:
        """The parsed model. It is kept until `release`, and must not be changed."""
        if self._loaded is None:
            _expose(model := self._parse(), self._exposed)
            self._loaded = model
        _check(self._mapped)
        return self._loaded

    def content(self) -> bytes | onnx.ModelProto:
        """Without any external data."""
        return self._read(_MAIN, self.path) if self.path else self._content

    def hold(self, limit: float) -> None:
        """Read a model of one file into memory, up to this size, so that the file may go."""
        with suppress(OSError, ModelError):  # If it has gone already, its build still runs.
            if self.path and not self.summary.locations and self.path.stat().st_size <= limit:
                self._content, self.path = self._read(_MAIN, self.path), None
                self.release()

    def release(self) -> None:
        self._loaded, self._mapped = None, []

    def check_unchanged(self) -> None:
        """Raises unless all that has been computed from the parsed model is this content's."""
        _check(self._mapped, digests.WatchedFile.is_unchanged)

    def guarding(self, run: Runner) -> Runner:
        """For a runner that goes on reading the parsed model's weights."""
        mapped = self._mapped

        def guarded(arrays: Sequence[Any]) -> list[Any]:
            _check(mapped)
            results = run(arrays)
            _check(mapped)
            return results

        return guarded if mapped else run

    @cached_property
    def key(self) -> str:
        """A digest of the content, with its external data."""
        data = (self._digest(name, path) for name, path in self._data_files().items())
        return cache.digest(self._own_digest, *data)

    @cached_property
    def summary(self) -> Summary:
        key = cache.digest("summary", self._own_digest, fingerprints.own_source(), *self._exposed)
        if folder := cache.find(key):
            return Summary(*json.loads((folder / "summary.json").read_text("utf-8")))
        summary = summarise(self.load())
        cache.put(key, {"summary.json": json.dumps(summary).encode()})
        return summary

    def to_data(self) -> dict[str, Any]:
        """The content travels, since the path may mean nothing where it arrives."""
        contents = {_MAIN: self._content}
        if self.path:
            paths = {_MAIN: self.path, **self._data_files()}
            contents = {name: self._read(name, path) for name, path in paths.items()}
        return {"label": self.label, "in_memory": self.in_memory, "files": contents}

    @staticmethod
    def from_data(data: dict[str, Any]) -> Source:
        label, contents = data["label"], data["files"]
        if len(contents) == 1:
            source = Source(contents[_MAIN])
        else:  # External data needs a folder.
            key = cache.digest("files", *contents, *map(digests.digest, contents.values()))
            stored = {f"files/{name}": content for name, content in contents.items()}
            source = Source(cache.put(key, stored, f"{label} (files)") / "files" / _MAIN)
        source.label, source.in_memory = label, data["in_memory"]
        return source

    @cached_property
    def _own_digest(self) -> str:
        if self.path is not None:
            return self._digest(_MAIN, self.path)
        if isinstance(self._content, bytes):
            return digests.digest(self._content)
        return cache.digest(*map(digests.digest, _pieces(self._content)))

    def _digest(self, name: str, path: Path) -> str:
        if name in self._digests:
            return self._digests[name]
        try:
            if not path.is_file():
                raise OSError("it is not a regular file")
            return self._digests.setdefault(name, digests.file_digest(path))
        except (OSError, ValueError) as error:
            self._parse()  # It knows better what is wrong.
            raise ModelError(f"{path} cannot be read: {error}") from None

    def _data_files(self) -> dict[str, Path]:
        found = {}
        for location in self.summary.locations if self.path else ():
            assert self.path is not None
            places = self.path.parent / location, self.path.resolve().parent / location
            if not (path := next(filter(Path.is_file, places), None)):
                self._parse()
                raise ModelError(f"{self.path}: the external data {location!r} is missing")
            found[location] = path
        return found

    def _parse(self) -> ir.Model:
        from onnxsmith import files

        model, mapped = files.load(self.path or self._content), []
        paths = {_MAIN: self.path, **files.external_locations(model)} if self.path else {}
        for name, path in paths.items():
            with self._reading(path):
                file = digests.WatchedFile(path)
            self._expect(name, path, file.digest)
            mapped += [file] if file.size >= digests.MAPPED_BYTES else []
        self._mapped = mapped
        return model

    def _read(self, name: str, path: Path) -> bytes:
        with self._reading(path):
            content = path.read_bytes()
        self._expect(name, path, digests.digest(content))
        return content

    def _expect(self, name: str, path: Path, digest: str) -> None:
        if self._digests.setdefault(name, digest) != digest:
            raise _changed(path)

    @staticmethod
    @contextmanager
    def _reading(path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ModelError(f"{path} cannot be read again: {error.strerror}") from None


def _check(
    mapped: Sequence[digests.WatchedFile],
    test: Callable[[digests.WatchedFile], bool] = digests.WatchedFile.seems_unchanged,
) -> None:
    for file in mapped:
        if not test(file):
            raise _changed(file.path)


def _expose(model: ir.Model, names: Sequence[str]) -> bool:
    if not (names and model.functions):
        return False
    from onnxsmith.rewrites.cutting import expose

    return expose(model, names)


def _changed(path: Path) -> ModelError:
    return ModelError(f"{path} has changed since it was read; compile the model again")


def summarise(model: ir.Model) -> Summary:
    from onnxsmith import files
    from onnxsmith.operators.interface import declared_shape

    graph = model.graph
    # Before IR version 4, every initializer had to be listed as an input.
    inputs = graph.inputs if model.ir_version >= 4 else ()
    defaults = [
        (value.name or "", f"tensor({tensor.dtype.name.lower()})", list(tensor.shape.numpy()))
        for value in inputs
        if (tensor := value.const_value) is not None
    ]
    metadata = {
        "producer_name": model.producer_name or "",
        "graph_name": graph.name or "",
        "domain": model.domain or "",
        "description": model.doc_string or "",
        "graph_description": graph.doc_string or "",
        "version": model.model_version or 0,
        "custom_metadata_map": dict(model.metadata_props),
    }
    domains = {node.domain for part in files.all_graphs(model) for node in part}
    declared = ((value, declared_shape(value)) for value in (*graph.outputs, *graph.inputs))
    shapes = {value.name or "": list(shape) for value, shape in declared if shape is not None}
    sizes = (size for value in graph.inputs for size in declared_shape(value) or ())
    dimensions = sorted({size for size in sizes if isinstance(size, str)})
    locations = list(files.external_locations(model))
    stored = (item for part in files.all_graphs(model) for item in part.initializers.items())
    types = {
        name: int(value.const_value.dtype)
        for name, value in stored
        if value.const_value is not None
    }
    return Summary(locations, sorted(domains), dimensions, shapes, defaults, metadata, types)


def _snapshot(proto: onnx.ModelProto) -> bytes | onnx.ModelProto:
    from google.protobuf.message import EncodeError

    try:
        return bytes(proto.SerializeToString())
    except (EncodeError, ValueError):  # It is past protobuf's 2 GB.
        copy = type(proto)()
        copy.CopyFrom(proto)
        return copy


def _pieces(message: Any) -> Iterator[bytes]:
    """The bytes of a model that is too large to serialise as one."""
    for field, value in message.ListFields():
        yield field.full_name.encode()
        for item in value if hasattr(value, "extend") else [value]:
            if not field.message_type:
                yield item if isinstance(item, bytes) else repr(item).encode()
            elif field.name in ("graph", "initializer"):
                yield from _pieces(item)
            else:
                yield item.SerializeToString()
