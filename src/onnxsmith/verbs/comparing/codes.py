"""The real numbers that the integers of a quantised tensor stand for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT32, Array, DType, is_integer, limits
from onnxsmith.files import to_array
from onnxsmith.rewrites.matching import input_of
from onnxsmith.targets.onnx import is_quantised

#: Where an operator takes its result's scale, if that is not last but for the zero point.
_RESULT_SCALES = {"QLinearConcat": 0, "QLinearConv": 6, "QuantizeLinear": 1}


class Coding(NamedTuple):
    scale: float
    zero: float

    def decode(self, codes: Array) -> Array:
        return np.asarray((codes.astype(FLOAT32) - self.zero) * self.scale, FLOAT32)

    def encode(self, real: Array, dtype: DType) -> Array:
        steps = np.rint(np.nan_to_num(real.astype(FLOAT32)) / self.scale) + self.zero
        return np.asarray(np.clip(steps, *limits(dtype))).astype(dtype)

    def span(self, dtype: DType) -> Array:
        return self.decode(np.array(limits(dtype)))


def coding_of(value: ir.Value) -> Coding | None:
    """The one scale and zero point that its readers or its writer give it, if it has such."""
    for node, position in _scale_positions(value):
        scale, zero = (_number(input_of(node, position + i)) for i in (0, 1))
        if scale is not None and not is_integer(scale.dtype) and scale > 0:
            return Coding(float(scale), 0.0 if zero is None else float(zero))
    return None


def is_quantised_model(model: ir.Model) -> bool:
    op_types = {node.op_type for node in model.graph.all_nodes()}
    return any(map(is_quantised, op_types)) or "DynamicQuantizeLinear" in op_types


def _scale_positions(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    for reader, position in value.uses():
        if is_quantised(reader.op_type) and reader.op_type != "QuantizeLinear":
            yield reader, position + 1
    node = value.producer()
    if node and is_quantised(node.op_type) and node.op_type != "DequantizeLinear":
        yield node, _RESULT_SCALES.get(node.op_type, len(node.inputs) - 2)


def _number(value: ir.Value | None) -> Array | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return to_array(tensor).reshape(()) if tensor is not None and tensor.size == 1 else None
