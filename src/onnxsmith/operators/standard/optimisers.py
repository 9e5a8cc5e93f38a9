"""One step of each optimiser of the training domain."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT64
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError
from onnxsmith.operators.arguments import expect_word
from onnxsmith.operators.registry import operator

DOMAIN = "ai.onnx.preview.training"


def _each(
    update: Callable[..., Sequence[Tensor]], tensors: Sequence[Tensor], roles: int
) -> list[Tensor]:
    """Inputs and outputs are listed by role: all the parameters, all their gradients, and so on."""
    count, rest = divmod(len(tensors), roles)
    if rest or not count:
        raise ModelError(f"expected {roles} tensors for each parameter, not {len(tensors)} in all")
    updated = [update(*tensors[index::count]) for index in range(count)]
    return [tensor for role in zip(*updated) for tensor in role]


def _scalar(x: Tensor) -> Tensor:
    return x.reshape([]).cast(FLOAT64)


@operator("Adagrad", domain=DOMAIN)
def adagrad(
    rate: Tensor,
    time: Tensor,
    *tensors: Tensor,
    decay_factor: float,
    epsilon: float,
    norm_coefficient: float,
) -> list[Tensor]:
    rate = _scalar(rate) / (1 + _scalar(time) * decay_factor)

    def update(x: Tensor, gradient: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = norm_coefficient * x + gradient
        squares = squares + gradient * gradient
        return [x - rate.cast(x.dtype) * gradient / (ops.sqrt(squares) + epsilon), squares]

    return _each(update, tensors, 3)


@operator("Adam", domain=DOMAIN)
def adam(
    rate: Tensor,
    time: Tensor,
    *tensors: Tensor,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> list[Tensor]:
    time = _scalar(time)
    rate = _scalar(rate) * ops.where(time > 0, ops.sqrt(1 - beta**time) / (1 - alpha**time), 1)

    def update(x: Tensor, gradient: Tensor, velocity: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = norm_coefficient * x + gradient
        velocity = alpha * velocity + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        x = x - rate.cast(x.dtype) * velocity / (ops.sqrt(squares) + epsilon)
        return [(1 - norm_coefficient_post) * x, velocity, squares]

    return _each(update, tensors, 4)


@operator("Momentum", domain=DOMAIN)
def momentum(
    rate: Tensor,
    time: Tensor,
    *tensors: Tensor,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> list[Tensor]:
    expect_word("mode", mode, "standard", "nesterov")

    def update(x: Tensor, gradient: Tensor, velocity: Tensor) -> list[Tensor]:
        gradient = norm_coefficient * x + gradient
        velocity = alpha * velocity + ops.where(_scalar(time) > 0, beta * gradient, gradient)
        step = gradient + alpha * velocity if mode == "nesterov" else velocity
        return [x - _scalar(rate).cast(x.dtype) * step, velocity]

    return _each(update, tensors, 3)
