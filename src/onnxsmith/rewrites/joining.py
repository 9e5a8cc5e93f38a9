"""Make one model of two, of which the second reads what the first gives."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import InputError, OnnxsmithError, UnsupportedError
from onnxsmith.operators.tracing import contradicts, pick_values
from onnxsmith.opsets import is_unchanged
from onnxsmith.rewrites.conversion import find_obstacles
from onnxsmith.rewrites.defaults import DEFAULTS_SINCE, make_constants
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.fitting import convert_model
from onnxsmith.rewrites.inlining import inline_functions
from onnxsmith.rewrites.scopes import own_values
from onnxsmith.targets.onnx import Limits, Names


def connections(
    first: ir.Model, second: ir.Model, given: Mapping[str, str] | None
) -> dict[str, str]:
    """From outputs of the first to inputs of the second: as given, by name, or else in order."""
    gives = {value.name or "": value for value in first.graph.outputs}
    takes = {value.name or "": value for value in second.graph.inputs if value.const_value is None}
    if given:
        pick_values(gives, given, "output")
        pick_values(takes, given.values(), "input")
        if len(set(given.values())) < len(given):
            raise InputError("an input can be connected to one output only")
        return dict(given)
    if shared := {name: name for name in gives if name in takes}:
        return shared
    if len(gives) != len(takes):
        sides = f"the first model gives {list(gives)}, and the second takes {list(takes)}"
        raise InputError(f"{sides}: say which belong together, as in --connect OUTPUT=INPUT")
    return dict(zip(gives, takes))


def join(first: ir.Model, second: ir.Model, connected: Mapping[str, str]) -> None:
    """`first` takes in `second`. Of their inputs and outputs, those stay that are not connected.

    An input that both have by one name is shared.
    """
    _agree_on_opsets(first, second)
    gives = {value.name or "": value for value in first.graph.outputs}
    takes = {value.name or "": value for value in second.graph.inputs}
    sources = {takes[name]: gives[output] for output, name in connected.items()}
    fed = {x.name: x for x in first.graph.inputs if x.const_value is None}
    sources = {x: fed[name] for name, x in takes.items() if name in fed} | sources
    with Editor(first) as editor:
        editor.trace()
    for target, source in sources.items():
        if isinstance(x := editor.facts.get(source), Tensor) and contradicts(target, x):
            wanted = f"{target.name!r} of the second is {target.dtype}{target.shape or ''}"
            raise InputError(f"{source.name!r} of the first model is {x.node.type}, but {wanted}")
    inputs = [value for value in second.graph.inputs if value not in sources]
    kept = [value for name, value in gives.items() if name not in connected]
    _part_names(first, second, [*first.graph.inputs, *kept], [*inputs, *second.graph.outputs])
    nodes, outputs = list(second.graph), list(second.graph.outputs)
    weights = [value for value in second.graph.initializers.values() if value not in sources]
    for part in second.graph.inputs, second.graph.outputs, second.graph.initializers:
        part.clear()
    second.graph.remove(nodes)
    for weight in weights:
        first.graph.register_initializer(weight)
    first.graph.inputs.extend(inputs)
    first.graph.extend(nodes)
    with Editor(first) as editor:
        for pair in sources.items():
            editor.merge(*pair)
    first.graph.outputs[:] = [*(sources.get(value, value) for value in outputs), *kept]
    first.functions.update(second.functions)
    first.ir_version = max(first.ir_version, second.ir_version)
    first.metadata_props.update({**second.metadata_props, **first.metadata_props})
    try:
        editor.trace()
    except OnnxsmithError as error:
        raise InputError(f"the second model cannot take what the first gives: {error}") from None


def _agree_on_opsets(first: ir.Model, second: ir.Model) -> None:
    """The newer of the two, unless only the older is within reach of both."""
    if not first.functions.keys().isdisjoint(second.functions):
        with Editor(second) as editor:
            inline_functions(editor)
    older, newer = sorted((first, second), key=lambda model: model.opset_imports.get("", 0))
    low, high = (model.opset_imports.get("") for model in (older, newer))
    if low and high and low != high:
        if find_obstacles(older, high) and not find_obstacles(newer, low):
            convert_model(newer, low, Limits())
        else:
            convert_model(older, high, Limits())
    for model in first, second:
        if model.ir_version < DEFAULTS_SINCE:
            make_constants(model)
    for domain, version in second.opset_imports.items():
        low, high = sorted([version, first.opset_imports.get(domain, version)])
        nodes = (n for m in (first, second) for n in m.graph.all_nodes() if n.domain == domain)
        if not all(is_unchanged(domain, node.op_type, low, high) for node in nodes):
            raise UnsupportedError(f"the models have versions {low} and {high} of {domain}")
        first.opset_imports[domain] = high


def _part_names(
    first: ir.Model, second: ir.Model, own_ports: list[ir.Value], other_ports: list[ir.Value]
) -> None:
    """Inputs and outputs keep their names; what else has a namesake gets a number."""
    taken = {value.name for value in own_ports}
    if clash := next((value.name for value in other_ports if value.name in taken), None):
        raise InputError(f"both models have an input or output {clash!r}: rename one first")
    own, other = _all_values(first), _all_values(second)
    nodes = [*first.graph.all_nodes(), *second.graph.all_nodes()]
    names = Names([*(x.name for x in (*own, *other)), *(node.name for node in nodes)])
    ports = {value.name for value in other_ports}
    with Editor(first) as editor:
        for value in (value for value in own if value.name in ports):
            editor.rename(value, names.fresh(value.name or ""))
    taken = {value.name for value in own}
    with Editor(second) as editor:
        for value in (value for value in other if value.name in taken):
            editor.rename(value, names.fresh(value.name or ""))
    taken = {node.name for node in first.graph.all_nodes()}
    for node in second.graph.all_nodes():
        if node.name and node.name in taken:
            node.name = names.fresh(node.name)


def _all_values(model: ir.Model) -> list[ir.Value]:
    return [x for graph in (model.graph, *model.graph.subgraphs()) for x in own_values(graph)]
