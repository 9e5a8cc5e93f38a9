"""Bring a model to another opset. The user's nodes and names survive wherever they can.

`planning` decides what becomes of each node, and changes nothing, so a refusal can list every
obstacle and try other opsets. `applying` then carries the plan out.
"""

from __future__ import annotations

import difflib
import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import onnx
import onnx_ir as ir

from onnxsmith.errors import InputError, OnnxsmithWarning, UnsupportedError
from onnxsmith.files import all_graphs
from onnxsmith.files.versions import USABLE_OPSETS
from onnxsmith.operators.registry import DEFINITIONS
from onnxsmith.rewrites.conversion import applying, versions
from onnxsmith.rewrites.conversion.facts import Facts
from onnxsmith.rewrites.conversion.planning import Obstacle, Plan, make_plan
from onnxsmith.rewrites.defaults import make_constants, overridable
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.sequences import find_splits, fold_splits

__all__ = ["Obstacle", "Refusal", "Report", "change_opset", "find_obstacles"]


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

    def __str__(self) -> str:
        lines = [f"the model cannot be converted to opset {self.target}:"]
        lines += [f"  {obstacle.place}: {obstacle.reason}" for obstacle in self.obstacles]
        if self.reachable is None:
            return "\n".join([*lines, "no other opset on the way can be reached either"])
        end = "lowest" if self.reachable > self.target else "highest"
        return "\n".join([*lines, f"the {end} opset that can be reached is {self.reachable}"])


def change_opset(model: ir.Model, opset: int, without: Collection[str] = ()) -> Report:
    """Convert the model in place. After a refusal it still has its opset and its meaning."""
    source = model.opset_imports.get("", opset)
    with Editor(model) as editor:
        plan, refusal = _plan(editor, opset, without)
        if refusal:
            raise UnsupportedError(str(refusal))
        if not plan.keeps_defaults:
            if count := len(overridable(model)):
                cause = f"opset {opset} needs the {count} inputs that have defaults to be constants"
                warnings.warn(f"{cause}, so calls can no longer override them", OnnxsmithWarning, 2)
            make_constants(model)
        applying.carry_out(plan, editor)
        versions.settle(model, plan.opset)
    return Report(source, plan.opset, plan.rewritten, plan.stepped_over)


def find_obstacles(model: ir.Model, opset: int, without: Collection[str] = ()) -> Refusal | None:
    """What stands in the way of an opset, if anything does. It may fold the model's sequences."""
    with Editor(model) as editor:
        return _plan(editor, opset, without)[1]


def _plan(editor: Editor, opset: int, without: Collection[str]) -> tuple[Plan, Refusal | None]:
    model, opset = editor.model, _check_opset(opset)
    _check_names(model, without)
    folded = Counter[str]()
    if find_splits(model.graph):
        editor.trace()
        folded = fold_splits(editor)
    if defaults := overridable(model):
        plan = make_plan(model, Facts.of_model(editor, defaults), opset, without)
        if not plan.obstacles:
            return replace(plan, folded=folded, keeps_defaults=True), None
    facts = Facts.of_model(editor, overridden=())
    plan = make_plan(model, facts, opset, without)
    if not plan.obstacles:
        return replace(plan, folded=folded), None
    source = model.opset_imports.get("", opset)
    step = 1 if opset <= source else -1
    outermost = dict.fromkeys(obstacle.outermost for obstacle in plan.obstacles)
    blocked = [node for node in outermost if node.graph is model.graph]

    def reaches(other: int) -> bool:
        # The nodes that failed before are the quickest way to rule an opset out.
        parts = [blocked[:1], blocked[1:], None]
        return not any(make_plan(model, facts, other, without, part).obstacles for part in parts)

    reachable = next(filter(reaches, range(opset + step, source + step, step)), None)
    return plan, Refusal(opset, plan.obstacles, reachable)


def _check_opset(opset: Any) -> int:
    is_number = isinstance(opset, Integral) and not isinstance(opset, bool)
    newest = USABLE_OPSETS[""]
    if not is_number or opset not in range(1, newest + 1):
        raise InputError(f"the opset must be a number from 1 to {newest}, not {opset!r}")
    return int(opset)


def _check_names(model: ir.Model, names: Collection[str]) -> None:
    if not names:
        return
    known = {schema.name for schema in onnx.defs.get_all_schemas()}
    known |= {name for _, name in DEFINITIONS}
    known |= {node.op_type for graph in all_graphs(model) for node in graph}
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(str(name).capitalize(), known, 1)
            hint = f" (did you mean {close[0]}?)" if close else ""
            raise InputError(f"there is no operator {name!r} to leave out{hint}")
