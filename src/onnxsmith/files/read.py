"""Load a model from a path, bytes or a `ModelProto`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TypeAlias

import onnx
import onnx_ir as ir

from onnxsmith.errors import InputError, ModelError, UnsupportedError
from onnxsmith.files import wire
from onnxsmith.files.collector import collector_paused
from onnxsmith.files.external import ExternalData, mapped
from onnxsmith.files.formats import decode
from onnxsmith.files.repair import repair
from onnxsmith.files.tensors import StoredTensor

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto

_GRAPH_TYPES = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)
_FILES = "onnxsmith.external_files"


@collector_paused()
def load(source: Source) -> ir.Model:
    """The model, checked and repaired. It shares nothing that can change with `source`."""
    if isinstance(source, onnx.ModelProto):
        return _build(*wire.copy(source), None)
    if isinstance(source, bytes | bytearray | memoryview):
        return _build(*decode(memoryview(bytes(source))), None)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")
    path = Path(source)
    try:
        return _build(*decode(_read(path)), path.absolute())
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"{path}: {error}") from None


def external_files(model: ir.Model) -> list[Path]:
    """The data files that a loaded model reads."""
    return list(dict.fromkeys(external_locations(model).values()))


def external_locations(model: ir.Model) -> dict[str, Path]:
    """The same files, by the names that the model has for them."""
    return dict(model.meta.get(_FILES, {}))


def inherit_files(model: ir.Model, source: ir.Model) -> None:
    """Note that `model` is made from `source`, whose data files it must then not replace."""
    inherited = {str(path): path for path in external_files(source)}
    model.meta[_FILES] = external_locations(model) | inherited


def all_graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """The main graph, the bodies of functions, and all their subgraphs."""
    pending = [model.graph, *(function.graph for function in model.functions.values())]
    while pending:
        yield (graph := pending.pop())
        pending += [inner for node in graph for inner in subgraphs(node)]


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    found: list[ir.Graph] = []
    for attribute in node.attributes.data.values():
        if attribute.type in _GRAPH_TYPES and (value := attribute.value) is not None:
            found += [value] if isinstance(value, ir.Graph) else value
    return found


def _read(path: Path) -> memoryview:
    try:
        with path.open("rb") as file:
            return mapped(file)
    except FileNotFoundError:
        raise ModelError("the file does not exist") from None
    except IsADirectoryError:
        inside = sorted(file.name for file in path.glob("*.onnx"))
        hint = f"; it holds {', '.join(inside[:4])}" if inside else ""
        raise ModelError(f"this is a folder, not a model{hint}") from None
    except (OSError, ValueError) as error:
        raise ModelError(f"the file cannot be read: {error}") from None


def _build(proto: onnx.ModelProto, payloads: wire.Payloads, path: Path | None) -> ir.Model:
    repair(proto, payloads)
    try:
        model = ir.serde.deserialize_model(proto)
    except Exception as error:  # onnx-ir wraps whatever went wrong, once for each level.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ModelError(f"the model is invalid: {cause}") from None
    stored = {tensor.name: payloads.get(i) for i, tensor in enumerate(proto.graph.initializer)}
    for name, value in model.graph.initializers.items():
        tensor, payload = value.const_value, stored[name]
        if payload is not None and isinstance(tensor, ir.serde.TensorProtoTensor):
            value.const_value = StoredTensor(tensor, partial(bytes, payload))
    data = ExternalData(path)
    for graph in all_graphs(model):
        _attach(graph, data)
    if data.files:
        data.check_sums(proto)
    model.meta[_FILES] = {location: file.path for location, file in data.files.items()}
    return model


def _attach(graph: ir.Graph, data: ExternalData) -> None:
    def attached(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        return data.attach(tensor) if type(tensor) is ir.ExternalTensor else tensor

    for value in graph.initializers.values():
        assert value.const_value is not None
        value.const_value = tensor = attached(value.const_value)
        if not value.is_graph_input():  # A stale value_info may have said otherwise.
            value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
    for node in graph:
        for name, old in list(node.attributes.data.items()):
            if type(old.value) is ir.ExternalTensor:
                node.attributes[name] = ir.AttrTensor(name, attached(old.value), old.doc_string)
            elif old.type == ir.AttributeType.TENSORS and old.value is not None:
                tensors = list(map(attached, old.value))
                node.attributes[name] = ir.AttrTensors(name, tensors, old.doc_string)
