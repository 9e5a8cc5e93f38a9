"""Cut a graph at named values, which become its inputs or its outputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from onnxsmith.errors import InputError
from onnxsmith.operators.cuts import find_cut
from onnxsmith.operators.tracing import pick_values, values_by_name
from onnxsmith.rewrites.annotate import annotate
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.inlining import inline_functions, inner_names
from onnxsmith.rewrites.writing import described, insert_before
from onnxsmith.targets.onnx import Sizes, Writer, reshape


def expose(model: ir.Model, names: Iterable[str]) -> bool:
    """Bring these values into the main graph, by inlining the calls that hold any.

    One inside a function goes by `CALL/NAME`, or by its own name if only one call has that.
    Returns whether the model changed.
    """
    named = values_by_name(model.graph)
    if not (missing := [name for name in names if name not in named]):
        return False
    meanings: dict[str, list[str]] = defaultdict(list)
    for full, own in inner_names(model):
        meanings[full].append(full)
        meanings[own].append(full)
    pick_values({**named, **meanings}, missing, "value")
    for name in missing:
        if len(found := meanings[name]) > 1:
            listed = ", ".join(map(repr, found[:3]))
            raise InputError(f"{len(found)} calls have a value {name!r}: choose, as in {listed}")
    wanted = {meanings[name][0]: name for name in missing}
    with Editor(model) as editor:
        inline_functions(editor, lambda prefix: any(full.startswith(prefix) for full in wanted))
    inlined = pick_values(values_by_name(model.graph), wanted, "value")
    for value, name in zip(inlined, wanted.values()):
        value.name = name
    return True


def cut(model: ir.Model, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> None:
    """Of the old inputs, those stay that are still needed. They follow the new ones."""
    expose(model, [*inputs, *outputs])
    graph, named = model.graph, values_by_name(model.graph)
    starts = pick_values(named, dict.fromkeys(inputs), "value")
    ends = pick_values(named, dict.fromkeys(outputs), "value") or list(graph.outputs)
    with Editor(model) as editor:
        _declare(editor, [*starts, *ends], [*starts, *(ends if outputs else ())])
        graph.outputs[:] = ends
        for value in find_cut(graph, editor.facts, starts, ends).sizes if starts else ():
            _measure_again(editor, value, starts)
        starts = [_as_input(editor, value) for value in starts]
        editor.prune()
        old = list(graph.inputs)
        graph.inputs[:] = list(dict.fromkeys([*starts, *filter(editor.is_needed, old)]))
        editor.prune(old)


def add_outputs(model: ir.Model, names: Sequence[str]) -> None:
    expose(model, names)
    values = pick_values(values_by_name(model.graph), dict.fromkeys(names), "value")
    added = [value for value in values if not value.is_graph_output()]
    with Editor(model) as editor:
        _declare(editor, added, added)
    model.graph.outputs.extend(added)


def drop_unused_inputs(model: ir.Model) -> None:
    """With the dead nodes that alone read them."""
    with Editor(model) as editor:
        needed = find_cut(model.graph, {}, [], list(model.graph.outputs))
        unused = [value for value in model.graph.inputs if value not in needed.inputs]
        if any(map(editor.is_needed, unused)):
            editor.prune()
        model.graph.inputs[:] = [x for x in model.graph.inputs if editor.is_needed(x)]
        editor.prune(unused)


def _declare(editor: Editor, traced: Sequence[ir.Value], ports: Sequence[ir.Value]) -> None:
    annotate(editor, among=set(ports), outputs=[value.name or "" for value in traced])
    for value in ports:
        if (tensor := value.const_value) is not None:
            value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
        if value.type is None:
            raise InputError(f"the graph cannot be cut at {value.name!r}, whose type is not known")


def _measure_again(editor: Editor, value: ir.Value, starts: Sequence[ir.Value]) -> None:
    """Read these sizes from the new inputs."""
    write, node, fact = Writer(editor.opset), value.producer(), editor.facts[value]
    assert node is not None
    sizes = Sizes.of(write, [described(editor, start) for start in starts])
    listed = reshape(write, sizes.vector(editor.dims(value) or ()), fact.shape)
    result = write.cast(listed, fact.dtype)
    result = write.copy(result) if result.producer is None and value.is_graph_output() else result
    editor.take_over(value, insert_before(editor, node, result))


def _as_input(editor: Editor, value: ir.Value) -> ir.Value:
    if value.is_graph_input():
        return value
    # The old value gets this name, since its node may stay for another of its outputs.
    new = ir.Value(name=editor.names.fresh(f"{value.name}/unused"))
    editor.take_over(value, new)
    return new
