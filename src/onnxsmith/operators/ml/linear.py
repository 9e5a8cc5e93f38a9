"""Linear models."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, INT64
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError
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
from onnxsmith.operators.ml.scores import both_classes, transform


def affine(x: Tensor, coefficients: Floats, intercepts: Floats, targets: int) -> Tensor:
    weights = matrix("coefficients", coefficients, targets)
    scores = as_rows(x, weights.shape[1]).cast(FLOAT32) @ ops.constant(weights.T)
    return scores + vector("intercepts", intercepts, targets) if intercepts else scores


@operator("LinearRegressor")
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Floats = (),
    intercepts: Floats = (),
    targets: int,
    post_transform: str,
) -> Tensor:
    return transform(affine(x, coefficients, intercepts, targets), post_transform)


@operator("LinearClassifier")
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    multi_class: int,  # Says how the model was trained; the weights say the rest.
    post_transform: str,
) -> tuple[Tensor, Tensor]:
    labels = one_of("labels", ints=classlabels_ints, strings=classlabels_strings)
    columns = len(intercepts) or (1 if len(coefficients) == x.shape[-1] else len(labels))
    scores = affine(x, coefficients, intercepts, columns)
    if columns == 1 and len(labels) == 2:
        winner = (scores[:, 0] > 0).cast(INT64)
        scores = both_classes(scores, post_transform, probability=True)
    elif columns == len(labels):
        winner = ops.argmax(scores, 1)
    else:
        raise ModelError(f"there are {len(labels)} labels for {columns} scores")
    return pick(labels, winner), transform(scores, post_transform)
