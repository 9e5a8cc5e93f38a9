"""Bring a model within a reader's limits: convert it, and simplify what that leaves."""

from __future__ import annotations

import onnx_ir as ir

from onnxsmith.rewrites.conversion import Report, change_opset, finish
from onnxsmith.rewrites.conversion.nan_guards import drop_nan_guards
from onnxsmith.rewrites.conversion.pairs import PAIR, complete_pairs
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.simplify import simplify_model
from onnxsmith.targets.onnx import Limits, is_quantised


def convert_model(model: ir.Model, opset: int | None, limits: Limits) -> Report:
    """A reader with a list of operators or a rank wants the shortest model, not the user's own."""
    is_strict = limits.only is not None or limits.max_rank is not None
    return _fit(model, opset, limits, simplifies=is_strict)


def simplify_within(model: ir.Model, limits: Limits) -> None:
    if limits:
        _fit(model, None, limits, simplifies=True)
    else:
        simplify_model(model)


def _fit(model: ir.Model, opset: int | None, limits: Limits, simplifies: bool) -> Report:
    if simplifies:  # This spares the search what folds away, such as a BatchNormalization.
        simplify_model(model, limits)
    if simplifies and not (limits.allow("IsNaN") and limits.allow("Where")):
        with Editor(model) as editor:
            drop_nan_guards(editor)
    original = set(model.graph)
    report = change_opset(model, opset, limits)
    if simplifies and report.rewritten:
        simplify_model(model, limits)
    if limits and all(map(limits.allow, PAIR)):
        had_qlinear = any(is_quantised(name) and name not in PAIR for name, _ in report.rewritten)
        with Editor(model) as editor:
            complete_pairs(editor, original, had_qlinear)
    finish(model, opset, limits)
    return report
