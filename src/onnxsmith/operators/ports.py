"""Describe a traced input or output to those who call the compiled model."""

from __future__ import annotations

from dataclasses import replace

import onnx
import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT32, STRING, dtype_name
from onnxsmith.core.tensor import Tensor
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.files.maps import map_type
from onnxsmith.operators import cases
from onnxsmith.operators.packing import pack
from onnxsmith.operators.signatures import element_name, type_string
from onnxsmith.operators.values import Either, Maybe, Opaque, Value
from onnxsmith.runtime.ports import Kind, Part, Port
from onnxsmith.shapes import Dim


def port_of(declared: ir.Value, value: Value, rank: int | None = None) -> tuple[Port, list[Tensor]]:
    """The port for a value of the graph, and the tensors that stand for it."""
    name = declared.name or ""
    if isinstance(value, Either) and rank is not None:
        value = cases.with_rank(value, rank)
    if isinstance(value := cases.merged(value), Either):
        data, true_rank = cases.padded(value)
        port, _ = port_of(declared, data)
        parts = (*port.parts, Part(f"{name}.rank", "int64", ()))
        return replace(port, shape=None, parts=parts), [data, true_rank]
    if isinstance(value, Opaque):
        dtype = "" if value.dtype is None else dtype_name(value.dtype)
        return Port(name, "opaque", dtype, None, ()), []
    if isinstance(value, Maybe):
        port, tensors = port_of(declared, value.content)
        parts = (Part(f"{name}.present", "bool", ()), *port.parts)
        type = f"optional({port.type})"
        port = replace(port, kind="optional", parts=parts, type=type, content=port.kind)
        return port, [value.present, *tensors]
    kind: Kind = "tensor" if isinstance(value, Tensor) else "sequence"
    if isinstance(value, Tensor):
        tensors, shape = [value], value.shape
    else:
        packed = pack(value)
        tensors, shape = [packed.data, packed.table], packed.pattern  # type: ignore[assignment]
    parts = tuple(
        Part(name + suffix, dtype_name(x.dtype), tuple(map(_spelt, x.shape)))
        for suffix, x in zip(["", ".shapes"], tensors)
    )
    sizes = None if shape is None else tuple(n if n is None else _spelt(n) for n in shape)
    port = Port(name, kind, dtype_name(value.dtype), sizes, parts, type_string(value))
    if kind == "tensor" and value.dtype == STRING and holds_maps(declared):
        port = _as_map(port, declared)
    return port, tensors


def holds_maps(value: ir.Value) -> bool:
    """Maps travel in tensors of objects, like strings. Only the model can tell them apart."""
    while value.type is None and (node := value.producer()) is not None:
        if node.op_type != "Identity" or node.inputs[0] is None:
            return node.op_type == "ZipMap"
        value = node.inputs[0]
    return _declared_map(value) is not None


def _declared_map(value: ir.Value) -> onnx.TypeProto.Map | None:
    type = value.type
    while isinstance(type, ir.SequenceType | ir.OptionalType):
        type = type.elem_type
    return map_type(type)


def _as_map(port: Port, declared: ir.Value) -> Port:
    text, values = "map", FLOAT32
    if (found := _declared_map(declared)) is not None:
        codes = found.key_type, found.value_type.tensor_type.elem_type or onnx.TensorProto.FLOAT
        keys, values = map(dtype_from_onnx, codes)
        text = f"map({element_name(keys)},tensor({element_name(values)}))"
    text = f"seq({text})" if port.shape else text
    return replace(port, kind="map", dtype=dtype_name(values), shape=(), type=text)


def _spelt(dim: Dim) -> int | str:
    return dim if isinstance(dim, int) else str(dim)
