"""If."""

from __future__ import annotations

from onnxsmith.core import facts, ops
from onnxsmith.core.builder import Builder, current
from onnxsmith.core.contents import dims_of
from onnxsmith.core.tensor import NeedsValueError, Tensor, needs_value
from onnxsmith.errors import ModelError, ShapeError
from onnxsmith.operators import cases
from onnxsmith.operators.registry import operator
from onnxsmith.operators.values import Value
from onnxsmith.operators.walk import Subgraph


@operator("If")
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    condition = condition.reshape([])
    if len(then_branch.graph.outputs) != len(else_branch.graph.outputs):
        raise ModelError("the branches have different numbers of outputs")
    branches = {True: then_branch, False: else_branch}
    flag = None if (known := dims_of(condition.node)) is None else known.item()
    answer = None if flag is None else facts.known_to_be_one(flag)
    if condition.is_constant:
        answer = bool(condition.value())
    if answer is not None:
        branches[not answer].forget()
        return branches[answer]()

    def enter(answer: bool) -> list[Value]:
        if flag is not None:
            facts.assume_one(flag, answer)
        return branches[answer]()

    # The other branch is traced twice unless the one that cannot run is tried first.
    sides, hints = {}, then_branch.walk.hints
    for answer in sorted(branches, key=lambda side: branches[side].graph not in hints):
        try:
            with Builder(current()) as builder:
                sides[answer] = cases.Side(builder, enter(answer))
        except ShapeError as error:
            # Exporters keep branches that suit other shapes. Taking one is the error.
            branches[answer].forget()
            hints[branches[answer].graph] = "failed"
            message = f"the branch that is taken cannot run: {str(error).splitlines()[0]}"
            ops.require_all(~condition if answer else condition, message)
            return enter(not answer)
        except NeedsValueError as error:
            if error.inputs or error.symbols:
                raise
            # Calls that take the other branch can still run, once it is known which they are.
            choice = needs_value(condition.node)
            raise NeedsValueError(str(error), choice.inputs, choice.symbols) from None
    return cases.join(condition, sides[True], sides[False], then_branch.walk.lenient)
