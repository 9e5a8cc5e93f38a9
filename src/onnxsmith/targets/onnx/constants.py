"""Operations whose results are known without running the model."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.builder import Builder
from onnxsmith.core.dtypes import INT64, Array
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import OnnxsmithError
from onnxsmith.operators.walk import Walk
from onnxsmith.opsets import Operation
from onnxsmith.shapes import symbols_of
from onnxsmith.targets.onnx.pending import Value

if TYPE_CHECKING:
    from onnxsmith.targets.onnx.writer import Writer

_VIEWS = ("Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


def fold(write: Writer, operation: Operation) -> Sequence[Value] | None:
    """The results as constants, if the operation reads a fixed shape or is in the limits' way."""
    op_type, inputs = operation.op_type, operation.inputs
    if op_type == "Shape":
        shape = write.shape(inputs[0])
        if shape is None or symbols_of(shape):
            return None
        part = shape[operation.attributes.get("start") : operation.attributes.get("end")]
        return [write.constant(np.array(part, INT64))]
    if not write.limits or not inputs or (op_type not in _VIEWS and write.has(op_type)):
        return None
    if op_type in _VIEWS and inputs[0].codes is not None:
        return _view_of_codes(write, operation)
    if not all(x is None or x.is_constant for x in inputs):
        return None
    arrays = _evaluate(operation, [x and x.numbers() for x in inputs])
    return None if arrays is None else list(map(write.constant, arrays))


def _evaluate(operation: Operation, arrays: Sequence[Array | None]) -> list[Array] | None:
    with Builder(), suppress(OnnxsmithError):
        inputs = [None if array is None else ops.constant(array) for array in arrays]
        results = Walk({}).apply(replace(operation, inputs=inputs))[: operation.outputs]
        if all(isinstance(y, Tensor) and y.is_constant for y in results):
            return [y.value() for y in results]
    return None


def _view_of_codes(write: Writer, view: Operation) -> Sequence[Value] | None:
    """Rearrange quantised weights, so that the layer still reads a DequantizeLinear."""
    dequantise, bounds = view.inputs[0].codes, view.inputs[1:]
    if dequantise.attributes.get("block_size") or not all(x.is_constant for x in bounds):
        return None

    def viewed(array: Array) -> Array | None:
        found = _evaluate(view, [array, *(x.numbers() for x in bounds)])
        return found[0] if found else None

    codes, *parameters = (x.numbers() for x in dequantise.inputs)
    attributes = dict(dequantise.attributes)
    if parameters[0].size > 1:
        axis = attributes.get("axis", 1) % codes.ndim
        channels = viewed(np.indices(codes.shape, sparse=True)[axis] + np.zeros(codes.shape, INT64))
        if channels is None or (found := _channel_axis(channels)) is None:
            return None
        attributes["axis"], order = found
        parameters = [parameter[order] for parameter in parameters]
    if (moved := viewed(codes)) is None:
        return None
    inputs = list(map(write.constant, (moved, *parameters)))
    again = Operation("", "DequantizeLinear", inputs, attributes, shapes=[moved.shape])
    (result,) = write.write(again)
    result.shape, result.codes = moved.shape, again
    return [result]


def _channel_axis(channels: Array) -> tuple[int, Array] | None:
    """The one axis along which these numbers vary, and the number at each of its positions."""
    for axis, size in enumerate(channels.shape if channels.size else ()):
        rows = np.moveaxis(channels, axis, 0).reshape(size, -1)
        if (rows == rows[:, :1]).all():
            return axis, rows[:, 0]
    return None
