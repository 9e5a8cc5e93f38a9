"""Bring a model to another opset, or within limits.

The user's nodes and names survive wherever they can. `planning` decides what becomes of each node,
and changes nothing, so a refusal can list every obstacle and try other opsets. `applying` then
carries the plan out. `ranks` makes further plans, for the tensors whose rank is too high.
"""

from __future__ import annotations

import warnings
from collections import Counter
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import onnx_ir as ir

from onnxsmith.errors import InputError, OnnxsmithWarning, UnsupportedError
from onnxsmith.files.versions import USABLE_OPSETS
from onnxsmith.operators.survey import origin_of
from onnxsmith.opsets import newest_opset
from onnxsmith.rewrites.conversion import applying, versions
from onnxsmith.rewrites.conversion.facts import Facts
from onnxsmith.rewrites.conversion.node_writer import ADAPTED, REPLACED
from onnxsmith.rewrites.conversion.pairs import PAIR
from onnxsmith.rewrites.conversion.planning import Edit, Obstacle, Plan, make_plan, plan_copies
from onnxsmith.rewrites.conversion.ranks import plan_ranks
from onnxsmith.rewrites.defaults import make_constants, overridable
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.sequences import find_splits, fold_splits
from onnxsmith.targets.onnx import Limits, is_quantised

__all__ = [
    "Obstacle",
    "Refusal",
    "Report",
    "change_opset",
    "check_opset",
    "find_obstacles",
    "finish",
]

#: One is the norm. The next merges axes in what a decomposition of the last has brought.
_MOST_RANK_ROUNDS = 4


@dataclass(frozen=True)
class Report:
    source: int
    target: int
    #: How many nodes of each operator were rewritten in each way.
    rewritten: Counter[tuple[str, str]]
    #: The operators that are not part of the standard, and were left as they are.
    stepped_over: Counter[str]


@dataclass(frozen=True)
class Refusal:
    target: int
    obstacles: list[Obstacle]
    #: The opset nearest to the target that the model can reach, if there is one.
    reachable: int | None
    is_limited: bool = False

    def __str__(self) -> str:
        within = " within these limits" * self.is_limited
        lines = [f"the model cannot be converted to opset {self.target}{within}:"]
        lines += [f"  {obstacle.place}: {obstacle.reason}" for obstacle in self.obstacles]
        if self.reachable is None and self.is_limited:
            return "\n".join(lines)
        if self.reachable is None:
            return "\n".join([*lines, "no other opset on the way can be reached either"])
        end = "lowest" if self.reachable > self.target else "highest"
        return "\n".join([*lines, f"the {end} opset that can be reached is {self.reachable}"])


def change_opset(model: ir.Model, opset: int | None, limits: Limits) -> Report:
    """Convert the model in place, up to `finish`. Without an opset, it keeps its own."""
    source = model.opset_imports.get("", opset or newest_opset())
    with Editor(model) as editor:
        plan, refusal = _plan(editor, opset, limits)
        if refusal:
            raise UnsupportedError(str(refusal))
        if not plan.keeps_defaults:
            if count := len(overridable(model)):
                cause = f"opset {plan.opset} needs the {count} inputs with defaults to be constants"
                warnings.warn(f"{cause}, so calls can no longer override them", OnnxsmithWarning, 2)
            make_constants(model)
        _warn_of_lost_pairs(plan)
        applying.carry_out(plan, editor)
        if opset is not None or plan.edits:
            versions.state_opset(model, plan.opset)
    rewritten = plan.rewritten + (
        Counter() if limits.max_rank is None else _merge_axes(model, limits)
    )
    return Report(source, plan.opset, rewritten, plan.stepped_over)


def finish(model: ir.Model, opset: int | None, limits: Limits) -> None:
    """Do without the copies that carried names, and fit the IR version to a new opset."""
    if not limits.allow("Identity"):
        with Editor(model) as editor:
            _carry_out(plan_copies(editor, limits), editor)
    if opset is not None:
        versions.settle(model)


def find_obstacles(model: ir.Model, opset: int) -> Refusal | None:
    """What stands in the way of an opset, if anything does. It may fold the model's sequences."""
    with Editor(model) as editor:
        return _plan(editor, check_opset(opset), Limits())[1]


def _merge_axes(model: ir.Model, limits: Limits) -> Counter[tuple[str, str]]:
    rewritten = Counter[tuple[str, str]]()
    for _ in range(_MOST_RANK_ROUNDS):
        with Editor(model) as editor:
            plan = plan_ranks(editor, limits)
            _carry_out(plan, editor)
        if not plan.edits:
            return rewritten
        rewritten += plan.rewritten
    place = origin_of(plan.edits[0].node)
    raise UnsupportedError(f"{place} has no form within these limits and rank {limits.max_rank}")


def _carry_out(plan: Plan, editor: Editor) -> None:
    if plan.obstacles:
        raise UnsupportedError(str(Refusal(plan.opset, plan.obstacles, None, is_limited=True)))
    applying.carry_out(plan, editor)


def _warn_of_lost_pairs(plan: Plan) -> None:
    def is_lost(edit: Edit) -> bool:
        is_half = edit.node.op_type in PAIR and not edit.node.domain
        kept = ADAPTED, *([] if is_half else [REPLACED])
        return is_quantised(edit.node.op_type) and edit.way not in kept

    if all(map(plan.limits.allow, PAIR)) and (lost := list(filter(is_lost, plan.edits))):
        others = f" and {len(lost) - 1} more" * (len(lost) > 1)
        warnings.warn(
            f"opset {plan.opset} has no QDQ form for {origin_of(lost[0].node)}{others}, so float"
            " arithmetic takes a part in it. A scale for each channel needs opset 13, one of"
            " float16 19, and blocks or 4 bits 21",
            OnnxsmithWarning,
            3,
        )


def _plan(editor: Editor, opset: int | None, limits: Limits) -> tuple[Plan, Refusal | None]:
    model = editor.model
    folded = Counter[str]()
    if find_splits(model.graph):
        editor.trace()
        folded = fold_splits(editor)
    if defaults := overridable(model):
        plan = make_plan(model, Facts.of_model(editor, defaults), opset, limits)
        if not plan.obstacles:
            return replace(plan, folded=folded, keeps_defaults=True), None
    facts = Facts.of_model(editor, overridden=())
    plan = make_plan(model, facts, opset, limits)
    if not plan.obstacles:
        return replace(plan, folded=folded), None
    opset = plan.opset
    source = model.opset_imports.get("", opset)
    step = 1 if opset <= source else -1
    outermost = dict.fromkeys(obstacle.outermost for obstacle in plan.obstacles)
    blocked = [node for node in outermost if node and node.graph is model.graph]

    def reaches(other: int) -> bool:
        # The nodes that failed before are the quickest way to rule an opset out.
        parts = [blocked[:1], blocked[1:], None]
        return not any(make_plan(model, facts, other, limits, part).obstacles for part in parts)

    reachable = next(filter(reaches, range(opset + step, source + step, step)), None)
    return plan, Refusal(opset, plan.obstacles, reachable, bool(limits))


def check_opset(opset: Any) -> int:
    is_number = isinstance(opset, Integral) and not isinstance(opset, bool)
    newest = USABLE_OPSETS[""]
    if not is_number or opset not in range(1, newest + 1):
        raise InputError(f"the opset must be a number from 1 to {newest}, not {opset!r}")
    return int(opset)
