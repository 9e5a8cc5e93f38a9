"""Activations that an attribute names, as in recurrent layers and fused operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from onnxsmith.core import ops
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError
from onnxsmith.operators.standard import experimental, nonlinearities

Activation = Callable[[Tensor], Tensor]

#: Name -> the function, and its first and second parameter with their defaults.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "affine": (experimental.affine, {"alpha": 1.0, "beta": 0.0}),
    "clip": (ops.clamp, {"low": -float("inf"), "high": float("inf")}),
    "elu": (nonlinearities.elu, {"alpha": 1.0}),
    "hardsigmoid": (nonlinearities.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "hardswish": (nonlinearities.hard_swish, {}),
    "leakyrelu": (nonlinearities.leaky_relu, {"alpha": 0.01}),
    "parametricsoftplus": (experimental.parametric_softplus, {"alpha": 1.0, "beta": 1.0}),
    "relu": (nonlinearities.relu, {}),
    "scaledtanh": (experimental.scaled_tanh, {"alpha": 1.0, "beta": 1.0}),
    "selu": (nonlinearities.selu, {"alpha": 1.6732632, "gamma": 1.050701}),
    "sigmoid": (ops.sigmoid, {}),
    "softplus": (nonlinearities.softplus, {}),
    "softsign": (nonlinearities.softsign, {}),
    "tanh": (ops.tanh, {}),
    "thresholdedrelu": (nonlinearities.thresholded_relu, {"alpha": 1.0}),
}


def named_activation(name: str, firsts: Iterator[float], seconds: Iterator[float]) -> Activation:
    """The function uses up one of `firsts` and of `seconds` if it has such a parameter."""
    if name.lower() not in _ACTIVATIONS:
        raise ModelError(f"{name!r} is not a known activation")
    function, defaults = _ACTIVATIONS[name.lower()]
    values = map(next, (firsts, seconds), defaults.values())
    return partial(function, **dict(zip(defaults, values)))
