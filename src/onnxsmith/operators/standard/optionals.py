"""Optionals."""

from __future__ import annotations

import onnx_ir as ir

from onnxsmith.core import ops
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators.registry import operator
from onnxsmith.operators.values import Listed, Maybe, TensorSequence, Value


@operator("Optional")
def optional(x: Tensor | TensorSequence | None, *, type: ir.TypeAndShape | None = None) -> Maybe:
    if x is not None:
        return Maybe(ops.constant(True), x)
    if type is None or type.type is None or type.type.dtype is None:
        raise ModelError("it needs an input or a type")
    dtype = dtype_from_onnx(type.type.dtype.value)
    if isinstance(type.type, ir.SequenceType):
        return Maybe(ops.constant(False), Listed(dtype))
    shape = [max(size, 0) if isinstance(size, int) else 0 for size in type.shape or ()]
    return Maybe(ops.constant(False), ops.zeros(shape, dtype))


@operator("OptionalHasElement")
def optional_has_element(x: Value | None) -> Tensor:
    return x.present if isinstance(x, Maybe) else ops.constant(x is not None)


@operator("OptionalGetElement")
def optional_get_element(x: Value) -> Value:
    if not isinstance(x, Maybe):
        return x
    ops.require_all(x.present, "the optional is empty")
    return x.content
