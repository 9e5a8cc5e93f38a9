"""`inspect`: what a model takes, gives, holds and costs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Unpack

import onnx_ir as ir

from onnxsmith import files
from onnxsmith.core.dtypes import dtype_name
from onnxsmith.core.graph import Origin, Requirement
from onnxsmith.core.tensor import Tensor
from onnxsmith.operators import TracedModel, Value, trace_model
from onnxsmith.operators.ports import holds_maps
from onnxsmith.operators.survey import operator_name, origin_of
from onnxsmith.operators.values import describe
from onnxsmith.options import CutKeywords, ExportKeywords, Options
from onnxsmith.rewrites.conversion import find_obstacles
from onnxsmith.rewrites.specialise import specialise
from onnxsmith.runtime.ports import Port
from onnxsmith.shapes import MAX_SIZE, Dim, bounds, format_shape, substitute
from onnxsmith.verbs.inspect.costs import (
    Work,
    activation_bytes,
    total_work,
    work_of_graph,
    work_of_node,
)
from onnxsmith.verbs.inspect.obstacles import schedule_text, target_report


def inspect(
    model: files.Source,
    *,
    opset: int | None = None,
    schedule: bool | str = False,
    target: str = "cpu",
    **options: Unpack[ExportKeywords],
) -> dict[str, Any]:
    """A report on the model, of plain data that JSON can hold.

    A size, a count of operations or one of bytes is a number, or a formula in Python's syntax over
    the inputs' dimensions. With `opset`, the report also says what keeps the model from it.
    With `schedule`, it has the steps that `target` would run, as text; a name in place of True asks
    for an earlier stage. The other keywords are those of `export`.
    """
    checked = Options.check(options, ExportKeywords)
    loaded = files.load(model)
    traced = trace_model(loaded, **checked.keywords(CutKeywords), lenient=True)
    work = work_of_graph(traced.graph)
    nodes = [node for graph in files.all_graphs(loaded) for node in graph]
    named = {v.name: found for v, found in traced.values.items() if v.graph is loaded.graph}
    report = {
        "name": loaded.graph.name or "",
        "producer": f"{loaded.producer_name or ''} {loaded.producer_version or ''}".strip(),
        "ir_version": loaded.ir_version,
        "opsets": {domain or "ai.onnx": n for domain, n in loaded.opset_imports.items()},
        "inputs": [_port(port, named[port.name], traced) for port in traced.inputs],
        "outputs": [_port(port, named[port.name], traced) for port in traced.outputs],
        "operators": dict(Counter(map(operator_name, nodes)).most_common()),
        "parameters": _parameters(loaded),
        "flops": _formula(work.operations, traced),
        "flops_complete": work.complete and not traced.skipped,
        "activation_bytes": _formula(activation_bytes(traced.graph, traced.ranges), traced),
        "requirements": _requirements(traced),
        "targets": target_report(loaded, traced, checked),
        "nodes": _nodes(loaded, traced),
    }
    if schedule:
        stage = schedule if isinstance(schedule, str) else None
        report["schedule"] = schedule_text(loaded, checked, target, stage)
    if opset is not None:
        specialise(loaded, checked.dims, checked.shapes, checked.values)
        report["opset"] = _conversion(loaded, opset)
    return report


def _formula(dim: Dim, traced: TracedModel) -> int | str:
    short = substitute(dim, traced.ranges)
    return short if isinstance(short, int) else str(short)


def _port(port: Port, value: Value, traced: TracedModel) -> dict[str, Any]:
    if port.kind == "tensor" and isinstance(value, Tensor):
        port = replace(port, shape=tuple(_formula(dim, traced) for dim in value.shape))
    shape = None if port.shape is None else list(port.shape)
    fields = {"name": port.name, "kind": port.kind, "dtype": port.dtype, "shape": shape}
    return fields | {"type": port.describe()}


def _parameters(model: ir.Model) -> dict[str, int]:
    tensors = [tensor for tensor in files.stored_tensors(model) if tensor.size > 1]
    return {"count": sum(t.size for t in tensors), "bytes": sum(t.nbytes for t in tensors)}


def _requirements(traced: TracedModel) -> list[dict[str, str]]:
    """Those on the inputs' sizes: the range of each, and whatever that does not imply."""
    listed = []
    symbols = set(traced.symbols)
    sized = [item for item in traced.graph.requirements if item.condition.symbols <= symbols]
    by_symbols = defaultdict(list)
    for item in sized:
        by_symbols[item.condition.symbols].append(item)
    for name, narrowed in traced.ranges.items():
        low, high = bounds(narrowed)
        about = by_symbols[frozenset([name])]
        for relation, end, beyond in (">=", low, low - 1), ("<=", high, high + 1):
            if 0 <= beyond <= MAX_SIZE:
                cause = next(r for r in about if not r.condition.evaluate({name: beyond}))
                listed.append(_requirement(f"{name} {relation} {end}", cause))
    for item in sized:
        condition = item.condition.map(lambda dim: substitute(dim, traced.ranges))
        if not condition.holds:
            listed.append(_requirement(str(condition), item))
    return list({entry["condition"]: entry for entry in listed}.values())


def _requirement(condition: str, cause: Requirement) -> dict[str, str]:
    return {"condition": condition, "node": str(cause.origin or ""), "otherwise": cause.message}


def _nodes(model: ir.Model, traced: TracedModel) -> list[dict[str, Any]]:
    """The main graph's nodes. Work that two of them share is put down to the first."""
    origins = {node: origin_of(node) for node in model.graph}
    known = set(origins.values())
    works: dict[Origin | None, list[Work]] = defaultdict(list)
    for step in traced.graph.nodes:
        origin = next((origin for origin in step.origins if origin in known), None)
        works[origin].append(work_of_node(step))

    type_of = cache(lambda value: _type(value, traced))

    def side(values: Sequence[ir.Value | None]) -> list[dict[str, str]]:
        return [{"name": v.name, "type": type_of(v)} for v in values if v and v.name]

    return [
        {
            "name": node.name or "",
            "operator": operator_name(node),
            "inputs": side(node.inputs),
            "outputs": side(node.outputs),
            "flops": _formula(total_work(works[origin]).operations, traced),
        }
        for node, origin in origins.items()
        if any(value in traced.values for value in node.outputs)
    ]


def _type(value: ir.Value, traced: TracedModel) -> str:
    found = traced.values.get(value)
    if holds_maps(value):
        return "map"
    if not isinstance(found, Tensor):
        return "?" if found is None else describe(found)
    shape = format_shape(substitute(dim, traced.ranges) for dim in found.shape)
    return dtype_name(found.dtype) + shape


def _conversion(model: ir.Model, opset: int) -> dict[str, Any]:
    refusal = find_obstacles(model, opset)
    notes = [f"{item.place}: {item.reason}" for item in refusal.obstacles] if refusal else []
    nearest = refusal.reachable if refusal else opset
    return {"version": opset, "possible": refusal is None, "notes": notes, "nearest": nearest}
