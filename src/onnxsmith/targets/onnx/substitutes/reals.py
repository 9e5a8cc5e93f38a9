"""Comparisons, choices and real functions."""

from __future__ import annotations

import math

from onnxsmith.core import ops
from onnxsmith.core.dtypes import BOOL, FLOAT64, INT64, is_float, is_integer, is_signed
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, elementwise
from onnxsmith.targets.onnx.substitutes.registry import only_if, substitute

# Comparing and choosing.


@substitute("isnan")
def _isnan(node: Node, x: Tensor) -> Tensor:
    return ~((x < math.inf) | (x > -math.inf))


@substitute("lt")
def _less(node: Node, a: Tensor, b: Tensor) -> Tensor:
    """The difference in float64 has the right sign, if it is taken in halves."""
    only_if(a.dtype == INT64)
    odd = (a - a / 2 * 2) - (b - b / 2 * 2)
    return (a / 2 - b / 2).cast(FLOAT64) * 2 + odd.cast(FLOAT64) < 0


@substitute("le")
def _at_most(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return (a < b) | (a == b) if is_float(a.dtype) else ~(b < a)


@substitute("eq")
def _equal(node: Node, a: Tensor, b: Tensor) -> Tensor:
    only_if(not a.dtype.hasobject)
    apart = (a < b) | (b < a)
    return ~(apart | ops.isnan(a) | ops.isnan(b)) if is_float(a.dtype) else ~apart


@substitute("min", "max")
def _extreme(node: Node, a: Tensor, b: Tensor) -> Tensor:
    first = a < b if node.op == "min" else b < a
    return ops.where(first | ops.isnan(a) if is_float(a.dtype) else first, a, b)


@substitute("where")
def _where(node: Node, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == BOOL:
        return (condition & a) | (~condition & b)
    if is_integer(a.dtype):
        return b + condition.cast(a.dtype) * (a - b)
    # Multiplying by 0 would not get rid of a NaN or an infinity.
    both = ops.concat([b.reshape([b.size]), a.reshape([a.size])])
    return ops.gather(both, ops.iota(a.size).reshape(a.shape) + condition.cast(INT64) * a.size)


@substitute("sign")
def _sign(node: Node, x: Tensor) -> Tensor:
    if is_float(x.dtype):
        return ops.where(x > 0, 1.0, ops.where(x < 0, -1.0, x))
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


@substitute("neg")
def _negative(node: Node, x: Tensor) -> Tensor:
    return x * -1 if is_float(x.dtype) else 0 - x


@substitute("abs")
def _absolute(node: Node, x: Tensor) -> Tensor:
    return ops.maximum(x, -x) if is_signed(x.dtype) else x


# Real functions.


@substitute("ceil")
def _ceil(node: Node, x: Tensor) -> Tensor:
    return -ops.floor(-x)


@substitute("round")
def _round(node: Node, x: Tensor) -> Tensor:
    below = ops.floor(x)
    rest, odd = x - below, below - 2 * ops.floor(below * 0.5) > 0.5
    return below + ((rest > 0.5) | (odd & ~(rest < 0.5))).cast(x.dtype)


@substitute("sqrt")
def _sqrt(node: Node, x: Tensor) -> Tensor:
    return x**0.5


@substitute("sigmoid")
def _sigmoid(node: Node, x: Tensor) -> Tensor:
    return 1 / (1 + ops.exp(-x))


@substitute("log1p")
def _log1p(node: Node, x: Tensor) -> Tensor:
    """The ratio of `x` to what is left of it in `1 + x` undoes the rounding."""
    kept = (1 + x) - 1
    corrected = ops.log(1 + x) * ops.where(abs(x) < 1, x / kept, 1.0)
    return ops.where(abs(kept) > 0, corrected, x)


@substitute("expm1")
def _expm1(node: Node, x: Tensor) -> Tensor:
    grown = ops.exp(x)
    corrected = ops.where(abs(grown - 1) > 0, (grown - 1) * (x / ops.log(grown)), x)
    return ops.where(abs(x) < 0.5, corrected, grown - 1)


@substitute("tanh")
def _tanh(node: Node, x: Tensor) -> Tensor:
    shrunk = ops.expm1(-2 * abs(x))
    return ops.sign(x) * -shrunk / (shrunk + 2)


@substitute("tan")
def _tan(node: Node, x: Tensor) -> Tensor:
    return ops.sin(x) / ops.cos(x)


@substitute("sinh")
def _sinh(node: Node, x: Tensor) -> Tensor:
    return ops.tanh(x) * elementwise("cosh", x)


@substitute("cosh")
def _cosh(node: Node, x: Tensor) -> Tensor:
    root = ops.exp(abs(x) * 0.5)  # The whole exponential would overflow too early.
    return 0.5 * root * root + 0.5 / (root * root)


@substitute("asinh")
def _asinh(node: Node, x: Tensor) -> Tensor:
    size = abs(x)
    near = ops.log1p(size + size * size / (1 + ops.sqrt(1 + size * size)))
    return ops.sign(x) * ops.where(size > 1e9, ops.log(size) + math.log(2), near)


@substitute("acosh")
def _acosh(node: Node, x: Tensor) -> Tensor:
    near = ops.log1p(x - 1 + ops.sqrt(x - 1) * ops.sqrt(x + 1))
    return ops.where(x > 1e9, ops.log(x) + math.log(2), near)


@substitute("atanh")
def _atanh(node: Node, x: Tensor) -> Tensor:
    return 0.5 * (ops.log1p(x) - ops.log1p(-x))


@substitute("erf")
def _erf(node: Node, x: Tensor) -> Tensor:
    """Abramowitz and Stegun's 7.1.26 is within 1.5e-7, which float64 would notice."""
    only_if(x.dtype != FLOAT64)
    t = 1 / (1 + 0.3275911 * abs(x))
    series = t * 1.061405429
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = t * (series + coefficient)
    size = 1 - series * ops.exp(-(x * x))
    return ops.clamp(x * 1e30, -1, 1) * size
