"""Parse a model with one copy of its weights.

protobuf copies each tensor as it parses, and again whenever the tensor is read. So the bytes of
large initializers are cut out of the message first, and kept apart.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import onnx
from google.protobuf.message import DecodeError

#: The bytes that were cut out, by position among the main graph's initializers.
Payloads: TypeAlias = dict[int, bytes]

_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
_LARGE = 4096


class TruncatedError(DecodeError):  # type: ignore[misc]
    """A field runs past the end of the data."""


def parse(data: memoryview) -> tuple[onnx.ModelProto, Payloads]:
    model, payloads = onnx.ModelProto(), Payloads()
    rest, graphs = _split(data, _GRAPH)
    model.MergeFromString(rest)
    for graph in graphs:
        rest, tensors = _split(graph, _INITIALIZER)
        model.graph.MergeFromString(rest)
        model.graph.SetInParent()
        for tensor in tensors:
            rest, raw = _split(tensor, _RAW_DATA) if len(tensor) > _LARGE else (bytes(tensor), [])
            if raw:
                payloads[len(model.graph.initializer)] = bytes(raw[-1])
            model.graph.initializer.add().MergeFromString(rest)
    return model, payloads


def copy(source: onnx.ModelProto) -> tuple[onnx.ModelProto, Payloads]:
    """The same for a message in memory, which may be too large to serialise."""
    model, payloads = onnx.ModelProto(), Payloads()
    _copy_fields(source, model, but="graph")
    if source.HasField("graph"):
        model.graph.SetInParent()
        _copy_fields(source.graph, model.graph, but="initializer")
    for index, tensor in enumerate(source.graph.initializer):
        raw = _copy_fields(tensor, model.graph.initializer.add(), but="raw_data")
        if raw is not None:
            payloads[index] = raw
    return model, payloads


def _copy_fields(source: Any, target: Any, but: str) -> Any:
    """Returns the field that was left out."""
    left_out = None
    for field, value in source.ListFields():
        if field.name == but:
            left_out = value
        elif hasattr(value, "extend"):
            getattr(target, field.name).extend(value)
        elif field.message_type:
            getattr(target, field.name).CopyFrom(value)
        else:
            setattr(target, field.name, value)
    return left_out


def _split(message: memoryview, number: int) -> tuple[bytes, list[memoryview]]:
    """The message without one of its fields, and the contents of that field."""
    kept, taken, kept_from = [], [], 0
    for tag, start, body, end in _fields(message):
        if tag == number << 3 | 2:
            kept.append(message[kept_from:start])
            taken.append(message[body:end])
            kept_from = end
    return b"".join([*kept, message[kept_from:]]), taken


def _fields(message: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Each field's tag, and where the field starts, its content starts, and both end."""
    end = 0
    while (start := end) < len(message):
        tag, body = _varint(message, start)
        if tag < 8 or tag & 7 not in (0, 1, 2, 5):
            raise DecodeError("not a protobuf message")
        if tag & 7 == 2:
            length, body = _varint(message, body)
            end = body + length
        elif tag & 7 == 0:
            end = _varint(message, body)[1]
        else:
            end = body + (8 if tag & 7 == 1 else 4)
        if end > len(message):
            raise TruncatedError(f"{end - len(message):,} more bytes were expected")
        yield tag, start, body, end


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if position >= len(data):
            raise TruncatedError("it ends in the middle of a number")
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise DecodeError("not a protobuf message")
