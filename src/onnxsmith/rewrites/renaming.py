"""Give values and dimensions other names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

import onnx_ir as ir

from onnxsmith.errors import InputError
from onnxsmith.files import all_graphs
from onnxsmith.operators.interface import declared_shape, is_symbol
from onnxsmith.operators.tracing import pick_values, values_by_name
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.scopes import own_values

_WORD = re.compile(r"\b[^\W\d]\w*")


def rename_values(model: ir.Model, names: Mapping[str, str]) -> None:
    """All at once, so two may swap. An inner value that is in the way gets a number."""
    graph = model.graph
    new = dict(zip(pick_values(values_by_name(graph), names, "value"), names.values()))
    ports = dict.fromkeys([*graph.inputs, *graph.outputs, *new])
    name, count = next(iter(Counter(new.get(x, x.name) for x in ports).most_common()), ("", 0))
    if count > 1:
        raise InputError(f"the name {name!r} would stand for {count} values")
    with Editor(model) as editor:
        for wanted in names.values():
            editor.names.fresh(wanted)
        values = (value for inner in (graph, *graph.subgraphs()) for value in own_values(inner))
        in_the_way = [x for x in values if x not in new and x.name in names.values()]
        new |= {value: editor.names.fresh(value.name or "") for value in in_the_way}
        for value in new:  # Initializers are kept by name, so none may meet another on the way.
            editor.rename(value, editor.names.fresh("renamed"))
        for value, wanted in new.items():
            editor.rename(value, wanted)


def rename_dimensions(model: ir.Model, names: Mapping[str, str]) -> None:
    """In formulas too."""
    shaped = [x for graph in all_graphs(model) for x in own_values(graph) if x.shape is not None]
    declared = {n: n for x in shaped for n in declared_shape(x) or () if isinstance(n, str)}
    pick_values(declared, names, "dimension")
    words = {old: new for old, new in names.items() if is_symbol(old)}

    def renamed(size: int | str | None) -> int | str | None:
        if not isinstance(size, str):
            return size
        return names.get(size) or _WORD.sub(lambda word: words.get(word[0], word[0]), size)

    with Editor(model) as editor:
        for value in shaped:
            old = list(declared_shape(value) or ())
            if (sizes := list(map(renamed, old))) != old:
                editor.declare_shape(value, sizes)
