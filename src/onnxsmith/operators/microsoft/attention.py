"""Attention as in BERT and GPT-2, with or without its projections."""

from __future__ import annotations

import math
from typing import Any

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.dtypes import INT64, limits
from onnxsmith.core.tensor import Tensor, as_tensor, fixed
from onnxsmith.errors import ModelError, ShapeError, UnsupportedError
from onnxsmith.operators.arguments import expect_rank
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.microsoft.fused import biased
from onnxsmith.operators.microsoft.quantised import scaled_product
from onnxsmith.operators.registry import operator
from onnxsmith.operators.signatures import forward
from onnxsmith.operators.standard.heads import Attention, appended, merge_heads, split_heads
from onnxsmith.shapes import Dim

#: What is added to the score of a masked key, unless the node says otherwise.
_FILTER = -10000.0


@operator("Attention", domain=DOMAIN)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_length: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    return forward(_self_attention, biased(x @ weights, bias), mask, past, score_bias, **attributes)


@operator("QAttention", domain=DOMAIN)
def quantised_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weights_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weights_zero: Tensor | None = None,
    past: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    projected = scaled_product(x, weights, x_scale, weights_scale, x_zero, weights_zero, bias)
    return forward(_self_attention, projected, mask, past, None, **attributes)


def _self_attention(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    score_bias: Tensor | None,
    *,
    do_rotary: int = 0,
    mask_filter_value: float = _FILTER,
    num_heads: int,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: tuple[int, ...] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    if do_rotary or past_present_share_buffer:
        raise UnsupportedError("do_rotary and past_present_share_buffer are not supported")
    sizes = qkv_hidden_sizes or [projected.shape[projected.axis(2)] // 3] * 3
    if len(sizes) != 3:
        raise ModelError(f"qkv_hidden_sizes needs 3 values, not {list(sizes)}")
    query, key, value = (split_heads(part, num_heads) for part in ops.split(projected, sizes, 2))
    if past is not None:
        key, value = appended(past[0], key), appended(past[1], value)
    bias = _bias(mask, score_bias, query, key, mask_filter_value)
    offset = key.shape[2] - query.shape[2] if unidirectional else None
    y = Attention(query, key, value, bias, float(scale) or None, causal_offset=offset).result()
    fits = shapes.eq(key.shape[3], value.shape[3]).holds
    return [merge_heads(y), ops.stack([key, value])] if fits else [merge_heads(y)]


@operator("MultiHeadAttention", domain=DOMAIN)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    projection_bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    mask_filter_value: float = _FILTER,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> list[Tensor]:
    """With `past_length`, the caches are buffers of full size that hold so many tokens."""
    query, key, value = _heads(query, key, value, projection_bias, num_heads)
    buffers = []
    if past_length is not None and past_key is not None and past_value is not None:
        held = past_length.dim(low=0)
        buffers = [_written(past_key, key, held), _written(past_value, value, held)]
        past_key, past_value = (
            _of_beams(x, held, cache_indirection) for x in (past_key, past_value)
        )
        mask = mask[:, : held + key.shape[2]] if mask is not None and mask.rank == 2 else mask
    offset: Dim | None = None
    if unidirectional:
        offset = 0 if past_key is None else past_key.shape[past_key.axis(2)]
        if key.shape[2] != query.shape[2]:
            # A single query sees every key.
            offset += shapes.choose(shapes.eq(query.shape[2], 1), key.shape[2], 0)
    key, value = appended(past_key, key), appended(past_value, value)
    bias = _bias(mask, score_bias, query, key, mask_filter_value)
    layer = Attention(query, key, value, bias, scale or None, causal_offset=offset)
    results = [merge_heads(layer.result(scores_are_read=outputs > 3)), *(buffers or (key, value))]
    # onnxruntime hides a later key with the least finite score.
    least = limits(query.dtype)[0]
    return [*results, ops.maximum(layer.scores(), least)] if outputs > 3 else results


@operator("DecoderMaskedMultiHeadAttention", domain=DOMAIN)
def decoder_masked_multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    beam_width: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    projection_bias: Tensor | None = None,
    *,
    output_qk: int = 0,
    past_present_share_buffer: int = 0,
    outputs: int,
    **attributes: Any,
) -> list[Tensor]:
    """One step of MultiHeadAttention. Its inputs and outputs say what its flags do."""
    if key is None:
        query, key, value = ops.split(query, [query.shape[query.axis(2)] // 3] * 3, 2)
    caches = past_key, past_value, past_length, cache_indirection
    inputs = query, key, value, projection_bias, mask, score_bias, *caches
    return forward(multi_head_attention, *inputs, outputs=outputs, **attributes)


def _written(buffer: Tensor, fresh: Tensor, start: Dim) -> Tensor:
    end = start + fresh.shape[2]
    ops.require(shapes.le(end, buffer.shape[buffer.axis(2)]), "the cache is full")
    rest = buffer.narrow(2, end, buffer.shape[2] - end)
    return ops.concat([buffer.narrow(2, 0, start), fresh, rest], 2)


def _of_beams(buffer: Tensor, held: Dim, origins: Tensor | None) -> Tensor:
    """The tokens so far. `origins` is [batch, beams, length]: the beam that stored each token."""
    if origins is None:
        return buffer.narrow(2, 0, held)
    expect_rank(origins, 3, "cache_indirection")
    firsts = ops.positions(origins.shape, 0) * origins.shape[1]
    rows = (origins[..., :held].cast(INT64) + firsts).reshape([buffer.shape[0], 1, held])
    return ops.gather(buffer, rows, ops.iota(buffer.shape[1])[:, None], ops.iota(held))


def _heads(
    query: Tensor, key: Tensor | None, value: Tensor | None, bias: Tensor | None, heads: int
) -> list[Tensor]:
    """Query, key and value in heads, from any of the ways in which they may be packed."""

    def unpacked(x: Tensor, count: int) -> list[Tensor]:
        x = ops.with_shape(x, [*x.shape[:2], heads, count, *x.shape[-1:]], "a packed input")
        return [merge_heads(part) for part in x.transpose([3, 0, 2, 1, 4])]

    if key is None:
        parts = unpacked(query, 3)
    else:
        parts = [query, *unpacked(key, 2)] if value is None else [query, key, value]
    biases: list[Tensor | None] = [None] * 3
    if bias is not None:
        hidden = parts[0].shape[parts[0].axis(2)]
        biases = [*ops.split(bias, [hidden, hidden, bias.size - 2 * hidden], 0)]
    # Keys and values that come in heads are from a cache, and have had their bias.
    return [x if x.rank == 4 else split_heads(biased(x, b), heads) for x, b in zip(parts, biases)]


@operator("RelativePositionBias", domain=DOMAIN)
def relative_position_bias(
    table: Tensor, queries: Tensor, keys: Tensor, *, is_bidirectional: int = 0, max_distance: int
) -> Tensor:
    """T5's: near distances have a bucket each, and far ones share buckets that grow.

    The table's shape says [buckets, heads], but its bytes are in the other order.
    """
    expect_rank(table, 2, "bias_table")
    buckets, heads = fixed(table.shape[0]), table.shape[1]
    each_way = buckets // 2 if is_bidirectional else buckets
    near = each_way // 2
    if not 0 < near < max_distance:
        raise ModelError(f"{buckets} buckets do not suit a max_distance of {max_distance}")
    ahead = ops.iota(keys.dim(low=0)) - ops.iota(queries.dim(low=0))[:, None]
    distance = abs(ahead) if is_bidirectional else ops.maximum(-ahead, 0)
    # The least distance in each bucket but the first.
    ratio, far = max_distance / near, each_way - near
    bounds = [*range(1, near), *(math.ceil(near * ratio ** (i / far) - 1e-9) for i in range(far))]
    bucket = ops.sum((distance[..., None] >= ops.constant(bounds, INT64)).cast(INT64), 2)
    if is_bidirectional:
        bucket = ops.where(ahead > 0, bucket + each_way, bucket)
    return ops.gather(table.reshape([heads, buckets]), bucket, axis=1)[None]


def _bias(
    mask: Tensor | None, score_bias: Tensor | None, query: Tensor, key: Tensor, penalty: float
) -> Tensor | None:
    if mask is None:
        return score_bias
    visible = _visible(mask.cast(INT64), query.shape[0], query.shape[2], key.shape[2])
    bias = ops.where(visible, as_tensor(0, query.dtype), penalty)
    return bias if score_bias is None else bias + score_bias


def _visible(mask: Tensor, batch: Dim, queries: Dim, keys: Dim) -> Tensor:
    """Which keys count, shaped to broadcast to the scores."""
    if mask.rank == 2:
        return mask.broadcast_to([batch, keys])[:, None, None] > 0
    if mask.rank == 3:
        return mask.broadcast_to([batch, queries, keys])[:, None] > 0
    if mask.rank == 4:
        ops.require(shapes.le(keys, shapes.minimum(*mask.shape[2:])), "the mask is too small")
        return mask.narrow(2, keys - queries, queries).narrow(3, 0, keys) > 0
    if mask.rank != 1:
        raise ShapeError(f"{mask.node.type} is no form of attention mask")
    # Where each sequence ends, and then perhaps where each starts.
    count, has_starts = mask.size, shapes.eq(mask.size, 2 * batch)
    known = shapes.eq(count, batch) | has_starts | shapes.eq(count, 3 * batch + 2)
    ops.require(known, f"a mask of {count} positions does not suit a batch of {batch}")
    visible = ops.iota(keys) < mask.narrow(0, 0, batch)[:, None]
    if count != batch:
        starts = mask.narrow(0, count - batch, batch) * shapes.indicator(has_starts)
        visible = visible & (ops.iota(keys) >= starts[:, None])
    return visible[:, None, None]
