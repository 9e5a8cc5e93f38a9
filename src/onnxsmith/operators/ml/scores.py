"""The last step of a model: from raw scores to probabilities."""

from __future__ import annotations

import math
from collections.abc import Callable

from onnxsmith.core import ops
from onnxsmith.core.composites import softmax
from onnxsmith.core.dtypes import FLOAT64
from onnxsmith.core.tensor import Tensor
from onnxsmith.operators.arguments import choice


def _softmax_zero(scores: Tensor) -> Tensor:
    """Softmax over the scores that are not zero. The others stay zero."""
    absent = abs(scores) <= 1e-7
    return ops.where(absent, 0, softmax(ops.where(absent, -math.inf, scores), axis=1))


def _probit(scores: Tensor) -> Tensor:
    """The quantile function of the standard normal distribution."""
    target = 2 * scores.cast(FLOAT64) - 1
    # Winitzki's closed form for the inverse of erf has three digits; Newton's method adds the rest.
    log = ops.log1p(-target * target)
    middle = 2 / (math.pi * 0.147) + log / 2
    root = ops.sign(target) * ops.sqrt(ops.sqrt(middle * middle - log / 0.147) - middle)
    for _ in range(3):
        root -= (ops.erf(root) - target) * ops.exp(root * root) * (math.sqrt(math.pi) / 2)
    root = ops.where(abs(target) == 1, target * math.inf, root)
    return (math.sqrt(2) * root).cast(scores.dtype)


#: In the order in which TreeEnsemble numbers them.
TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": lambda scores: softmax(scores, axis=1),
    "LOGISTIC": ops.sigmoid,
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": _probit,
}


def transform(scores: Tensor, post_transform: str) -> Tensor:
    return choice("post_transform", post_transform, TRANSFORMS)(scores)


def both_classes(score: Tensor, post_transform: str, *, probability: bool) -> Tensor:
    """Two columns from the second class's one, which is a probability or else a margin."""
    probability = post_transform == "PROBIT" or (probability and post_transform == "NONE")
    return ops.concat([1 - score if probability else -score, score], axis=1)
