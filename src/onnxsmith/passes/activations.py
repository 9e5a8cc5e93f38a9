"""Recognise softmax, normalisations and GELU where they are spelt out."""

from __future__ import annotations

import math

from onnxsmith.core import composites
from onnxsmith.core.dtypes import is_float
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.passes.driver import Replacement, Uses, on
from onnxsmith.passes.patterns import Bindings, Op, Pattern, number, operand_orders, unbroadcast
from onnxsmith.passes.views import reshaped
from onnxsmith.shapes import product

X, EPSILON, SCALE, BIAS = (Pattern() for _ in range(4))


def _square(x: Pattern) -> Pattern:
    return x * x | x**2


def _inverse_root(x: Pattern) -> Pattern:
    root = Op("sqrt", x) | x**0.5
    return 1.0 / root | root**-1 | x**-0.5


# Softmax.

_PEAK = Op("reduce", X, combine="max")
_SHIFTED = X - _PEAK
_EXP = Op("exp", _SHIFTED)
_TOTAL = Op("reduce", _EXP, combine="add")
_SOFTMAX = _EXP / _TOTAL | _EXP * (1.0 / _TOTAL)
_LOG_SOFTMAX = _SHIFTED - Op("log", _TOTAL)


@on("div", "mul", "sub")
def find_softmax(node: Node, uses: Uses) -> Replacement:
    logarithm = node.op == "sub"
    for found in (_LOG_SOFTMAX if logarithm else _SOFTMAX).match(node):
        axes = found[_PEAK].params["axes"]
        if len(axes) != 1 or found[_TOTAL].params["axes"] != axes:
            continue
        if found[_TOTAL].inputs[0].shape == node.shape and _is_whole(found, node):
            function = composites.log_softmax if logarithm else composites.softmax
            return function(Tensor(found[X]), axis=axes[0])
    return None


def _is_whole(found: Bindings, node: Node) -> bool:
    """Whether the broadcasts that the pattern looked through left `X` as it was."""
    return found[X].type == node.type and is_float(node.dtype)


# Normalisations.


class _Mean(Op):
    """A sum divided by a number, which `axis` checks."""

    def __init__(self, x: Pattern) -> None:
        self.total, self.count = Op("reduce", x, combine="add"), Pattern()
        super().__init__("div", self.total, self.count)

    def axis(self, found: Bindings) -> int | None:
        """The first axis, if this is the mean of `X` over that and all later ones."""
        total, shape = found[self.total], found[X].shape
        axes = total.params["axes"]
        if total.inputs[0].shape != shape or axes != tuple(range(axes[0], len(shape))):
            return None
        size, count = product(shape[axes[0] :]), number(found[self.count])
        is_mean = isinstance(size, int) and count is not None and count == size
        return axes[0] if is_mean else None


_MEAN, _POWER = _Mean(X), _Mean(_square(X))
_CENTRED = X - _MEAN
_VARIANCE = _Mean(_square(_CENTRED))


def _divided_by_root(x: Pattern, power: Pattern) -> Pattern:
    return x / (Op("sqrt", power) | power**0.5) | x * _inverse_root(power)


_RMS_NORM = _divided_by_root(X, _POWER + EPSILON)
_LAYER_NORM = _divided_by_root(_CENTRED, _VARIANCE + EPSILON)
_GAIN = _inverse_root(_VARIANCE + EPSILON) * SCALE
#: TensorFlow's spelling, with the scale and the bias inside.
_MULTIPLIED_OUT = X * _GAIN + (BIAS - _MEAN * _GAIN)


@on("div", "mul", "add")
def find_layer_norm(node: Node, uses: Uses) -> Replacement:
    for found in (_MULTIPLIED_OUT if node.op == "add" else _LAYER_NORM).match(node):
        axis, epsilon = _MEAN.axis(found), number(found[EPSILON])
        if axis is None or epsilon is None or axis != _VARIANCE.axis(found):
            continue
        affine = [_feature(found[part], node, axis) for part in (SCALE, BIAS) if part in found]
        if _is_whole(found, node) and all(part is not None for part in affine):
            return composites.layer_norm(Tensor(found[X]), *affine, axis=axis, epsilon=epsilon)
    return None


@on("div", "mul")
def find_rms_norm(node: Node, uses: Uses) -> Replacement:
    for found in _RMS_NORM.match(node):
        axis, epsilon = _POWER.axis(found), number(found[EPSILON])
        if axis is not None and epsilon is not None and _is_whole(found, node):
            return composites.rms_norm(Tensor(found[X]), axis=axis, epsilon=epsilon)
    return None


@on("mul", "add")
def absorb_affine(node: Node, uses: Uses) -> Replacement:
    """The scale after a bare normalisation, and the bias after that, become its operands."""
    layer, rms = composites.layer_norm, composites.rms_norm
    takers = [(layer, 2)] if node.op == "add" else [(layer, 1), (rms, 1)]
    for norm, other in operand_orders(node):
        if (norm.kind, len(norm.inputs)) not in takers or uses.count(norm) > 1:
            continue
        if (feature := _feature(unbroadcast(other), norm, norm.params["axis"])) is not None:
            function = layer if norm.kind is layer else rms
            return function(*[*map(Tensor, norm.inputs), feature], **norm.params)
    return None


def _feature(node: Node, norm: Node, axis: int) -> Tensor | None:
    """The node in the shape of the normalised axes, if it is a constant that spans just those."""
    shape = norm.shape[axis:]
    spans = node.shape == (1,) * (len(node.shape) - len(shape)) + shape
    return reshaped(node, shape) if node.static and spans else None


# GELU.

_ROOT, _CUBIC = math.sqrt(2 / math.pi), 0.044715
_CUBE = X**3 | X * _square(X)
_TANH = Op(
    "tanh",
    _ROOT * (X + (_CUBIC * _CUBE | _CUBIC * X * X * X | _CUBIC * X * _square(X)))
    | _ROOT * X * (1 + (_CUBIC * _square(X) | _CUBIC * X * X))
    | X * (_ROOT + _ROOT * _CUBIC * _square(X))
    | _ROOT * X + _ROOT * _CUBIC * _CUBE,
)
_CURVE = Op("erf", X * math.sqrt(0.5) | Op("div", X, math.sqrt(2))) | _TANH
_GELU = (
    0.5 * X * (1 + _CURVE) | X * (1 + _CURVE) * 0.5 | X * (0.5 * (1 + _CURVE) | 0.5 + 0.5 * _CURVE)
)


@on("mul", "div")
def find_gelu(node: Node, uses: Uses) -> Replacement:
    for found in _GELU.match(node):
        if _is_whole(found, node):
            return composites.gelu(Tensor(found[X]), approximate=_TANH in found)
    return None


RULES = [find_softmax, find_layer_norm, find_rms_norm, absorb_affine, find_gelu]
