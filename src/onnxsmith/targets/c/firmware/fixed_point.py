"""Requantises with integers alone.

What a `quantize` takes is mostly a sum of integer tensors, each times a constant: a layer's sums,
the two sides of a residual, the total of a pool. That sum is computed in int32, in units of
2^-fraction of the result's step, with as many bits of fraction as cannot overflow. Each addend is
off by less than two units, so a result differs from the standard's only where the true value is
about that near to a tie, and then by one step.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxsmith.core import composites, ops
from onnxsmith.core.composites import dequantize, quantize
from onnxsmith.core.dtypes import FLOAT32, FLOAT64, INT8, INT32, INT64, Array, is_integer
from onnxsmith.core.graph import Node, Primitive, TensorType
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.passes.driver import Replacement, Uses, on
from onnxsmith.passes.patterns import Op, Pattern, number, operand_orders, unbroadcast
from onnxsmith.passes.quantisers import parameters
from onnxsmith.targets.c.firmware.codes import dequantised, in_memory, reach, widened
from onnxsmith.targets.c.firmware.tables import look_up

#: `total + floor(x * 2**shift * multiplier / 2**32)`, as in `fixed_point.h`.
_ADD_SCALED = Primitive(
    "add_scaled", lambda total, *_: TensorType(INT32, total.shape), elementwise=True
)
#: `floor(x / 2**shift)`, or the nearest int8.
_SATURATE = Primitive("saturate", lambda x, shift: x, elementwise=True)
#: With fewer bits of fraction than this, floats do the work.
_LEAST_FRACTION = 8
_DEEPEST = 10
#: The exponentials of a softmax are rounded to this many bits, and their sum fits int32.
_EXPONENTIAL_BITS = 20
_LONGEST_SOFTMAX = 1 << (30 - _EXPONENTIAL_BITS)
_X, _SLOPE, _THRESHOLD = Pattern(), Pattern(), Pattern()
_RECTIFIER = Op("where", Op("lt", _X, _THRESHOLD), _SLOPE * _X, _X)


class _Addend(NamedTuple):
    integers: Tensor
    factor: Array
    #: No integer is greater in magnitude.
    reach: int


@dataclass(frozen=True)
class _Affine:
    """The sum of the addends and the offset. The arrays broadcast to the tensors."""

    addends: tuple[_Addend, ...]
    offset: Array

    @staticmethod
    def of(integers: Tensor, most: int | None = None) -> _Affine:
        most = reach(integers.node) if most is None else most
        return _Affine((_Addend(integers, np.ones(()), max(most, 1)),), np.zeros(()))

    def __add__(self, other: _Affine) -> _Affine:
        return _Affine(self.addends + other.addends, self.offset + other.offset)

    def __mul__(self, factor: Array | float) -> _Affine:
        scaled = (addend._replace(factor=addend.factor * factor) for addend in self.addends)
        return _Affine(tuple(scaled), self.offset * factor)


@on(quantize)
def requantise(node: Node, uses: Uses) -> Replacement:
    scale, zero = parameters(node)
    if node.dtype != INT8 or not (scale.is_constant and zero.is_constant):
        return None
    real, ends = (
        _unclamped(node.inputs[0]) if scale.size == zero.size == 1 else (node.inputs[0], ())
    )
    with np.errstate(all="ignore"):
        if real.dtype != FLOAT32 or (affine := _affine(real, _DEEPEST)) is None:
            return None
        middle = _constant(zero.node).offset
        codes = _codes(affine * (1 / scale.value().astype(FLOAT64)), middle)
        bounds = [np.rint(np.float32(end) / scale.value()) + middle for end in ends]
    if codes is None or (scale.value() <= 0).any():
        return None
    low, high = (int(np.clip(end, -128, 127).item()) for end in bounds or (-128, 127))
    return in_memory(
        ops.clamp(codes, low if low > -128 else None, high if high < 127 else None).cast(INT8)
    )


def _unclamped(node: Node) -> tuple[Node, tuple[float, ...]]:
    """What a Relu or a Clip takes, and its bounds. Quantising keeps order, so it may come first."""
    low, high = -math.inf, math.inf
    while node.op in ("min", "max"):
        found = ((x, end) for x, y in operand_orders(node) if (end := number(y)) is not None)
        if (bounded := next(found, None)) is None or math.isnan(bounded[1]):
            break
        end = min(max(bounded[1], low), high)
        low, high = (end, high) if node.op == "max" else (low, end)
        node = bounded[0]
    return node, (low, high)


def _codes(steps: _Affine, zero: Array) -> Tensor | None:
    """Rounded, moved by the zero point, and saturated to int8; as int32."""
    affine = steps + _Affine((), zero + 0.5)
    if not affine.addends or not np.isfinite(affine.offset).all():
        return None
    most = sum(np.abs(addend.factor).max(initial=0) * addend.reach for addend in affine.addends)
    if not most + 256 <= 2 ** (29 - _LEAST_FRACTION):
        return None
    # Two bits to spare: one for the offset, and one that keeps each multiplier in int32.
    fraction = 29 - math.ceil(math.log2(most + 256))
    total = _rounded(np.clip(affine.offset, -most - 256, most + 256) * 2.0**fraction)
    for integers, factor, bound in affine.addends:
        shift = 31 - bound.bit_length()
        total = _add_scaled(
            total, integers, shift, _rounded(factor * 2.0 ** (32 + fraction - shift))
        )
    if _has_ties(affine):  # Where rounding up has made an odd number of steps, take a unit back.
        total -= ((total >> fraction) ^ _rounded(zero)) & 1
    return emit(_SATURATE, total, ops.full(total.shape, fraction, INT32))


def _has_ties(affine: _Affine) -> bool:
    """Whether it is computed exactly, and often halfway: as the mean of four codes is."""
    numbers = [affine.offset, *(addend.factor for addend in affine.addends)]
    return all(np.allclose(x * 64, np.rint(x * 64), rtol=0, atol=1e-9) for x in numbers)


def _rounded(values: Array) -> Tensor:
    whole = np.rint(values).astype(INT32)
    return ops.constant(whole.flat[0] if len(np.unique(whole)) == 1 else whole)


def _add_scaled(total: Tensor, x: Tensor, shift: int, multiplier: Tensor) -> Tensor:
    operands = total, x, ops.constant(shift, INT32), multiplier
    return emit(_ADD_SCALED, *(operand.broadcast_to(x.shape) for operand in operands))


def _constant(node: Node) -> _Affine:
    return _Affine((), Tensor(unbroadcast(node)).value().astype(FLOAT64))


def _affine(node: Node, depth: int) -> _Affine | None:
    """Reads a float32, or an integer that a cast makes one."""
    if node.static:
        return _constant(node)
    if is_integer(node.dtype):
        return _integers(node)
    if node.dtype != FLOAT32 or not depth:
        return None
    if node.kind is dequantize:
        scale, zero = parameters(node)
        codes = _affine(node.inputs[0], 0) if scale.is_constant and zero.is_constant else None
        return codes and (codes + _constant(zero.node) * -1) * _constant(scale.node).offset
    if node.kind is composites.softmax:
        return _softmax(node)
    if node.op == "cast":
        return _affine(node.inputs[0], 0)
    if node.op == "mul" and all(sides := list(map(dequantised, node.inputs))):
        (a, first), (b, second) = filter(None, sides)
        product = (widened(a, node) - int(first.zero)) * (widened(b, node) - int(second.zero))
        return _Affine.of(product) * (first.scale * second.scale)
    if node.op == "where":
        return _rectifier(node)
    if node.op not in ("add", "sub", "mul", "div"):
        return None
    left, right = (_affine(source, depth - 1) for source in node.inputs)
    return left and right and _combined(node.op, left, right)


def _combined(op: str, left: _Affine, right: _Affine) -> _Affine | None:
    if op in ("add", "sub"):
        return left + (right if op == "add" else right * -1)
    if not right.addends:
        return left * (right.offset if op == "mul" else 1 / right.offset)
    return right * left.offset if op == "mul" and not left.addends else None


def _integers(node: Node) -> _Affine | None:
    """A bias and a zero point join the offset."""
    if node.dtype == INT32 and node.op in ("add", "sub") and node.inputs[1].static:
        inner = _integers(node.inputs[0])
        return inner and _combined(node.op, inner, _constant(node.inputs[1]))
    fits = node.dtype.itemsize <= 2 or node.dtype == INT32
    return _Affine.of(Tensor(node)) if fits else None


def _rectifier(node: Node) -> _Affine | None:
    """A PRelu is a sum of the two sides of the zero point."""
    for found in _RECTIFIER.match(node):
        source = dequantised(found[_X])
        if source and found[_SLOPE].static and number(found[_THRESHOLD]) == 0:
            codes, grid = source
            centred = widened(codes, node) - int(grid.zero)
            below, above = (
                _Affine.of(side(centred, 0), 255) for side in (ops.minimum, ops.maximum)
            )
            return (below * _constant(found[_SLOPE]).offset + above) * grid.scale
    return None


def _softmax(node: Node) -> _Affine | None:
    """A code is at most 255 below the greatest, so the exponentials are a table."""
    axis = node.params["axis"]
    length = node.shape[axis]
    found = dequantised(node.inputs[0])
    if found is None or not isinstance(length, int) or not 0 < length <= _LONGEST_SOFTMAX:
        return None
    codes, grid = found
    table = np.rint(np.exp(-grid.scale * np.arange(256)) * 2**_EXPONENTIAL_BITS).astype(INT32)
    weights = look_up(table, ops.max(codes, axis, keepdims=True).cast(INT32) - codes.cast(INT32))
    total = ops.sum(weights, axis, keepdims=True).cast(INT64)
    inverse = (2 ** (_EXPONENTIAL_BITS + 30) / total).cast(INT32)
    shares = _add_scaled(ops.constant(0, INT32), weights, 30 - _EXPONENTIAL_BITS, inverse)
    return _Affine.of(shares, 2**28) * 2.0**-28
