"""Fix a model's sizes or inputs, as the options `dims`, `shapes` and `values` ask."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from onnxsmith.errors import InputError
from onnxsmith.operators.interface import DeclaredShape
from onnxsmith.rewrites.annotate import annotate
from onnxsmith.rewrites.editor import Editor
from onnxsmith.targets.onnx import to_tensor


def specialise(
    model: ir.Model,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, DeclaredShape] | None = None,
    values: Mapping[str, Any] | None = None,
) -> None:
    """Change the inputs in place, and the declared shapes with them."""
    if not (dims or shapes or values):
        return
    with Editor(model) as editor:
        annotate(editor, dims=dims, shapes=shapes, values=values)
    graph, values = model.graph, values or {}
    fixed = [value for value in graph.inputs if value.name in values]
    graph.inputs[:] = [value for value in graph.inputs if value.name not in values]
    for value in fixed:
        if value not in editor.facts:
            raise InputError(f"input {value.name!r} is no tensor, and cannot be an initializer")
        value.const_value = to_tensor(editor.facts[value].value())
        graph.register_initializer(value)
