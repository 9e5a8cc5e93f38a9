"""Which nodes a schedule can hold. NumPy has to run the others."""

from __future__ import annotations

from onnxsmith.core.composite import Composite
from onnxsmith.core.dtypes import BOOL, DType, is_float, is_integer
from onnxsmith.core.graph import Graph, Node
from onnxsmith.core.text import describe_nodes


def has_native_form(node: Node) -> bool:
    """Whether a target can compute the node. Constants that it is made from are not looked at."""
    types = [type for source in (node, *node.inputs) for type in source.result_types]
    if node.op == "host" or not all(_is_number(type.dtype) for type in types):
        return False
    graphs = [node.primitive.body] if isinstance(node.primitive, Composite) else node.subgraphs
    return all(has_native_form(inner) for graph in graphs for inner in graph.nodes)


def without_native_form(graph: Graph) -> tuple[str, ...]:
    """The ONNX nodes that have none. A constant needs no form, unless it is handed out."""
    computed = [*(node for node in graph.nodes if not node.static), *graph.outputs]
    foreign = [node for node in computed if not has_native_form(node)]
    return describe_nodes(foreign) or ("passing on strings or maps",) * bool(foreign)


def _is_number(dtype: DType) -> bool:
    return dtype == BOOL or is_integer(dtype) or is_float(dtype)
