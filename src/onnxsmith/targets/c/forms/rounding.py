"""Quantising with one addition that both rounds and converts. See `scalar.h`."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, INT32, is_integer, limits
from onnxsmith.core.graph import Node, Primitive, TensorType
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.passes.patterns import number
from onnxsmith.passes.quantisers import parameters
from onnxsmith.targets.c.target import Target

#: Takes the steps, the least and the greatest of them, and the zero point.
_QUANTISE = Primitive("quantise", lambda x, *_: TensorType(INT32, x.shape), elementwise=True)


def quantize(node: Node, target: Target) -> Tensor | None:
    scale, zero = parameters(node)
    if not is_integer(node.dtype) or node.dtype.itemsize > 2:
        return None
    if (offset := number(zero.node)) is None:
        return None
    steps = (Tensor(node.inputs[0]) / scale).cast(FLOAT32, rounds=True)
    bounds = (ops.full(node.shape, limit - offset, FLOAT32) for limit in limits(node.dtype))
    return emit(_QUANTISE, steps, *bounds, ops.full(node.shape, int(offset), INT32)).cast(
        node.dtype
    )
