"""Classification losses."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.composites import log_softmax
from onnxsmith.core.dtypes import BOOL, INT64
from onnxsmith.core.tensor import Tensor
from onnxsmith.operators.arguments import expect_rank, expect_word
from onnxsmith.operators.registry import operator


@operator("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str,
) -> Tensor:
    expect_word("reduction", reduction, "none", "sum", "mean")
    target = ops.with_shape(target, [*x.shape[:1], *x.shape[2:]], "the target").cast(INT64)
    counts = ops.full(target.shape, True, BOOL)
    if ignore_index is not None:
        counts = target != ignore_index
        target = ops.where(counts, target, 0)
    loss, share = -ops.take_along_axis(x, target[:, None], 1).squeeze(1), counts.cast(x.dtype)
    if weight is not None:
        expect_rank(weight, 1, "the weight")
        chosen = ops.gather(weight, target)
        loss, share = loss * chosen, share * chosen
    if ignore_index is not None:
        loss = ops.where(counts, loss, 0)
    if reduction == "none":
        return loss
    return ops.sum(loss) if reduction == "sum" else ops.sum(loss) / ops.sum(share)


@operator("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str,
) -> tuple[Tensor, Tensor]:
    logs = log_softmax(scores, axis=scores.axis(1))
    loss = negative_log_likelihood(
        logs, labels, weight, ignore_index=ignore_index, reduction=reduction
    )
    return loss, logs
