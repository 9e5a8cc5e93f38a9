"""Carry out a plan."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from onnxsmith.core.dtypes import Array
from onnxsmith.core.graph import Literal
from onnxsmith.operators.survey import origin_of
from onnxsmith.rewrites.annotate import correct_declarations
from onnxsmith.rewrites.conversion.node_writer import FOLDED
from onnxsmith.rewrites.conversion.planning import Call, Edit, Plan
from onnxsmith.rewrites.conversion.versions import ML
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import is_used, writer
from onnxsmith.targets.onnx import Assembler, Limits, Names


def carry_out(plan: Plan, editor: Editor) -> None:
    if plan.facts is not None and plan.facts.model is not None:
        correct_declarations(editor, plan.facts.model)
    for value in plan.reshaped:
        value.shape = None
    functions = _Functions(editor.model)
    _apply(plan, editor, functions)
    functions.settle()
    if plan.ml_opset is not None:
        editor.model.opset_imports[ML] = plan.ml_opset


def _apply(plan: Plan, editor: Editor, functions: _Functions) -> None:
    for call in plan.calls:
        with Editor(editor.model, call.body) as inner:
            _apply(call.plan, inner, functions)
        functions.redirect(call)
    constants: dict[Literal, ir.Value] = {}

    def constant(array: Array) -> ir.Value:
        if (key := Literal(array)) not in constants:
            constants[key] = editor.constant(editor.graph, "constant", array)
        return constants[key]

    # From the back, so that the new nodes' inputs are still in place, and are replaced in turn.
    edits = reversed(plan.edits)
    read = [value for edit in edits for value in _replace(edit, editor, constant, plan.limits)]
    editor.prune(read)  # Such as axes that have become an attribute.


def _replace(
    edit: Edit, editor: Editor, constant: Callable[[Array], ir.Value], limits: Limits
) -> list[ir.Value | None]:
    """Returns what the old node read."""
    old = edit.node
    assert old.graph is not None
    assembler = Assembler(edit.opset, editor.names, old.name or origin_of(old).output, constant)
    named = [(value, result) for value, result in zip(old.outputs, edit.results) if value.name]
    nodes, results = assembler.assemble([result for _, result in named])
    if principal := assembler.principal:
        old.attributes.clear()  # Its subgraphs live on in the new node.
        kept = set(results)
        for before, after in zip(old.outputs, principal.outputs):
            if not before.name and not is_used(after) and after not in kept:
                after.name = ""
    for heir in [principal] if principal else nodes[-1:]:
        heir.name, heir.doc_string = old.name, old.doc_string
    for node in nodes:
        node.metadata_props.update(old.metadata_props)
    old.graph.insert_before(old, nodes)
    for (before, _), after in zip(named, results):
        editor.take_over(before, after)
    read = editor.remove(old)
    # A constant becomes an initializer, not a copy of one.
    if old.op_type == "Constant" or edit.way == FOLDED or limits:
        for copy in filter(None, (writer(result, "Identity") for result in results)):
            assert copy.inputs[0] is not None
            editor.bypass(copy.outputs[0], copy.inputs[0])
            read.append(copy.outputs[0])
    return read


class _Functions:
    """Calls that need different bodies get a function each; those that agree share one."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._names = Names(function.name for function in model.functions.values())
        self._copies: dict[object, ir.Function] = {}
        self._originals: dict[ir.Function, ir.Function] = {}

    def redirect(self, call: Call) -> None:
        original = call.function
        copy = ir.Function(original.domain, original.name, graph=call.body, attributes=[])
        key = original, ir.serde.serialize_function(copy).SerializeToString()
        if key not in self._copies:
            copy.name = self._names.fresh(original.name)
            self._copies[key], self._originals[copy] = copy, original
            self._model.functions[copy.identifier()] = copy
        call.node.op_type, call.node.overload = self._copies[key].name, ""
        call.node.attributes.clear()

    def settle(self) -> None:
        """Drop what is no longer called, and give its name to its first copy."""
        functions, calls = self._model.functions, dict[ir.Function, list[ir.Node]]()
        pending = [self._model.graph] if functions else []
        while pending:
            for node in pending.pop().all_nodes():
                if (function := functions.get(node.op_identifier())) is not None:
                    if function not in calls:
                        pending.append(function.graph)
                    calls.setdefault(function, []).append(node)
        kept = [function for function in functions.values() if function in calls]
        taken = {function.identifier() for function in kept}
        for copy, original in self._originals.items():
            if original.identifier() not in taken:
                taken.add(original.identifier())
                copy.name, copy.overload = original.name, original.overload
                for node in calls.get(copy, ()):
                    node.op_type, node.overload = original.name, original.overload
        functions.clear()
        functions.update({function.identifier(): function for function in kept})
