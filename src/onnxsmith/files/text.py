"""Names in another encoding than UTF-8 reach Python as bytes. Spell their odd bytes out."""

from __future__ import annotations

from functools import cache
from typing import Any

import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, EncodeError

#: A model has many of these, each with many fields. Checking one whole saves visiting them.
_CHECKED_WHOLE = onnx.NodeProto, onnx.ValueInfoProto


def repair_text(model: onnx.ModelProto) -> None:
    pending: list[Any] = [model]
    while pending:
        message = pending.pop()
        if type(message) in _CHECKED_WHOLE and _is_sound(message):
            continue
        for field, value in message.ListFields():
            if field.type == field.TYPE_MESSAGE:
                pending += value if field.is_repeated else [value]
            elif field.type != field.TYPE_STRING:
                continue
            elif isinstance(value, bytes):
                setattr(message, field.name, value.decode(errors="backslashreplace"))
            elif field.is_repeated and bytes in map(type, value):
                encoded = (x if isinstance(x, bytes) else x.encode() for x in value)
                value[:] = [x.decode(errors="backslashreplace") for x in encoded]


def _is_sound(message: Any) -> bool:
    try:
        _strict_twin(message.DESCRIPTOR).FromString(message.SerializeToString())
    except (DecodeError, EncodeError):
        return False
    return True


@cache
def _strict_twin(descriptor: Any) -> Any:
    """The same kind of message in proto3, whose parser refuses text that is not UTF-8."""
    file = descriptor_pb2.FileDescriptorProto.FromString(descriptor.file.serialized_pb)
    file.syntax = "proto3"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(descriptor.full_name))
