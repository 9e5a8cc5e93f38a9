"""What all attention operators share: heads, caches, masks and the weighted sum."""

from __future__ import annotations

import math
from dataclasses import dataclass

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites import attention, repeat_heads, softmax
from onnxsmith.core.dtypes import BOOL, DType
from onnxsmith.core.tensor import Operand, Tensor, as_tensor
from onnxsmith.errors import ShapeError
from onnxsmith.shapes import Dim


def split_heads(x: Tensor, heads: Dim | None) -> Tensor:
    """[batch, length, heads*width] as [batch, heads, length, width]."""
    if x.rank != 3:
        raise ShapeError(f"expected [batch, length, hidden], not {x.node.type}")
    if heads is None or shapes.ge(heads, 1).holds is False:
        raise ShapeError(f"{x.node.type} needs a positive number of heads")
    batch, length, hidden = x.shape
    ops.require(shapes.eq(hidden % heads, 0), f"a size of {hidden} does not make {heads} heads")
    return x.reshape([batch, length, heads, hidden // heads]).transpose([0, 2, 1, 3])


def merge_heads(x: Tensor) -> Tensor:
    batch, heads, length, width = x.shape
    return x.transpose([0, 2, 1, 3]).reshape([batch, length, heads * width])


def appended(past: Tensor | None, fresh: Tensor) -> Tensor:
    return fresh if past is None else ops.concat([past, fresh], axis=2)


def masked(bias: Tensor | None, visible: Tensor, dtype: DType) -> Tensor:
    """An additive mask that also hides whatever is not visible."""
    return ops.where(visible, as_tensor(0, dtype) if bias is None else bias, -math.inf)


def as_bias(mask: Tensor, dtype: DType) -> Tensor:
    return masked(None, mask, dtype) if mask.dtype == BOOL else mask.cast(dtype)


def distances(queries: Dim, keys: Dim, offset: Operand) -> Tensor:
    """How far each key lies behind each query, the first of which is at `offset`."""
    return ops.iota(queries)[:, None] + offset - ops.iota(keys)


@dataclass(frozen=True)
class Attention:
    """Attention on [batch, heads, length, width], with its stages for those who read them."""

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None = None
    #: None stands for one over the root of the width.
    scale: float | None = None
    softcap: float = 0.0
    causal_offset: Dim | None = None

    def __post_init__(self) -> None:
        for x in self.query, self.key, self.value:
            if x.rank != 4:
                raise ShapeError(f"expected [batch, heads, length, width], not {x.node.type}")

    def products(self) -> Tensor:
        query, scale = self._scaled_query()
        batch, heads, _, width = query.shape
        key = ops.with_shape(self.key, [batch, *self.key.shape[1:3], width], "the key")
        return query @ repeat_heads(key, heads).mT * scale

    def capped(self) -> Tensor:
        products = self.products()
        return ops.tanh(products / self.softcap) * self.softcap if self.softcap > 0 else products

    def scores(self) -> Tensor:
        scores = self.capped()
        if self.bias is not None:
            scores = scores + self.bias.broadcast_to(scores.shape)
        if self.causal_offset is None:
            return scores
        behind = distances(scores.shape[2], scores.shape[3], self.causal_offset)
        return masked(scores, behind >= 0, scores.dtype)

    def weights(self) -> Tensor:
        return softmax_or_zero(self.scores())

    def weigh(self, weights: Tensor) -> Tensor:
        shape = [weights.shape[0], *self.key.shape[1:3], self.value.shape[3]]
        value = ops.with_shape(self.value, shape, "the value").cast(weights.dtype)
        return weights @ repeat_heads(value, weights.shape[1])

    def result(self, scores_are_read: bool = False) -> Tensor:
        if scores_are_read or self.softcap > 0:
            return self.weigh(self.weights())
        query, scale = self._scaled_query()
        return attention(
            query,
            self.key,
            self.value.cast(query.dtype),
            *([] if self.bias is None else [self.bias]),
            scale=scale,
            causal_offset=self.causal_offset,
            zero_masked_rows=self.bias is not None,
        )

    def _scaled_query(self) -> tuple[Tensor, float]:
        """A scale that is not known yet goes into the query."""
        if self.scale is not None:
            return self.query, self.scale
        if isinstance(width := self.query.shape[3], int):
            return self.query, 1 / math.sqrt(width or 1)
        return self.query / ops.sqrt(as_tensor(width, self.query.dtype)), 1.0


def softmax_or_zero(scores: Tensor) -> Tensor:
    """A row in which every key is hidden gets no weight at all."""
    hidden = ops.max(scores, 3, keepdims=True) == -math.inf
    return ops.where(hidden, 0, softmax(scores, axis=3))
