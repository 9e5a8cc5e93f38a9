"""Float operators between quantisers, as the integer operators that they stand for.

Afterwards every quantised product or convolution has one form, whichever way its file spelt it:
int32 arithmetic on `cast(codes) - zero`.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from onnxsmith.core import composites, ops
from onnxsmith.core.dtypes import FLOAT32, INT8, INT32, UINT8
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Graph, Node
from onnxsmith.core.primitives import VIEWS, viewed
from onnxsmith.core.tensor import Tensor, as_tensor, emit
from onnxsmith.passes.compressed import run_length
from onnxsmith.passes.driver import Uses
from onnxsmith.passes.patterns import number, unbroadcast
from onnxsmith.passes.quantisers import is_max_pool, parameters, widened_codes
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

    def constant_along(self, axes: Iterable[int]) -> Quantised | None:
        """With a zero and a scale of size 1 on these axes, if they do not change along them."""
        zero, scale = (
            x.unsqueeze(*range(self.codes.rank - x.rank)) for x in (self.zero, self.scale)
        )
        for axis in (axis % self.codes.rank for axis in axes):
            for x in zero, scale:
                # A block that is as long as the axis is no block.
                run = run_length(x.node, axis) if x.is_constant else int(x.shape[axis] != 1)
                if x.shape[axis] == 0 or (run and not le(x.shape[axis], run).holds):
                    return None
            zero, scale = zero.narrow(axis, 0, 1), scale.narrow(axis, 0, 1)
        return replace(self, zero=zero, scale=scale)


def has_quantised_values(graph: Graph) -> bool:
    """Whether codes are computed with at run time, rather than only stored as weights."""
    return any(node.kind is composites.dequantize and not node.static for node in graph.walk())


def centred_codes(node: Node) -> tuple[Tensor, Tensor] | None:
    """The codes and the zero point of an integer product's operand: `cast(codes) - zero`."""
    zero: Tensor | None = as_tensor(0, INT32)
    if node.op == "sub":
        node, zero = node.inputs[0], _zero_point(unbroadcast(node.inputs[1]))
    if zero is None or (codes := widened_codes(node)) is None or codes.dtype not in BYTES:
        return None
    return Tensor(codes), zero


def holds_codes(node: Node) -> bool:
    """Whether these integers are bytes less their zero point, or constants that fit int16."""
    if centred_codes(viewed(node)):
        return True
    return node.static and bool(np.abs(static_value(node), dtype=float).max(initial=0) < 2**15)


def _zero_point(node: Node) -> Tensor | None:
    """As int32, if it is sure to be a byte."""
    if node.static:
        values = static_value(node)
        fits = ((values == np.rint(values)) & (values >= -128) & (values <= 255)).all()
    else:
        fits = (widened_codes(viewed(node)) or node).dtype in BYTES
    return Tensor(node).cast(INT32) if fits else None


def _dequantised(node: Node) -> Quantised | None:
    """Looks through what commutes with dequantising: views, and maxima under a positive scale."""
    if node.kind is composites.dequantize and node.inputs[0].dtype in BYTES:
        scale, offset = parameters(node)
        zero = _zero_point(offset.node)
        return None if zero is None else Quantised(Tensor(node.inputs[0]), zero, scale)
    if node.op not in VIEWS and not is_max_pool(node):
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


def use_integers(node: Node, uses: Uses) -> Tensor | None:
    """A product or convolution of dequantised operands, with the scales applied afterwards.

    Scales that change along the summed axes, as blocked ones do, cannot wait. There the
    activations are dequantised, and the weights stay compressed. Two activations stay floats:
    packing one of them for the integer kernel in every call costs more than it saves.
    """
    if node.kind not in ("matmul", composites.conv) or node.static or node.dtype != FLOAT32:
        return None
    left, right = node.inputs[:2]
    # One matrix that is repeated for the whole batch stays one.
    if node.op == "matmul" and unbroadcast(right).shape[-2:] == right.shape[-2:]:
        right = unbroadcast(right)
    x, w = _dequantised(left), _dequantised(right)
    if x is None or w is None or not right.static:
        return None
    result = _integer_product(x, w) if node.op == "matmul" else _integer_conv(node, x, w)
    return None if result is None else ops.with_shape(result, node.shape)


def _integer_product(x: Quantised, w: Quantised) -> Tensor | None:
    left, right = x.constant_along([-1]), w.constant_along([-2])
    if left is None or right is None or not le(x.codes.shape[-1], _MOST_DEPTH).holds:
        return None
    sums = (left.centred @ right.centred).cast(FLOAT32)
    if left.scale.size == 1:
        return sums * (left.scale.reshape([]) * right.scale)
    return sums * right.scale * left.scale


def _integer_conv(node: Node, x: Quantised, whole: Quantised) -> Tensor | None:
    w, depth = whole.constant_along(range(1, len(node.shape))), product(whole.codes.shape[1:])
    if w is None or not x.is_per_tensor or not le(depth, _MOST_DEPTH).holds:
        return None
    factor = x.scale.reshape([]) * w.scale.reshape([w.scale.size])
    spatial = range(1, len(node.shape) - 1)
    sums = composites.conv(x.centred, w.centred, **node.params)
    result = sums.cast(FLOAT32) * factor.unsqueeze(*spatial)
    for bias in node.inputs[2:]:
        result += ops.with_shape(Tensor(bias), node.shape[1:2], "the bias").unsqueeze(*spatial)
    return result
