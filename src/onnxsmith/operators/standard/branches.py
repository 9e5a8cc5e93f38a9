"""If."""

from __future__ import annotations

from onnxsmith.core import control, ops
from onnxsmith.core.builder import Builder, current
from onnxsmith.core.tensor import NeedsValueError, Tensor, needs_value
from onnxsmith.errors import ModelError, ShapeError
from onnxsmith.operators.forms import common_form
from onnxsmith.operators.registry import operator
from onnxsmith.operators.values import Value
from onnxsmith.operators.walk import Subgraph


@operator("If")
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    condition = condition.reshape([])
    if len(then_branch.graph.outputs) != len(else_branch.graph.outputs):
        raise ModelError("the branches have different numbers of outputs")
    if condition.is_constant:
        live, dead = (then_branch, else_branch) if condition.value() else (else_branch, then_branch)
        dead.forget()
        return live()

    builders, results = [Builder(current()), Builder(current())], []
    sides = [(then_branch, else_branch, ~condition), (else_branch, then_branch, condition)]
    for builder, (branch, other, avoided) in zip(builders, sides):
        try:
            with builder:
                results.append(branch())
        except ShapeError as error:
            # Exporters keep branches that suit other shapes. Taking one is the error.
            branch.forget()
            reason = str(error).splitlines()[0]
            ops.require_all(avoided, f"the branch that is taken cannot run: {reason}")
            return other()
        except NeedsValueError as error:
            raise error if error.inputs or error.symbols else needs_value(condition.node) from None

    local = builders[0].binders.keys() | builders[1].binders.keys()
    forms = [common_form(a, b, local) for a, b in zip(*results)]
    if any(form.kind == "opaque" for form in forms) and not then_branch.walk.lenient:
        raise needs_value(condition.node)
    branches = []
    for builder, values in zip(builders, results):
        with builder:
            tensors = [x for form, value in zip(forms, values) for x in form.flatten(value)]
        branches.append(control.Branch(builder, tensors))
    joined = iter(control.join(condition, *branches))
    return [form.rebuild(joined) for form in forms]
