"""The nodes of the main graph, as `inspect` lists them."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxsmith import files
from onnxsmith.core.dtypes import dtype_name, is_float
from onnxsmith.core.graph import Origin
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import OnnxsmithError
from onnxsmith.operators import TracedModel
from onnxsmith.operators.ports import holds_maps
from onnxsmith.operators.signatures import attribute_value
from onnxsmith.operators.survey import operator_name, origin_of
from onnxsmith.operators.tracing import pick_values, values_by_name
from onnxsmith.operators.values import describe
from onnxsmith.shapes import Dim, format_shape, substitute
from onnxsmith.verbs.comparing.stepping import reads
from onnxsmith.verbs.inspect.costs import Work, total_work, work_of_node

#: The most elements of a constant or a list that is shown. Of floats, half as many.
_SHOWN = 8
#: How many nodes a neighbourhood reaches back, and how many on.
_REACH = 2


def formula(dim: Dim, traced: TracedModel) -> int | str:
    short = substitute(dim, traced.ranges)
    return short if isinstance(short, int) else str(short)


def flops_of_nodes(model: ir.Model, traced: TracedModel) -> dict[ir.Node, int | str]:
    """Work that two nodes share is put down to the first."""
    origins = {node: origin_of(node) for node in model.graph}
    known = set(origins.values())
    works: dict[Origin | None, list[Work]] = defaultdict(list)
    for step in traced.graph.nodes:
        origin = next((origin for origin in step.origins if origin in known), None)
        works[origin].append(work_of_node(step))
    return {n: formula(total_work(works[x]).operations, traced) for n, x in origins.items()}


def list_nodes(model: ir.Model, traced: TracedModel, around: str | None) -> list[dict[str, Any]]:
    flops, entry = flops_of_nodes(model, traced), cache(lambda value: _tensor(value, traced))
    near = None if around is None else _neighbourhood(model.graph, around)
    return [
        {
            "name": node.name or "",
            "operator": operator_name(node),
            "inputs": [entry(value) for value in node.inputs if value and value.name],
            "outputs": [entry(value) for value in node.outputs if value.name],
            "attributes": {name: _attribute(item) for name, item in node.attributes.items()},
            "flops": flops[node],
        }
        for node in model.graph
        if any(value in traced.values for value in node.outputs) and (near is None or node in near)
    ]


def _neighbourhood(graph: ir.Graph, name: str) -> set[ir.Node]:
    """Of a node or a tensor. Constants are left out, since their readers show them."""
    nodes = {node.name: node for node in graph if node.name}
    named: dict[str, ir.Node | ir.Value] = {**nodes, **values_by_name(graph)}
    (centre,) = pick_values(named, [name], "node or value")
    readers: dict[ir.Value, list[ir.Node]] = defaultdict(list)
    for node in graph:
        for value in reads(node):
            readers[value].append(node)

    if isinstance(centre, ir.Node):
        found, before, after = {centre}, reads(centre), list(centre.outputs)
    else:
        found, before, after = set(), [centre], [centre]
    for _ in range(_REACH):
        earlier = [n for x in before if (n := x.producer()) and (n.inputs or x is centre)]
        later = [node for value in after for node in readers[value]]
        found.update(earlier, later)
        before = [value for node in earlier for value in reads(node)]
        after = [value for node in later for value in node.outputs]
    return found


def _tensor(value: ir.Value, traced: TracedModel) -> dict[str, Any]:
    found, entry = traced.values.get(value), dict[str, Any](name=value.name)
    if holds_maps(value):
        return entry | {"type": "map"}
    if not isinstance(found, Tensor):
        return entry | {"type": "?" if found is None else describe(found)}
    shape = format_shape(substitute(dim, traced.ranges) for dim in found.shape)
    entry["type"] = dtype_name(found.dtype) + shape
    if found.node.op == "sizes" and len(sizes := found.node.params["values"]) <= _SHOWN:
        listed = [formula(size, traced) for size in sizes]
        entry["value"] = listed if found.rank else listed[0]
    elif found.is_constant and found.size in range(1 + _SHOWN // (1 + is_float(found.dtype))):
        with suppress(OnnxsmithError):  # An index out of range is for a run to report.
            entry["value"] = _plain(found.value())
    return entry


def _attribute(attribute: ir.Attr) -> Any:
    """What is too large to show is described in angle brackets."""
    value = attribute.value
    if isinstance(value, ir.Graph):
        return f"<graph of {len(value)} nodes>"
    if attribute.type == ir.AttributeType.TENSOR:
        if value.size <= _SHOWN:
            return _plain(files.to_array(value))
        return f"<{value.dtype.name.lower()}{format_shape(value.shape.numpy())}>"
    if attribute.type.name.removesuffix("S") not in ("FLOAT", "INT", "STRING") or value is None:
        return f"<{attribute.type.name.lower()}>"
    if attribute.type.name.endswith("S") and len(value) > _SHOWN:
        return f"<{len(value)} {attribute.type.name.lower()}>"
    value = attribute_value(attribute)
    return _plain(np.array(value, np.float32 if "FLOAT" in attribute.type.name else object))


def _plain(array: Any) -> Any:
    """Floats with the fewest digits that tell them apart in their own type."""
    if is_float(array.dtype):
        wide = array if array.dtype.itemsize > 2 else array.astype(np.float32)
        array = wide.astype(str).astype(float)
    return array.tolist()
