"""The activations that work element by element."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT64, is_float
from onnxsmith.core.tensor import Tensor
from onnxsmith.operators.registry import operator


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return ops.maximum(x, 0)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return ops.where(x < 0, alpha * x, x)


@operator("PRelu")
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return ops.where(x < 0, slope.broadcast_to(x.shape) * x, x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return ops.where(x > alpha, x, 0)


@operator("Elu")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return ops.where(x < 0, alpha * ops.expm1(x), x)


@operator("Selu")
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@operator("Celu")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return ops.where(x < 0, alpha * ops.expm1(x / alpha), x)


@operator("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return ops.sigmoid(x)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return ops.clamp(alpha * x + beta, 0, 1)


@operator("Swish")
def swish(x: Tensor, *, alpha: float) -> Tensor:
    return x * ops.sigmoid(x if alpha == 1 else alpha * x)


@operator("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@operator("Softplus")
def softplus(x: Tensor) -> Tensor:
    return relu(x) + ops.log1p(ops.exp(-abs(x)))


@operator("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


@operator("Mish")
def mish(x: Tensor) -> Tensor:
    return x * ops.tanh(softplus(x))


@operator("Shrink")
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    real = x if is_float(x.dtype) else x.cast(FLOAT64)
    above = ops.where(real > lambd, real - bias, 0)
    return ops.where(real < -lambd, real + bias, above).cast(x.dtype)
