"""Activations and arithmetic."""

from __future__ import annotations

import math
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from onnxsmith.core.dtypes import FLOAT32, is_float, is_signed
from onnxsmith.targets.onnx.equivalents.registry import equivalent, number, numbers, real
from onnxsmith.targets.onnx.pending import Value
from onnxsmith.targets.onnx.reshaping import known_shape
from onnxsmith.targets.onnx.substitutes.registry import only_if

if TYPE_CHECKING:
    from onnxsmith.targets.onnx.writer import Writer

#: Adding and subtracting a number up to this size moves a float32 by less than 1e-6.
_SMALL_OFFSET = 8
#: erf(x) is within 6e-8 of tanh(x * p(x * x)), for this minimax polynomial. It needs no clamp.
_ERF_POLYNOMIAL = (
    *(1.58960078e-07, -5.98568835e-06, 8.97125748e-05, -6.25719545e-04),
    *(-1.8438372e-04, 0.102765481, 1.12837971),
)


def _single(x: Value) -> Value:
    """For forms that cancel: their error is small next to 1, not next to the result."""
    only_if(x.dtype == FLOAT32)
    return x


def _signed(x: Value) -> Value:
    only_if(x.dtype is not None and (is_float(x.dtype) or is_signed(x.dtype)))
    return x


def _bound(write: Writer, x: Value, bound: Value) -> float:
    """A constant that does not broadcast `x`."""
    only_if(not numbers(bound).ndim or numbers(bound).ndim <= len(known_shape(write, x)))
    only_if(np.isfinite(limit := number(real(bound))))
    return limit


# Rectifiers.


@equivalent("LeakyRelu")
def _leaky_as_parametric(write: Writer, x: Value, *, alpha: float) -> Value:
    return write("PRelu", x, np.full([1][: len(known_shape(write, x))], alpha, x.dtype))


@equivalent("LeakyRelu")
def _leaky_as_maximum(write: Writer, x: Value, *, alpha: float) -> Value:
    only_if(0 < alpha <= 1)
    return write("Max", x, write("Mul", x, alpha))


@equivalent("PRelu")
def _parametric_as_leaky(write: Writer, x: Value, slope: Value) -> Value:
    return write("LeakyRelu", real(x), alpha=number(slope))


@equivalent("PRelu")
def _parametric_by_halves(write: Writer, x: Value, slope: Value) -> Value:
    return write("Add", write("Relu", real(x)), write("Mul", write("Min", x, 0), slope))


@equivalent("Relu")
def _relu_as_clip(write: Writer, x: Value) -> Value:
    return write("Clip", x, 0)


@equivalent("Clip")
def _clip_by_sides(
    write: Writer, x: Value, low: Value | None = None, high: Value | None = None
) -> Value:
    x = x if low is None else write("Max", x, low)
    return x if high is None else write("Min", x, high)


@equivalent("Max")
def _maximum_as_relu(write: Writer, x: Value, *others: Value) -> Value:
    only_if(len(others) == 1)
    if not (low := _bound(write, x, others[0])):
        return write("Relu", x)
    only_if(abs(low) <= _SMALL_OFFSET)
    return write("Add", write("Relu", write("Add", _single(x), -low)), low)


@equivalent("Min")
def _minimum_as_relu(write: Writer, x: Value, *others: Value) -> Value:
    only_if(len(others) == 1)
    if not (high := _bound(write, x, others[0])):
        return write("Neg", write("Relu", write("Neg", x)))
    only_if(abs(high) <= _SMALL_OFFSET)
    return write("Sub", high, write("Relu", write("Sub", high, _single(x))))


@equivalent("Max")
def _maximum_as_clip(write: Writer, x: Value, *others: Value) -> Value:
    only_if(len(others) == 1)
    return write("Clip", x, _bound(write, x, others[0]), np.inf)


@equivalent("Min")
def _minimum_as_clip(write: Writer, x: Value, *others: Value) -> Value:
    only_if(len(others) == 1)
    return write("Clip", x, -np.inf, _bound(write, x, others[0]))


@equivalent("HardSigmoid")
def _hard_sigmoid(write: Writer, x: Value, *, alpha: float, beta: float) -> Value:
    return write("Clip", write("Add", write("Mul", x, alpha), beta), 0, 1)


@equivalent("HardSwish")
def _hard_swish(write: Writer, x: Value) -> Value:
    return write("Mul", x, write("HardSigmoid", x, alpha=1 / 6, beta=0.5))


@equivalent("Abs")
def _absolute(write: Writer, x: Value) -> Value:
    return write("Add", write("Relu", real(x)), write("Relu", write("Neg", x)))


# Smooth activations.


@equivalent("Tanh")
def _tanh(write: Writer, x: Value) -> Value:
    return write("Add", write("Mul", write("Sigmoid", write("Mul", _single(x), 2)), 2), -1)


@equivalent("Sigmoid")
def _sigmoid(write: Writer, x: Value) -> Value:
    return write("Add", write("Mul", write("Tanh", write("Mul", _single(x), 0.5)), 0.5), 0.5)


@equivalent("Sigmoid")
def _sigmoid_by_exp(write: Writer, x: Value) -> Value:
    return write("Reciprocal", write("Add", write("Exp", write("Neg", _single(x))), 1))


@equivalent("Softplus")
def _softplus(write: Writer, x: Value) -> Value:
    small = write("Exp", write("Neg", write("Abs", _single(x))))
    return write("Add", write("Relu", x), write("Log", write("Add", small, 1)))


@equivalent("Mish")
def _mish(write: Writer, x: Value) -> Value:
    return write("Mul", x, write("Tanh", write("Softplus", x)))


@equivalent("Elu")
def _elu(write: Writer, x: Value, *, alpha: float) -> Value:
    below = write("Add", write("Exp", write("Min", _single(x), 0)), -1)
    return write("Add", write("Relu", x), below if alpha == 1 else write("Mul", below, alpha))


@equivalent("Selu")
def _selu(write: Writer, x: Value, *, alpha: float, gamma: float) -> Value:
    return write("Mul", write("Elu", x, alpha=alpha), gamma)


def _erf_argument(write: Writer, x: Value, stretch: float, gain: float) -> Value:
    """`gain * atanh(erf(stretch * x))`"""
    powers = range(2 * len(_ERF_POLYNOMIAL) - 1, 0, -2)
    first, *rest = (gain * c * stretch**n for c, n in zip(_ERF_POLYNOMIAL, powers))
    square = write("Mul", _single(x), x)
    total = write("Add", write("Mul", square, first), rest[0])
    for coefficient in rest[1:]:
        total = write("Add", write("Mul", total, square), coefficient)
    return write("Mul", total, x)


@equivalent("Erf")
def _erf(write: Writer, x: Value) -> Value:
    return write("Tanh", _erf_argument(write, x, 1, 1))


@equivalent("Gelu")
def _gelu(write: Writer, x: Value, *, approximate: str) -> Value:
    only_if(approximate == "none")
    return write("Mul", x, write("Sigmoid", _erf_argument(write, x, math.sqrt(0.5), 2)))


# Arithmetic.


@equivalent("Neg")
def _negative(write: Writer, x: Value) -> Value:
    return write("Mul", _signed(x), -1)


@equivalent("Sub")
def _difference(write: Writer, a: Value, b: Value) -> Value:
    is_known = _signed(b).is_constant
    return write("Add", a, np.asarray(-numbers(b)) if is_known else write("Neg", b))


@equivalent("Div")
def _quotient(write: Writer, a: Value, b: Value) -> Value:
    if not _single(b).is_constant:
        return write("Mul", a, write("Reciprocal", b))
    with np.errstate(all="ignore"):
        inverse = np.asarray(1 / numbers(b))
    only_if(bool((np.isfinite(inverse) & (abs(inverse) >= np.finfo(FLOAT32).tiny)).all()))
    return write("Mul", a, inverse)


@equivalent("Reciprocal")
def _reciprocal_as_quotient(write: Writer, x: Value) -> Value:
    return write("Div", 1, x)


@equivalent("Reciprocal")
def _reciprocal_as_power(write: Writer, x: Value) -> Value:
    return write("Pow", x, -1)


@equivalent("Sqrt")
def _root_as_power(write: Writer, x: Value) -> Value:
    return write("Pow", x, 0.5)


@equivalent("Sqrt")
def _root_by_logarithm(write: Writer, x: Value) -> Value:
    return write("Exp", write("Mul", write("Log", _single(x)), 0.5))


@equivalent("Pow")
def _power(write: Writer, x: Value, exponent: Value) -> Value:
    if (count := _bound(write, real(x), exponent)) == 0.5:
        return write("Sqrt", x)
    only_if(count in (-2, -1, 2, 3, 4))
    power = reduce(lambda a, b: write("Mul", a, b), [x] * int(abs(count)))
    return power if count > 0 else write("Reciprocal", power)
