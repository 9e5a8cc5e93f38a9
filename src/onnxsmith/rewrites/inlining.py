"""Put the bodies of local functions in place of their calls.

A value or a node of a body is then called `CALL/NAME`, where `CALL` is the name of the calling
node or, if it has none, of its first output.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedFunctionsPass

from onnxsmith.operators.survey import Survey, local_function, opset_of, origin_of
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.scopes import own_values


def inline_functions(editor: Editor, chosen: Callable[[str], bool] = lambda prefix: True) -> None:
    """`chosen` is asked about each call, by the `CALL/` that its values would get."""
    model = editor.model
    if not model.functions:
        return
    Survey(model, model.graph)  # Refuses recursion and excess.
    pending = list(model.graph.all_nodes())[::-1]
    while pending:
        node = pending.pop()
        if (function := _function(model, node)) is not None and chosen(_prefix(node)):
            pending += reversed(_inline(editor, node, function))
    RemoveUnusedFunctionsPass()(model)  # type: ignore[no-untyped-call]
    used = {node.domain for node in model.graph.all_nodes()}
    for domain in [] if model.functions else model.opset_imports.keys() - used - {""}:
        del model.opset_imports[domain]


def inner_names(model: ir.Model) -> Iterator[tuple[str, str]]:
    """Each value inside a call: the name that inlining gives it, and the one in its function."""

    def within(nodes: Iterable[ir.Node], outer: str) -> Iterator[tuple[str, str]]:
        for node in nodes:
            if (function := _function(model, node)) is not None:
                prefix = outer + _prefix(node)
                written = (y for inner in function for y in inner.outputs)
                names = (y.name for y in written if y.name and not y.is_graph_output())
                yield from ((prefix + name, name) for name in names)
                yield from within(function, prefix)

    Survey(model, model.graph)
    return within(model.graph, "")


def instantiate(function: ir.Function, call: ir.Node) -> ir.Graph:
    """A copy of the body, with the call's attributes and without the inputs that it omits."""
    given = {name: a for name, a in function.attributes.items() if a.value is not None}
    given |= call.attributes
    body = function.graph.clone()
    omitted = {v for i, v in enumerate(body.inputs) if i >= len(call.inputs) or not call.inputs[i]}
    for node in body.all_nodes():
        for name, attribute in list(node.attributes.items()):
            if attribute.ref_attr_name:
                del node.attributes[name]
                if (source := given.get(attribute.ref_attr_name)) is not None:
                    value = source.value
                    if isinstance(value, ir.Graph):
                        value = value.clone(allow_outer_scope_values=True)
                    node.attributes[name] = ir.Attr(name, source.type, value, source.ref_attr_name)
        for index, value in enumerate(node.inputs):
            if value in omitted:
                node.replace_input_with(index, None)
    return body


def _function(model: ir.Model, node: ir.Node) -> ir.Function | None:
    return local_function(node, opset_of(node, model.opset_imports), model.functions)


def _prefix(call: ir.Node) -> str:
    return f"{call.name or origin_of(call).output}/"


def _inline(editor: Editor, call: ir.Node, function: ir.Function) -> list[ir.Node]:
    """Returns the new nodes, with those of their subgraphs."""
    assert call.graph is not None
    body, prefix = instantiate(function, call), _prefix(call)
    for domain, version in function.opset_imports.items():
        editor.model.opset_imports.setdefault(domain, version)
    nested = list(body.all_nodes())
    for node in nested:
        if node.name or _function(editor.model, node) is not None:
            node.name = editor.names.fresh(prefix + _prefix(node)[:-1])
    for value in (value for graph in (body, *body.subgraphs()) for value in own_values(graph)):
        value.name = editor.names.fresh(f"{prefix}{value.name}")
    nodes, results = list(body), list(body.outputs)
    arguments = {old: new for old, new in zip(body.inputs, call.inputs) if new is not None}
    body.outputs.clear()
    body.remove(nodes)
    call.graph.insert_before(call, nodes)
    for pair in arguments.items():
        editor.merge(*pair)
    for old, result in zip(call.outputs, results):
        if old.name:
            if result in arguments or results.count(result) > 1:
                result = editor.insert(call, "Identity", [arguments.get(result, result)]).outputs[0]
            editor.take_over(old, result)
    editor.remove(call)
    return nested
