"""What each target makes of a model. The targets themselves answer."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from onnxsmith.core.tensor import NeedsValueError
from onnxsmith.engine.targets import ENGINES, EXPORTERS, Engine, open_engine, open_exporter
from onnxsmith.engine.tracing import trace_as_chosen
from onnxsmith.engine.variant import Choices
from onnxsmith.errors import OnnxsmithError, UnsupportedError
from onnxsmith.operators import NeedsShapeError, TracedModel
from onnxsmith.options import CompileKeywords, Options
from onnxsmith.targets.exporter import Traced
from onnxsmith.verbs.export import advice_to_fix


def target_report(
    model: ir.Model, outline: TracedModel, options: Options
) -> dict[str, dict[str, Any]]:
    """For each target, whether it takes the model, and what a user should know."""
    traced: Traced | UnsupportedError = outline, ()
    is_opaque = any(port.kind == "opaque" for port in (*outline.inputs, *outline.outputs))
    if outline.skipped or is_opaque or options.state or options.weights:
        try:
            traced = trace_as_chosen(model, Choices(options))
        except UnsupportedError as error:
            traced = error
    report = {}
    for name in *ENGINES, *EXPORTERS:
        try:
            possible, notes = _verdict(name, model, traced, options)
        except OnnxsmithError as error:
            possible, notes = False, [str(error)]
        report[name] = {"possible": possible, "notes": notes}
    return report


def schedule_text(model: ir.Model, options: Options, target: str, stage: str | None) -> str:
    traced, pairs = trace_as_chosen(model, Choices(options))
    if target not in EXPORTERS:
        return _engine(target, options).schedule(traced.graph, pairs, stage)
    exporter = open_exporter(target, options)
    if obstacles := exporter.obstacles(model, (traced, pairs)):
        raise UnsupportedError(obstacles[0])
    return exporter.schedule((traced, pairs), stage)


def _verdict(
    name: str, model: ir.Model, traced: Traced | UnsupportedError, options: Options
) -> tuple[bool, list[str]]:
    target = _engine(name, options) if name in ENGINES else open_exporter(name, options)
    if isinstance(traced, NeedsValueError):
        reason = str(traced).splitlines()[0]
        calls_tell = isinstance(traced, NeedsShapeError) or traced.inputs or traced.symbols
        if calls_tell and isinstance(target, Engine):
            return True, [f"builds for each case that it meets: {reason}"]
        return False, [reason + advice_to_fix(traced)]
    if isinstance(traced, UnsupportedError):
        return False, [str(traced)]
    if isinstance(target, Engine):
        return True, target.notes(traced[0].graph)
    obstacles = target.obstacles(model, traced)
    return not obstacles, obstacles


def _engine(name: str, options: Options) -> Engine:
    """The options that are about a folder mean nothing to it."""
    return open_engine(name, Options(**options.keywords(CompileKeywords)))
