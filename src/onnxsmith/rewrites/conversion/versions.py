"""The opset imports and the IR version of a converted model."""

from __future__ import annotations

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import LiftSubgraphInitializersToMainGraphPass

from onnxsmith.files import all_graphs
from onnxsmith.rewrites.defaults import DEFAULTS_SINCE

ML = "ai.onnx.ml"

#: The IR version that brought each family of element types.
_TYPES_SINCE = {
    "BFLOAT16": 4,
    "FLOAT8E8M0": 12,
    "FLOAT8": 9,
    "FLOAT6": 14,
    "FLOAT4": 11,
    "INT4": 10,
    "UINT4": 10,
    "INT2": 13,
    "UINT2": 13,
}


def matching_ml_opset(opset: int) -> int:
    """The version of ai.onnx.ml in the release that brought this opset."""
    return int(next(row[3] for row in onnx.helper.VERSION_TABLE if row[2] >= opset))


def state_opset(model: ir.Model, opset: int) -> None:
    used = {node.domain for graph in all_graphs(model) for node in graph}
    for imports in (model.opset_imports, *(f.opset_imports for f in model.functions.values())):
        imports[""] = opset
        for domain in {"com.microsoft", ML} - used:
            imports.pop(domain, None)


def settle(model: ir.Model) -> None:
    """State the oldest IR version that can hold the model."""
    model.ir_version = _oldest_ir_version(model)
    graph = model.graph
    if model.ir_version < DEFAULTS_SINCE:
        LiftSubgraphInitializersToMainGraphPass()(model)
        for value in graph.initializers.values():
            if value.const_value is not None and not value.is_graph_input():
                value.dtype = value.const_value.dtype
                value.shape = ir.Shape(value.const_value.shape.numpy())
                graph.inputs.append(value)


def _oldest_ir_version(model: ir.Model) -> int:
    imports, table = model.opset_imports, onnx.helper.VERSION_TABLE
    needs = [next(row[1] for row in table if row[2] >= imports[""])]
    needs.append(next(row[1] for row in table if row[3] >= imports.get(ML, 1)))
    for function in model.functions.values():
        has_defaults = any(item.value is not None for item in function.attributes.values())
        needs.append(10 if function.overload else 9 if has_defaults else 8)
    types = set()
    for graph in all_graphs(model):
        for value in (*graph.inputs, *graph.outputs, *graph.initializers.values()):
            types.add(value.dtype if value.const_value is None else value.const_value.dtype)
            if isinstance(value.type, ir.OptionalType):
                needs.append(8)
        for node in graph:
            types |= {value.dtype for value in node.outputs}
            stored = (item.value for item in node.attributes.values())
            types |= {x.dtype for x in stored if node.op_type == "Constant" and hasattr(x, "dtype")}
    for name in (dtype.name for dtype in types if dtype is not None):
        needs.append(next((v for k, v in _TYPES_SINCE.items() if name.startswith(k)), 3))
    return int(max(needs))
