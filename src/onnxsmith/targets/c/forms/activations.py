"""Activations that have a cheaper formula than their definition."""

from __future__ import annotations

from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.graph import Node, Primitive
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.targets.c.target import Target

#: As in `scalar.h`.
_NORMAL_CDF = Primitive("normal_cdf", lambda x: x, elementwise=True)


def gelu(node: Node, target: Target) -> Tensor | None:
    if node.params["approximate"] or node.dtype != FLOAT32:
        return None
    x = Tensor(node.inputs[0])
    return x * emit(_NORMAL_CDF, x)
