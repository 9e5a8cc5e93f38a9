"""Map types, which onnx-ir lacks. In memory they pose as opaque types."""

from __future__ import annotations

import onnx
import onnx_ir as ir

_DOMAIN = "onnxsmith.map"


def map_type(type: ir.TypeProtocol | None) -> onnx.TypeProto.Map | None:
    """The map that a type stands for, if any."""
    if isinstance(type, ir.OpaqueType) and type.domain == _DOMAIN:
        found = onnx.TypeProto.Map()
        found.MergeFromString(bytes.fromhex(type.name or ""))
        return found
    return None


def disguise(type: onnx.TypeProto) -> None:
    leaf = _leaf(type)
    if leaf.HasField("map_type"):
        name = leaf.map_type.SerializeToString().hex()
        leaf.opaque_type.domain, leaf.opaque_type.name = _DOMAIN, name


def reveal(type: onnx.TypeProto) -> None:
    leaf = _leaf(type)
    if leaf.opaque_type.domain == _DOMAIN:
        encoded = bytes.fromhex(leaf.opaque_type.name)
        leaf.map_type.SetInParent()
        leaf.map_type.MergeFromString(encoded)


def _leaf(type: onnx.TypeProto) -> onnx.TypeProto:
    while (field := type.WhichOneof("value")) in ("sequence_type", "optional_type"):
        type = getattr(type, field).elem_type
    return type
