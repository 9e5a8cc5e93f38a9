"""Fix a model's sizes or inputs, as the options `dims`, `shapes` and `values` ask."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import InputError
from onnxsmith.operators import trace_model
from onnxsmith.operators.interface import DeclaredShape
from onnxsmith.rewrites.annotate import annotate
from onnxsmith.rewrites.defaults import overridable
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
    traced = trace_model(
        model, dims=dims, shapes=shapes, values=values, overridden=overridable(model), lenient=True
    )
    annotate(model, traced)
    for value in [value for value in model.graph.inputs if value.name in (values or {})]:
        if not isinstance(found := traced.values[value], Tensor):
            raise InputError(f"input {value.name!r} is no tensor, and cannot be an initializer")
        model.graph.inputs.remove(value)
        value.const_value = to_tensor(found.value())
        model.graph.register_initializer(value)
