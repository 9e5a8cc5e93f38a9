"""Carry out a plan."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnxsmith.core.dtypes import Array
from onnxsmith.core.graph import Literal
from onnxsmith.core.tensor import Tensor
from onnxsmith.files import subgraphs
from onnxsmith.operators.survey import origin_of
from onnxsmith.rewrites.conversion.planning import Call, Edit, Plan
from onnxsmith.rewrites.conversion.versions import ML
from onnxsmith.rewrites.removal import is_used
from onnxsmith.rewrites.scopes import own_values
from onnxsmith.targets.onnx import Assembler, Names, to_tensor


def carry_out(plan: Plan, model: ir.Model) -> None:
    if plan.facts is not None and plan.facts.is_traced:
        for value, found in plan.facts.traced.items():
            if isinstance(found, Tensor) and value.producer() is not None:
                _correct_shape(value, found)
    functions = _Functions(model)
    _Editor(model.graph, functions, in_function=False).run(plan)
    functions.settle()
    if plan.ml_opset is not None:
        model.opset_imports[ML] = plan.ml_opset


def _correct_shape(value: ir.Value, found: Tensor) -> None:
    """A stale size may have passed at the old opset, and fail the checker at the new one."""
    declared = value.shape
    if declared is not None and (
        len(declared) != found.rank
        or any(type(a) is type(b) is int and a != b for a, b in zip(declared, found.shape))
    ):
        value.shape = ir.Shape([size if isinstance(size, int) else None for size in found.shape])


class _Editor:
    """Edits the main graph or the body of a function, with its subgraphs."""

    def __init__(self, graph: ir.Graph, functions: _Functions, in_function: bool) -> None:
        self._graph, self._functions, self._in_function = graph, functions, in_function
        self._names = Names(_names_in(graph))
        self._constants: dict[Literal, ir.Value] = {}

    def run(self, plan: Plan) -> None:
        for call in plan.calls:
            _Editor(call.body, self._functions, in_function=True).run(call.plan)
            self._functions.redirect(call)
        # From the back, so that the new nodes' inputs are still in place, and are replaced in turn.
        released = [value for edit in reversed(plan.edits) for value in self._replace(edit)]
        _drop_unread(released)

    def _replace(self, edit: Edit) -> list[ir.Value | None]:
        """Returns what the old node read."""
        old, graph = edit.node, edit.node.graph
        assert graph is not None
        stem = old.name or origin_of(old).output
        assembler = Assembler(edit.opset, self._names, stem, self._constant)
        named = [(value, result) for value, result in zip(old.outputs, edit.results) if value.name]
        nodes, results = assembler.assemble([result for _, result in named])
        if old.op_type == "Constant" and (stored := self._store(old, nodes)):
            return stored
        principal = assembler.principal
        for heir in [principal] if principal else nodes[-1:]:
            heir.name, heir.doc_string = old.name, old.doc_string
        for node in nodes:
            node.metadata_props.update(old.metadata_props)
        for before, after in zip(old.outputs, principal.outputs if principal else ()):
            if not before.name and not after.uses() and after not in results:
                after.name = ""
        graph.insert_before(old, nodes)
        for (before, _), after in zip(named, results):
            after.name, after.doc_string = before.name, before.doc_string
            after.type, after.shape = before.type, before.shape
            after.metadata_props.update(before.metadata_props)
            after.meta.update(before.meta)
            before.replace_all_uses_with(after, replace_graph_outputs=True)
        read = list(old.inputs)
        for inner in () if principal else subgraphs(old):
            for node in list(inner.all_nodes()):
                read += node.inputs
                node.resize_inputs(0)
        graph.remove(old, safe=True)
        return read

    def _store(self, old: ir.Node, nodes: list[ir.Node]) -> list[ir.Value | None]:
        """A Constant of a type that the opset lacks becomes an initializer, not a copy of one."""
        (value,) = old.outputs
        if [node.op_type for node in nodes] != ["Identity"] or value.is_graph_output():
            return []
        (stored,) = nodes[0].inputs
        assert stored is not None and old.graph is not None
        nodes[0].resize_inputs(0)
        value.replace_all_uses_with(stored)
        old.graph.remove(old, safe=True)
        return [stored]

    def _constant(self, array: Array) -> ir.Value:
        if (key := Literal(array)) not in self._constants:
            value = self._constants[key] = ir.Value(name=self._names.fresh("constant"))
            tensor = to_tensor(array)
            if self._in_function:
                attributes = [ir.AttrTensor("value", tensor)]
                node = ir.Node("", "Constant", [], attributes, outputs=[value])
                self._graph.insert_before(self._graph[0], node)
            else:
                value.const_value = tensor
                self._graph.register_initializer(value)
        return self._constants[key]


def _names_in(graph: ir.Graph) -> Iterable[str | None]:
    for part in (graph, *graph.subgraphs()):
        yield from (value.name for value in own_values(part))
        yield from (node.name for node in part)


def _drop_unread(values: list[ir.Value | None]) -> None:
    """Remove what only the replaced nodes read, such as axes that have become an attribute."""
    while values:
        value = values.pop()
        if value is None or value.graph is None or is_used(value):
            continue
        graph, node = value.graph, value.producer()
        if value.is_initializer() and not value.is_graph_input():
            del graph.initializers[value.name or ""]
        elif node is not None and node.graph is not None and _is_unread(node):
            values += node.inputs
            node.graph.remove(node, safe=True)


def _is_unread(node: ir.Node) -> bool:
    return not any(map(is_used, node.outputs)) and not subgraphs(node)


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
