"""What stands between a model and each target."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from onnxsmith.core.graph import Graph
from onnxsmith.core.tensor import NeedsValueError
from onnxsmith.engine.tracing import describe_nodes
from onnxsmith.errors import UnsupportedError
from onnxsmith.operators import NeedsShapeError, TracedModel, trace_model
from onnxsmith.targets import c
from onnxsmith.targets.c.export.labels import without_labels
from onnxsmith.targets.torch.lowering import lower
from onnxsmith.targets.torch.notes import Notes
from onnxsmith.targets.torch.program import translate

_COMPILED = ("reference", "cpu")
_EXPORTED = ("c", "library", "torch")


def target_report(
    model: ir.Model, traced: TracedModel, options: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """For each target, whether it takes the model, and what a user should know."""
    if traced.skipped or any(port.kind == "opaque" for port in (*traced.inputs, *traced.outputs)):
        try:
            traced = trace_model(model, **options)
        except UnsupportedError as error:
            return _without_a_trace(error)
    interpreted = _foreign(traced.graph)
    no_c = [f"{name} has no form in C" for name in _foreign(without_labels(traced)[0])]
    not_tensors = [
        f"{port.name!r} is a {port.type}, and PyTorch source takes and gives only tensors"
        for port in (*traced.inputs, *traced.outputs)
        if port.kind != "tensor"
    ]
    no_torch = not_tensors or _torch_obstacles(model, traced)
    return {
        "reference": _entry(True, []),
        "cpu": _entry(True, [f"{name} is interpreted" for name in interpreted]),
        "c": _entry(not no_c, no_c),
        "library": _entry(not no_c, no_c),
        "torch": _entry(not no_torch, no_torch),
    }


def _foreign(graph: Graph) -> list[str]:
    nodes = [node for node in graph.nodes if not (node.static or c.has_native_form(node))]
    return list(describe_nodes(nodes) or ["passing on strings or maps"]) if nodes else []


def _torch_obstacles(model: ir.Model, traced: TracedModel) -> list[str]:
    try:
        translate(lower(traced.graph), traced.outputs, Notes(model).label)
    except UnsupportedError as error:
        return [str(error)]
    return []


def _without_a_trace(error: UnsupportedError) -> dict[str, dict[str, Any]]:
    reason = str(error)
    if not isinstance(error, NeedsValueError):
        return {target: _entry(False, [reason]) for target in _COMPILED + _EXPORTED}
    reason = reason.splitlines()[0]
    later = isinstance(error, NeedsShapeError) or bool(error.inputs or error.symbols)
    compiled = _entry(later, [f"builds for each case that it meets: {reason}" if later else reason])
    if error.inputs or error.symbols:
        reason += f"; fix it with {'--value' if error.inputs else '--dim'}"
    return dict.fromkeys(_COMPILED, compiled) | dict.fromkeys(_EXPORTED, _entry(False, [reason]))


def _entry(possible: bool, notes: list[str]) -> dict[str, Any]:
    return {"possible": possible, "notes": notes}
