"""Operators that compute nothing."""

from __future__ import annotations

from typing import Any

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, INT64, STRING
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError
from onnxsmith.operators.registry import operator
from onnxsmith.operators.values import Value

_TYPES = {"value_float": FLOAT32, "value_int": INT64, "value_string": STRING}


@operator("Constant")
def constant(**attributes: Any) -> Tensor:
    """The walk itself takes the usual form, `value`, so that a large one is not read."""
    if len(attributes) != 1:
        raise ModelError(f"it must have exactly one attribute, not {len(attributes)}")
    ((name, value),) = attributes.items()
    return ops.constant(value, _TYPES.get(name.removesuffix("s")))


@operator("Identity")
def identity(x: Value) -> Value:
    return x
