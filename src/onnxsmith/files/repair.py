"""Check a parsed model, and mend in place what other engines accept or nearly accept."""

from __future__ import annotations

import graphlib
import heapq
from collections.abc import Iterable, Sequence
from typing import Any

import onnx

from onnxsmith.core.graph import Origin
from onnxsmith.errors import ModelError, UnsupportedError
from onnxsmith.files import maps
from onnxsmith.files.limits import MAX_NESTING, MAX_NODES
from onnxsmith.files.tensors import check_tensor, densify
from onnxsmith.files.text import repair_text
from onnxsmith.files.versions import DEFINED_OPSETS, USABLE_OPSETS
from onnxsmith.files.wire import Payloads

_Attribute = onnx.AttributeProto
#: Early files do not say which field holds an attribute's value.
_ATTRIBUTE_FIELDS = {
    "f": _Attribute.FLOAT,
    "i": _Attribute.INT,
    "s": _Attribute.STRING,
    "t": _Attribute.TENSOR,
    "g": _Attribute.GRAPH,
    "floats": _Attribute.FLOATS,
    "ints": _Attribute.INTS,
    "strings": _Attribute.STRINGS,
}
_NUMBERS = _Attribute.INT, _Attribute.INTS, _Attribute.FLOAT


def repair(model: onnx.ModelProto, payloads: Payloads) -> None:
    if not model.HasField("graph"):
        raise ModelError("this is no ONNX model, or it is incomplete: it holds no graph")
    if not model.opset_import:
        if model.ir_version >= 3:
            raise ModelError("the model names no opset; the file may be truncated")
        model.opset_import.add(domain="", version=1)
    repair_text(model)
    _repair_imports(model.opset_import)
    _refuse_undefined(_repair_graph(model.graph, 0, payloads))
    for function in model.functions:
        _repair_imports(function.opset_import)
        for info in function.value_info:
            maps.disguise(info.type)
        for attribute in function.attribute_proto:
            _repair_attribute(attribute, f"function {function.name!r}", 1)
        sources = dict.fromkeys(function.input, f"an input of function {function.name!r}")
        _refuse_undefined(_repair_nodes(function.node, sources, function.output, 1))


def _repair_imports(imports: Any) -> None:
    for entry in imports:
        if entry.domain == "ai.onnx":
            entry.domain = ""
        newest = USABLE_OPSETS.get(entry.domain)
        if newest is not None and not 1 <= entry.version <= newest:
            which = f"opset {entry.version} of {entry.domain or 'ai.onnx'}"
            hint = ": upgrade onnx" * (newest < entry.version <= DEFINED_OPSETS[entry.domain])
            raise UnsupportedError(f"the model uses {which}; opsets 1 to {newest} are known{hint}")


def _repair_graph(graph: onnx.GraphProto, depth: int, payloads: Payloads) -> dict[str, str]:
    """Returns the names that the graph reads from outside, each with a reader."""
    if depth > MAX_NESTING:
        raise UnsupportedError(f"subgraphs are nested more than {MAX_NESTING} deep")
    graph.initializer.extend(map(densify, graph.sparse_initializer))
    sources: dict[str, str] = {}
    for index, tensor in enumerate(graph.initializer):
        if not tensor.name:
            raise ModelError(f"initializer {index} of graph {graph.name!r} has no name")
        check_tensor(tensor, f"initializer {tensor.name!r}", payloads.get(index))
        sources[tensor.name] = "an initializer"
    inputs: dict[str, onnx.ValueInfoProto] = {}
    for info in graph.input:
        if inputs.setdefault(info.name, info) is not info:
            raise ModelError(f"two inputs are called {info.name!r}")
        sources[info.name] = "an input of the graph"
    for info in graph.output:
        # One value has one type in memory, and the input's is the binding one.
        if info.name in inputs and inputs[info.name].HasField("type"):
            info.type.CopyFrom(inputs[info.name].type)
    for info in (*graph.input, *graph.output, *graph.value_info):
        maps.disguise(info.type)
    return _repair_nodes(graph.node, sources, [info.name for info in graph.output], depth)


def _repair_nodes(
    nodes: Any, sources: dict[str, str], outputs: Iterable[str], depth: int
) -> dict[str, str]:
    if len(nodes) > MAX_NODES:
        raise UnsupportedError(f"a graph has {len(nodes):,} nodes; the limit is {MAX_NODES:,}")
    writers: dict[str, int] = {}
    reads: list[list[str]] = []
    for index, node in enumerate(nodes):
        if node.domain == "ai.onnx":
            node.domain = ""
        reads.append([name for name in node.input if name])
        for attribute in node.attribute:
            if attribute.type not in _NUMBERS:
                reads[-1] += _repair_attribute(attribute, _describe(node), depth)
        for name in filter(None, node.output):
            if name in writers or name in sources:
                first = sources.get(name) or f"written by {_describe(nodes[writers[name]])}"
                raise ModelError(f"{_describe(node)} writes {name!r}, which is already {first}")
            writers[name] = index
    free = {name: "the graph's outputs" for name in outputs if name not in writers}
    for index, names in enumerate(reads):
        for name in names:
            if name not in writers and name not in sources and name not in free:
                free[name] = _describe(nodes[index])
    needs = [{writers[name] for name in names if name in writers} for names in reads]
    if any(max(needed, default=-1) >= index for index, needed in enumerate(needs)):
        ordered = [nodes[index] for index in _running_order(nodes, needs)]
        del nodes[:]
        nodes.extend(ordered)
    return {name: reader for name, reader in free.items() if name not in sources}


def _running_order(nodes: Sequence[onnx.NodeProto], needs: list[set[int]]) -> Iterable[int]:
    """An order that can be run, as near to the stored one as possible."""
    sorter = graphlib.TopologicalSorter(dict(enumerate(needs)))
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = [_describe(nodes[index]) for index in error.args[1][:-1]]
        listed = ", ".join(cycle[:6]) + ", ..." * (len(cycle) > 6)
        raise ModelError(f"the graph has a cycle through {listed}") from None
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        yield (index := heapq.heappop(ready))
        sorter.done(index)


def _repair_attribute(attribute: onnx.AttributeProto, owner: str, depth: int) -> list[str]:
    """Returns the names that its subgraphs read from outside."""
    if attribute.ref_attr_name:
        return []
    if attribute.type == _Attribute.UNDEFINED:
        for field, _ in attribute.ListFields():
            attribute.type = _ATTRIBUTE_FIELDS.get(field.name, attribute.type)
        if attribute.type == _Attribute.UNDEFINED:
            raise ModelError(f"attribute {attribute.name!r} of {owner} has no value")
    if attribute.type == _Attribute.SPARSE_TENSOR and attribute.name == "sparse_value":
        attribute.t.CopyFrom(densify(attribute.sparse_tensor))
        attribute.name, attribute.type = "value", _Attribute.TENSOR
    for tensor in [attribute.t] if attribute.type == _Attribute.TENSOR else attribute.tensors:
        check_tensor(tensor, f"attribute {attribute.name!r} of {owner}")
    graphs = [attribute.g] if attribute.type == _Attribute.GRAPH else attribute.graphs
    return [name for graph in graphs for name in _repair_graph(graph, depth + 1, {})]


def _refuse_undefined(free: dict[str, str]) -> None:
    for name, reader in free.items():
        raise ModelError(f"{name!r} is needed by {reader}, but no node or input provides it")


def _describe(node: onnx.NodeProto) -> str:
    return str(Origin(node.name, node.op_type, node.output[0] if node.output else ""))
