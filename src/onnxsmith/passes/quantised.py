"""Float operators between quantisers, as the integer operators that they stand for.

Afterwards every quantised product or convolution has one form, whichever way its file spelt it:
int32 arithmetic on `cast(codes) - zero`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from onnxsmith.core import composites, ops
from onnxsmith.core.dtypes import FLOAT32, INT8, INT32, UINT8, limits
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Graph, Node
from onnxsmith.core.primitives import VIEWS
from onnxsmith.core.tensor import Tensor, as_tensor, emit
from onnxsmith.passes.driver import Uses
from onnxsmith.passes.patterns import number, unbroadcast
from onnxsmith.shapes import le, product

BYTES = INT8, UINT8
#: The sum of this many products of centred bytes cannot overflow int32.
_MOST_DEPTH = 2**31 // 255**2


@dataclass(frozen=True)
class Quantised:
    """`(codes - zero) * scale`. Zero, an int32, and scale broadcast to the codes."""

    codes: Tensor
    zero: Tensor
    scale: Tensor

    @property
    def centred(self) -> Tensor:
        return self.codes.cast(INT32) - self.zero

    @property
    def is_per_tensor(self) -> bool:
        return self.zero.size == 1 and self.scale.size == 1


def has_quantised_values(graph: Graph) -> bool:
    """Whether bytes are computed with at run time, rather than only stored as weights."""
    return any(
        node.op == "cast" and not node.static and node.inputs[0].dtype in BYTES
        for node in graph.walk()
    )


def centred_codes(node: Node) -> tuple[Tensor, Tensor] | None:
    """The codes and the zero point, if the node is `cast(codes) - zero` or `cast(codes)`."""
    zero: Tensor | None = as_tensor(0, INT32)
    if node.op == "sub":
        node, zero = node.inputs[0], _zero_point(unbroadcast(node.inputs[1]))
    if zero is None or node.op != "cast" or node.inputs[0].dtype not in BYTES:
        return None
    return Tensor(node.inputs[0]), zero


def _zero_point(node: Node) -> Tensor | None:
    if node.static:
        values = static_value(node)
        fits = (values == np.rint(values)) & (values >= -128) & (values <= 255)
        return Tensor(node).cast(INT32) if fits.all() else None
    source = node
    while source.op in VIEWS:
        source = source.inputs[0]
    is_byte = source.op == "cast" and source.inputs[0].dtype in BYTES
    return Tensor(node).cast(INT32) if is_byte else None


def _dequantised(node: Node) -> Quantised | None:
    """Looks through what commutes with dequantising: views, and maxima under a positive scale."""
    if node.op == "mul" and node.dtype == FLOAT32:
        for steps, scale in node.inputs, node.inputs[::-1]:
            if (found := centred_codes(steps)) and _is_parameter(scale):
                return Quantised(*found, Tensor(unbroadcast(scale)))
    if node.op not in VIEWS and not _is_max_pool(node):
        return None
    if (inner := _dequantised(node.inputs[0])) is None:
        return None
    if node.op == "transpose":
        parts = (inner.codes, inner.zero, inner.scale)
        ranked = (x.unsqueeze(*range(len(node.shape) - x.rank)) for x in parts)
        return Quantised(*(x.transpose(node.params["order"]) for x in ranked))
    if not inner.is_per_tensor:
        return None
    inner = Quantised(inner.codes, inner.zero.reshape([]), inner.scale.reshape([]))
    if node.op in VIEWS:
        return replace(inner, codes=emit(node.op, inner.codes, **node.params))
    if (number(inner.scale.node) or 0) <= 0:
        return None
    pooled = composites.pool(inner.codes.cast(FLOAT32), **node.params)
    return replace(inner, codes=pooled.cast(inner.codes.dtype))


def _is_parameter(scale: Node) -> bool:
    return scale.op == "broadcast" or scale.static


def _is_max_pool(node: Node) -> bool:
    return node.op == "pool" and node.params["combine"] == "max"


def drop_requantisation(node: Node, uses: Uses) -> Tensor | None:
    """Quantising and dequantising changes nothing that is on that very grid already."""
    if node.op != "mul" or node.static or (outer := _dequantised(node)) is None:
        return None
    scale, zero = number(outer.scale.node), number(outer.zero.node)
    low, high = limits(outer.codes.dtype)
    if scale is None or zero is None or not 1e-30 < scale < 1e30 or not low <= zero <= high:
        return None
    source = outer.codes.node
    for op, operand in ("cast", None), ("min", high), ("max", low), ("add", zero), ("round", None):
        if source.op == op and (operand is None or number(source.inputs[1]) == operand):
            source = source.inputs[0]
        elif not (op == "add" and zero == 0):
            return None
    if source.op != "div" or number(source.inputs[1]) != scale or source.type != node.type:
        return None
    real = moved = source.inputs[0]
    while moved.op in VIEWS or _is_max_pool(moved) or _is_zero_pad(moved):
        moved = moved.inputs[0]
    inner = _dequantised(moved)
    if inner is None or inner.codes.dtype != outer.codes.dtype:
        return None
    same = (number(inner.scale.node), number(inner.zero.node)) == (scale, zero)
    return Tensor(real) if same else None


def _is_zero_pad(node: Node) -> bool:
    return node.op == "pad" and number(node.inputs[1]) == 0


def use_integers(node: Node, uses: Uses) -> Tensor | None:
    """A product or convolution of dequantised operands, with the scales applied afterwards."""
    if node.op not in ("matmul", "conv") or node.static or node.dtype != FLOAT32:
        return None
    weights = node.inputs[1]
    if not weights.static or (node.op == "matmul" and len(weights.shape) != 2):
        return None
    x, w = _dequantised(node.inputs[0]), _dequantised(weights)
    if x is None or w is None or not x.is_per_tensor:
        return None
    outputs = 1 if node.op == "matmul" else 0
    scale = w.scale.unsqueeze(*range(w.codes.rank - w.scale.rank))
    depth = product(size for axis, size in enumerate(weights.shape) if axis != outputs)
    if scale.size != scale.shape[outputs] or not le(depth, _MOST_DEPTH).holds:
        return None
    factor = x.scale.reshape([]) * scale.reshape([scale.size])
    if node.op == "matmul":
        return (x.centred @ w.centred).cast(FLOAT32) * factor
    spatial = range(1, len(node.shape) - 1)
    sums = composites.conv(x.centred, w.centred, **node.params)
    result = sums.cast(FLOAT32) * factor.unsqueeze(*spatial)
    for bias in node.inputs[2:]:
        result += ops.with_shape(Tensor(bias), node.shape[1:2], "the bias").unsqueeze(*spatial)
    return result
