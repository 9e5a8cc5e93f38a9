"""What a lenient trace knows about the outputs of a node that it cannot follow.

The element type and the rank come from the schema's own inference, or else from the model's
declarations. Sizes never come from those, which are often stale or true for one input only.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from onnxsmith.core import ops
from onnxsmith.core.contents import is_small
from onnxsmith.core.dtypes import BOOL, DType
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import UnsupportedError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators.bodies import node_proto, type_proto
from onnxsmith.operators.values import Opaque, Value
from onnxsmith.opsets import Operation


def stand_ins(node: ir.Node, operation: Operation, schema: OpSchema | None) -> list[Value]:
    inferred = _infer(schema, operation) if schema else {}
    results: list[Value] = []
    for index, output in enumerate(node.outputs):
        found = inferred.get(f"out{index}", onnx.TypeProto()).tensor_type
        code, rank = found.elem_type, len(found.shape.dim) if found.HasField("shape") else None
        if not code and isinstance(output.type, ir.TensorType):
            code = output.type.dtype.value
        # A standard operator's rank is unknown because it may really vary.
        if schema is None and output.shape is not None:
            rank = len(output.shape)
        dtype = dtype_from_onnx(code) if code else None
        if dtype is None or rank is None:
            results.append(Opaque(dtype))
        else:
            results.append(unknown_tensor(dtype, rank, operation.inputs))
    return results


def unknown_tensor(dtype: DType, rank: int, sources: Sequence[Any] = ()) -> Tensor:
    """A tensor of which nothing more is known. A graph that needs it cannot be run."""
    tensors = [source for source in sources if isinstance(source, Tensor)]
    # The second result binds a symbol, so that not even a scalar is taken for a constant.
    return ops.host(_refuse, tensors, [(dtype, [None] * rank), (BOOL, [None])])[0]


def is_stand_in(node: Node) -> bool:
    return node.params.get("function") is _refuse


def _refuse(*arrays: object) -> NoReturn:
    raise UnsupportedError("the trace stepped over this node")


def _infer(schema: OpSchema, operation: Operation) -> dict[str, onnx.TypeProto]:
    inputs = {f"in{i}": value for i, value in enumerate(operation.inputs) if value is not None}
    if any(value.dtype is None for value in inputs.values()):
        return {}
    types = {name: type_proto(value) for name, value in inputs.items()}
    contents = {
        name: onnx.numpy_helper.from_array(value.value())
        for name, value in inputs.items()
        if isinstance(value, Tensor) and value.is_constant and is_small(value.node)
    }
    if any(hasattr(value, "graph") for value in operation.attributes.values()):
        return {}
    try:
        node = node_proto(schema, operation)
        return onnx.shape_inference.infer_node_outputs(schema, node, types, contents)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return {}
