"""The shapes of helpers' results, for the few rows that ask about them."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.opsets import find_schema
from onnxsmith.shapes import Dim, symbol
from onnxsmith.targets.onnx.assembly import to_attribute
from onnxsmith.targets.onnx.pending import Body, PendingNode, Value, nodes_behind


def infer_shapes(node: PendingNode, opset: int) -> None:
    """Fill in what ONNX's own inference can tell about a node's results."""
    for earlier in nodes_behind(node.results):
        if any(value.shape is None for value in earlier.results):
            _infer(earlier, opset)


def _infer(node: PendingNode, opset: int) -> None:
    operation = node.operation
    schema = find_schema(operation.domain, operation.op_type, opset)
    inputs = {f"x{i}": x for i, x in enumerate(operation.inputs) if x is not None}
    nested = any(isinstance(value, Body | ir.Attr) for value in operation.attributes.values())
    if schema is None or nested or any(x.dtype is None for x in inputs.values()):
        return
    inputs = {name: x if x.shape is not None else x.root for name, x in inputs.items()}
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operation.inputs)]
    outputs = [f"y{i}" for i in range(operation.outputs)]
    proto = onnx.helper.make_node(operation.op_type, names, outputs, domain=operation.domain)
    for name, value in operation.attributes.items():
        proto.attribute.append(ir.serde.serialize_attribute(to_attribute(schema, name, value)))
    dims = {str(d): d for x in inputs.values() for d in x.shape or () if not isinstance(d, int)}
    data = {
        name: onnx.numpy_helper.from_array(x.array)
        for name, x in inputs.items()
        if x.array is not None and x.array.size <= 64
    }
    types = {name: _type_proto(x) for name, x in inputs.items()}
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return

    def size(dim: onnx.TensorShapeProto.Dimension, unknown: str) -> Dim:
        known = dim.HasField("dim_value")
        return dim.dim_value if known else dims.get(dim.dim_param, symbol(unknown))

    for name, value in zip(outputs, node.results):
        if value.shape is None and name in found and found[name].tensor_type.HasField("shape"):
            listed = enumerate(found[name].tensor_type.shape.dim)
            value.shape = tuple(size(d, f"node_{node.serial}_{name}_{i}") for i, d in listed)


def _type_proto(value: Value) -> onnx.TypeProto:
    assert value.dtype is not None
    shape = value.shape
    sizes = None if shape is None else [d if isinstance(d, int) else str(d) for d in shape]
    return onnx.helper.make_tensor_type_proto(dtype_to_onnx(value.dtype), sizes)
