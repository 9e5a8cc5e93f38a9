"""Support vector machines, laid out as libsvm has them."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.control import Iteration, loop
from onnxsmith.core.dtypes import FLOAT32, INT64, Array
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError
from onnxsmith.operators.arguments import choice
from onnxsmith.operators.lookup import pick
from onnxsmith.operators.ml.attributes import (
    Floats,
    Ints,
    Strings,
    as_rows,
    matrix,
    one_of,
    operator,
    vector,
)
from onnxsmith.operators.ml.linear import affine
from onnxsmith.operators.ml.scores import both_classes, transform


@operator("SVMRegressor")
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Floats = (),
    rho: Floats = (0.0,),
    support_vectors: Floats = (),
    n_supports: int,
    kernel_type: str,
    kernel_params: Floats = (),
    one_class: int,
    post_transform: str,
) -> Tensor:
    if n_supports:
        x = _kernel(x, support_vectors, n_supports, kernel_type, kernel_params)
    score = affine(x, coefficients, rho[:1], 1)
    return transform(ops.where(score > 0, 1.0, -1.0) if one_class else score, post_transform)


@operator("SVMClassifier")
def svm_classifier(
    x: Tensor,
    *,
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    coefficients: Floats = (),
    rho: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Ints = (),
    kernel_type: str,
    kernel_params: Floats = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    post_transform: str,
) -> tuple[Tensor, Tensor]:
    labels = one_of("labels", ints=classlabels_ints, strings=classlabels_strings)
    classes, vectors = len(labels), sum(vectors_per_class)
    if not vectors:
        scores = affine(x, coefficients, [*rho[:1]] * classes, classes)
        return pick(labels, ops.argmax(scores, 1)), transform(scores, post_transform)
    if len(vectors_per_class) != classes or min(vectors_per_class) < 0:
        raise ModelError(f"vectors_per_class must give a count for each of {classes} classes")

    # There is one machine for each pair of classes, and a positive margin votes for the first.
    pairs = list(itertools.combinations(range(classes), 2))
    weights = _pair_weights(matrix("coefficients", coefficients, classes - 1), vectors_per_class)
    similarity = _kernel(x, support_vectors, vectors, kernel_type, kernel_params)
    margins = similarity @ ops.constant(weights) + vector("rho", rho, len(pairs))
    wins = _between_classes((margins > 0).cast(INT64), classes)
    winner = ops.argmax(ops.sum(wins, 2), 1)
    if prob_a or prob_b:
        odds = margins * vector("prob_a", prob_a, len(pairs)) + vector("prob_b", prob_b, len(pairs))
        scores = _couple(_between_classes(ops.clamp(ops.sigmoid(-odds), 1e-7, 1 - 1e-7), classes))
    else:
        scores = both_classes(margins, "NONE", probability=False) if classes == 2 else margins
    return pick(labels, winner), transform(scores, post_transform)


def _kernel(x: Tensor, support_vectors: Floats, count: int, kind: str, params: Floats) -> Tensor:
    """[rows, count]: the kernel function of each row and each support vector."""
    table = matrix("support_vectors", support_vectors, count)
    x, vectors = as_rows(x, table.shape[1]).cast(FLOAT32), ops.constant(table)
    if len(params) not in (0, 3):
        raise ModelError("kernel_params must hold gamma, coef0 and degree")
    gamma, coef0, degree = params or (0.0, 0.0, 0.0)

    def radial() -> Tensor:
        # Expanding the square into a matrix product would cancel most digits of unscaled data.
        difference = x[:, None] - vectors
        return ops.exp(-gamma * ops.sum(difference * difference, 2))

    kernels: dict[str, Callable[[], Tensor]] = {
        "LINEAR": lambda: x @ vectors.mT,
        "POLY": lambda: (gamma * (x @ vectors.mT) + coef0) ** degree,
        "RBF": radial,
        "SIGMOID": lambda: ops.tanh(gamma * (x @ vectors.mT) + coef0),
    }
    return choice("kernel_type", kind, kernels)()


def _pair_weights(coefficients: Array, vectors_per_class: Ints) -> Array:
    """[vectors, pairs], from each vector's coefficients against the classes other than its own."""
    owner = np.repeat(np.arange(len(vectors_per_class)), vectors_per_class)[:, None]
    if coefficients.shape[1] != len(owner):
        raise ModelError(f"coefficients must have a column for each of {len(owner)} vectors")
    first, second = np.triu_indices(len(vectors_per_class), 1)
    of_second = np.where(owner == second, coefficients[first].T, 0)
    return np.where(owner == first, coefficients[second - 1].T, of_second)


def _between_classes(chances: Tensor, classes: int) -> Tensor:
    """[rows, i, j]: the chance that i beats j, from one chance for each pair. 0 where i is j."""
    first, second = np.triu_indices(classes, 1)
    pair = np.zeros((classes, classes), INT64)
    pair[first, second] = pair[second, first] = np.arange(len(first))
    spread = ops.gather(chances, ops.constant(pair), axis=1)
    i, j = ops.iota(classes)[:, None], ops.iota(classes)
    return ops.where(i < j, spread, ops.where(j < i, 1 - spread, 0))


def _couple(beats: Tensor) -> Tensor:
    """Class probabilities from pairwise ones: the second method of Wu, Lin and Weng (2004).

    It minimises p'Qp one class at a time. Each row stops early just where libsvm does, since
    that shows in the third digit.
    """
    rows, classes, _ = beats.shape
    own = ops.iota(classes)[:, None] == ops.iota(classes)
    diagonal = ops.sum(beats * beats, 1)
    q = ops.where(own, diagonal[:, None], -beats * beats.mT)

    def improve(i: Tensor, state: list[Tensor]) -> Iteration:
        p, qp = state
        slope = ops.sum(p * qp, 1) - ops.gather(qp, i, axis=1)
        change = (slope / ops.gather(diagonal, i, axis=1))[:, None]
        p += ops.where(ops.gather(own, i), change, 0)
        qp += change * ops.gather(q, i, axis=1)
        return Iteration([p / (1 + change), qp / (1 + change)])

    def sweep(_: Tensor, state: list[Tensor]) -> Iteration:
        (p,) = state
        qp = ops.sum(q * p[:, None], 2)
        error = ops.max(abs(qp - ops.sum(p * qp, 1, keepdims=True)), 1, keepdims=True)
        unsettled = ~(error * classes < 0.005)
        (better, _), _stacked = loop(improve, [p, qp], trips=classes)
        return Iteration([ops.where(unsettled, better, p)], proceed=ops.max(unsettled))

    (p,), _stacked = loop(sweep, [ops.full([rows, classes], 1.0) / classes], trips=100)
    return p
