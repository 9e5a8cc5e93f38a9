"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Iterable

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites.activations import softmax
from onnxsmith.core.composites.definition import composite
from onnxsmith.core.dtypes import BOOL
from onnxsmith.core.tensor import Tensor
from onnxsmith.shapes import Dim


@composite
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *masks: Tensor,
    scale: float,
    fills: tuple[float, ...] = (),
    causal_offset: Dim | None = None,
    zero_masked_rows: bool = False,
    zero_nan_rows: bool = False,
) -> Tensor:
    """`softmax(scale * query @ key.mT + mask) @ value`, on [batch, heads, length, width].

    Key and value may have fewer heads, each serving a run of consecutive query heads. The masks
    broadcast to the scores and apply in turn. One of floats is added. A boolean one replaces the
    scores where it is false by the next of `fills`, so nothing in those keys shows.

    With `causal_offset`, query i sees the keys up to `i + causal_offset`. A row whose scores are
    all -inf gives NaN, or with `zero_masked_rows` 0. With `zero_nan_rows`, so does any row whose
    softmax is NaN.
    """
    batch, heads, queries, width = query.shape
    _, shared, keys, _ = key.shape
    key = ops.with_shape(key, [batch, shared, keys, width], "the key")
    value = ops.with_shape(value, [batch, shared, keys, value.shape[3]], "the value")
    scores = query @ repeat_heads(key, heads).mT * scale
    for mask, fill in with_fills(masks, fills):
        spread = mask.broadcast_to(scores.shape)
        scores = scores + spread if fill is None else ops.where(spread, scores, fill)
    if causal_offset is not None:
        visible = ops.iota(keys) <= ops.iota(queries)[:, None] + causal_offset
        scores = ops.where(visible, scores, -math.inf)
    weights = softmax(scores, axis=3)
    if zero_nan_rows:
        weights = ops.where(ops.isnan(weights), 0, weights)
    elif zero_masked_rows:
        weights = ops.where(ops.max(scores, 3, keepdims=True) == -math.inf, 0, weights)
    return weights @ repeat_heads(value, heads)


def with_fills(
    masks: Iterable[Tensor], fills: Iterable[float]
) -> list[tuple[Tensor, float | None]]:
    """Each of an attention's masks with its fill, which is None for one that is added."""
    remaining = iter(fills)
    return [(mask, next(remaining) if mask.dtype == BOOL else None) for mask in masks]


def repeat_heads(x: Tensor, heads: Dim) -> Tensor:
    """Let each head serve a run of consecutive ones."""
    batch, shared, *rest = x.shape
    if shared == heads:
        return x
    ops.require(shapes.eq(heads % shared, 0), f"{shared} key heads cannot serve {heads} heads")
    grouped = x[:, :, None].broadcast_to([batch, shared, heads // shared, *rest])
    return grouped.reshape([batch, heads, *rest])
