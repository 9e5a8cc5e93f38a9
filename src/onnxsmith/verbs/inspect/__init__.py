"""`inspect`: what a model takes, gives, holds and costs."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any, Unpack

import onnx_ir as ir

from onnxsmith import files
from onnxsmith.core.dtypes import dtype_name as dtype_name
from onnxsmith.core.graph import Origin as Origin
from onnxsmith.core.graph import Requirement
from onnxsmith.core.tensor import Tensor
from onnxsmith.operators import TracedModel, Value, trace_model
from onnxsmith.operators.ports import holds_maps as holds_maps
from onnxsmith.operators.survey import operator_name
from onnxsmith.operators.survey import origin_of as origin_of
from onnxsmith.operators.values import describe as describe
from onnxsmith.options import CutKeywords, ExportKeywords, Options
from onnxsmith.rewrites.conversion import find_obstacles
from onnxsmith.rewrites.conversion.versions import ML
from onnxsmith.rewrites.cutting import expose
from onnxsmith.rewrites.specialise import specialise
from onnxsmith.runtime.ports import Port
from onnxsmith.shapes import MAX_SIZE, bounds, substitute
from onnxsmith.shapes import Dim as Dim
from onnxsmith.shapes import format_shape as format_shape
from onnxsmith.verbs.inspect.costs import Work as Work
from onnxsmith.verbs.inspect.costs import (
    activation_bytes,
    work_of_graph,
)
from onnxsmith.verbs.inspect.costs import total_work as total_work
from onnxsmith.verbs.inspect.costs import work_of_node as work_of_node
from onnxsmith.verbs.inspect.nodes import formula, list_nodes
from onnxsmith.verbs.inspect.obstacles import schedule_text, target_report

_WIDTHS = {ir.AttributeType.FLOATS: 4, ir.AttributeType.INTS: 8}


def inspect(
    model: files.Source,
    *,
    around: str | None = None,
    opset: int | None = None,
    schedule: bool | str = False,
    target: str = "cpu",
    **options: Unpack[ExportKeywords],
) -> dict[str, Any]:
    """A report on the model, of plain data that JSON can hold.

    A size, a count of operations or one of bytes is a number, or a formula in Python's syntax over
    the inputs' dimensions. With `opset`, the report also says what keeps the model from it.
    With `around`, it lists only the nodes near the node or tensor of that name.
    With `schedule`, it has the steps that `target` would run, as text; a name in place of True asks
    for an earlier stage. The other keywords are those of `export`.
    """
    checked = Options.check(options, ExportKeywords)
    expose(loaded := files.load(model), checked.cut_at)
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
        "flops": formula(work.operations, traced),
        "flops_complete": work.complete and not traced.skipped,
        "activation_bytes": formula(activation_bytes(traced.graph, traced.ranges), traced),
        "requirements": _requirements(traced),
        "targets": target_report(loaded, traced, checked),
        "nodes": list_nodes(loaded, traced, around),
    }
    if schedule:
        stage = schedule if isinstance(schedule, str) else None
        report["schedule"] = schedule_text(loaded, checked, target, stage)
    if opset is not None:
        specialise(loaded, checked.dims, checked.shapes, checked.values)
        report["opset"] = _conversion(loaded, opset)
    return report


def _port(port: Port, value: Value, traced: TracedModel) -> dict[str, Any]:
    if port.kind == "tensor" and isinstance(value, Tensor):
        port = replace(port, shape=tuple(formula(dim, traced) for dim in value.shape))
    shape = None if port.shape is None else list(port.shape)
    fields = {"name": port.name, "kind": port.kind, "dtype": port.dtype, "shape": shape}
    return fields | {"type": port.describe()}


def _parameters(model: ir.Model) -> dict[str, int]:
    tensors = [tensor for tensor in files.stored_tensors(model) if tensor.size > 1]
    sizes = [(tensor.size, tensor.nbytes) for tensor in tensors]
    # Trees and the other classical models keep their numbers in attributes.
    for node in (node for graph in files.all_graphs(model) for node in graph if node.domain == ML):
        lists = (x for x in node.attributes.values() if x.type in _WIDTHS and not x.is_ref())
        sizes += ((len(x.value), len(x.value) * _WIDTHS[x.type]) for x in lists if len(x.value) > 1)
    return {"count": sum(count for count, _ in sizes), "bytes": sum(size for _, size in sizes)}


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


def _conversion(model: ir.Model, opset: int) -> dict[str, Any]:
    refusal = find_obstacles(model, opset)
    notes = [f"{item.place}: {item.reason}" for item in refusal.obstacles] if refusal else []
    nearest = refusal.reachable if refusal else opset
    return {"version": opset, "possible": refusal is None, "notes": notes, "nearest": nearest}
