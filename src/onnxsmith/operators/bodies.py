"""The bodies that the standard gives to some of its operators."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import UnsupportedError
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.operators.values import Maybe, Opaque, Value
from onnxsmith.opsets import Operation

# A schema is `Any` in this file because onnx's stubs lack what it has about bodies.

_NOT_COVERED = "the standard's body for it does not cover this case"


def has_body(schema: Any) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def standard_body(schema: Any, operation: Operation) -> ir.Function:
    body = body_proto(schema, node_proto(schema, operation), map(type_proto, operation.inputs))
    del body.output[operation.outputs :]  # The body may not write those that nobody wants.
    return as_function(body)


def body_proto(
    schema: Any, node: onnx.NodeProto, types: Iterable[onnx.TypeProto]
) -> onnx.FunctionProto:
    """The types of the node's inputs are read only if the body depends on them."""
    if schema.has_function:
        encoded = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    else:
        version = max(schema.context_dependent_function_opset_versions)
        context = node.SerializeToString(), [type.SerializeToString() for type in types]
        try:
            encoded = schema.get_context_dependent_function_with_opset_version(version, *context)
        except Exception as error:  # Whatever onnx's C++ throws for a node that it dislikes.
            raise UnsupportedError(f"{_NOT_COVERED}: {error}") from None
    body: onnx.FunctionProto = onnx.FunctionProto.FromString(encoded)
    if not body.node:
        raise UnsupportedError(_NOT_COVERED)
    return body


def as_function(body: onnx.FunctionProto) -> ir.Function:
    try:
        return ir.serde.deserialize_function(body)
    except ir.serde.SerdeError:  # It copies the types of a subgraph, which may be missing.
        raise UnsupportedError(_NOT_COVERED) from None


def node_proto(schema: Any, operation: Operation) -> onnx.NodeProto:
    """The operation as a node that reads in0, in1, ... and writes out0, out1, ..."""
    inputs = ["" if value is None else f"in{i}" for i, value in enumerate(operation.inputs)]
    outputs = [f"out{i}" for i in range(operation.outputs)]
    node = onnx.helper.make_node(operation.op_type, inputs, outputs, domain=operation.domain)
    for name, value in operation.attributes.items():
        if isinstance(value, np.ndarray):
            value = onnx.numpy_helper.from_array(value)
        elif hasattr(value, "graph"):
            value = ir.serde.serialize_graph(value.graph)
        kind = schema.attributes[name].type
        value = float(value) if kind == OpSchema.AttrType.FLOAT else value
        node.attribute.append(onnx.helper.make_attribute(name, value, attr_type=int(kind)))
    return node


def type_proto(value: Value | None) -> onnx.TypeProto:
    if value is None or value.dtype is None:
        return onnx.TypeProto()
    if isinstance(value, Maybe):
        return onnx.helper.make_optional_type_proto(type_proto(value.content))
    shape = None
    if isinstance(value, Tensor):
        shape = [size if isinstance(size, int) else None for size in value.shape]
    tensor = onnx.helper.make_tensor_type_proto(dtype_to_onnx(value.dtype), shape)
    if isinstance(value, Tensor | Opaque):
        return tensor
    return onnx.helper.make_sequence_type_proto(tensor)
