"""What decoders of language models use: grouped heads over a cache, and rotary embeddings."""

from __future__ import annotations

from typing import Any

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites import rms_norm, softmax
from onnxsmith.core.composites.caches import write_cache
from onnxsmith.core.composites.geometry import Ints
from onnxsmith.core.dtypes import INT64
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.errors import ModelError, UnsupportedError
from onnxsmith.operators.arguments import choice, expect_count
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.registry import operator
from onnxsmith.operators.signatures import forward
from onnxsmith.operators.standard.heads import Attention, masked, merge_heads, split_heads
from onnxsmith.operators.standard.rotary import rotary_embedding, rotate
from onnxsmith.shapes import Dim


@operator("RotaryEmbedding", domain=DOMAIN)
def rotary(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """`scale` has no effect in onnxruntime either."""
    width = rotary_embedding_dim or 2 * cos.shape[cos.axis(1)]
    ops.require(shapes.ge(width, 1), "the caches of cosines and sines are empty")
    # A cache may be sized for a whole head of which only a part turns. onnxruntime then reads its
    # rows as if they were packed, with no gaps between them.
    rows, pairs = cos.shape[0], width // 2
    cos, sin = (t.reshape([t.size])[: rows * pairs].reshape([rows, pairs]) for t in (cos, sin))
    if positions.rank < 2:
        positions = positions.reshape([]) + ops.iota(x.shape[x.axis(-2)])
    heads = num_heads if rotary_embedding_dim else x.shape[-1] // width
    return rotary_embedding(
        x, cos, sin, positions, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=width
    )


@operator("MRotaryEmbedding", domain=DOMAIN)
def multimodal_rotary(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    mrope_layout: int = 0,
    mrope_section: Ints,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """A token has a position in time, height and width. Each angle goes by one of the three."""
    expect_count(mrope_section, 3, "mrope_section")
    width = rotary_embedding_dim or 2 * cos.shape[cos.axis(1)]
    pairs, (times, rows, columns) = ops.iota(width // 2), mrope_section
    ops.require(shapes.eq(2 * sum(mrope_section), width), "mrope_section must cover every angle")
    if choice("mrope_layout", mrope_layout, {0: "runs", 1: "in turn"}) == "runs":
        axes = (pairs >= times).cast(INT64) + (pairs >= times + rows).cast(INT64)
    else:
        turns = ops.gather(ops.constant([0, rows, columns], INT64), pairs % 3)
        axes = ops.where(pairs / 3 < turns, pairs % 3, 0)
    cos, sin = (ops.with_shape(t, [t.shape[0], pairs.size], "a cache") for t in (cos, sin))
    places = ops.gather(positions, axes).move_axis(0, -1)
    cos, sin = (ops.gather(table, places, pairs) * scale for table in (cos, sin))
    return rotary_embedding(
        x, cos, sin, interleaved=interleaved, num_heads=num_heads, rotary_embedding_dim=width
    )


@operator("GroupQueryAttention", domain=DOMAIN)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_places: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    score_bias: Tensor | None = None,
    sinks: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    query_gain: Tensor | None = None,
    key_gain: Tensor | None = None,
    query_lengths: Tensor | None = None,
    *,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Tensor]:
    """The cache may grow with each call, or be a buffer of full size that is partly filled."""
    if sliding_window_cache or (k_quant_type, v_quant_type) != ("NONE", "NONE"):
        raise UnsupportedError("windowed and quantised caches are not supported")
    if key is None or value is None:
        packed = split_heads(query, num_heads + 2 * kv_num_heads)
        query, key, value = ops.split(packed, [num_heads, kv_num_heads, kv_num_heads], 1)
    else:
        query = split_heads(query, num_heads)
        key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    if query_gain is not None and key_gain is not None:
        query = rms_norm(query, query_gain, axis=3, epsilon=q_norm_epsilon or qk_norm_epsilon)
        key = rms_norm(key, key_gain, axis=3, epsilon=k_norm_epsilon or qk_norm_epsilon)

    batch, _, length, _ = query.shape
    total = total_length.dim(0)
    ends = last_places.reshape([batch]).cast(INT64) + 1
    ops.require_all((ends >= 0) & (ends <= total), "seqlens_k exceeds total_sequence_length")
    fresh = length if query_lengths is None else query_lengths.reshape([batch]).cast(INT64)
    starts = ops.maximum(ends - fresh, 0)
    places = starts[:, None] + ops.iota(length)
    # A layer that shares another's cache brings no keys of its own.
    key_starts = starts if key.shape[2] == length else ops.maximum(ends - key.shape[2], 0)
    if do_rotary:
        if cos is None or sin is None:
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        if positions is not None and query_lengths is None:
            # In a first prompt, only the first position is read.
            first = positions[:1, :1] + ops.iota(length)
            positions = ops.where(as_tensor(total) == length, first, positions)
        angles = [ops.gather(t, places if positions is None else positions) for t in (cos, sin)]
        query = rotate(query, angles[0], angles[1], bool(rotary_interleaved))
        cos, sin = (table[:, : key.shape[2]] for table in angles)
        key = rotate(key, cos, sin, bool(rotary_interleaved))
    present = [_cached(*pair, key_starts, total) for pair in ((past_key, key), (past_value, value))]

    behind = places[:, None, :, None] - ops.iota(total)
    visible = ops.iota(total) < ends.unsqueeze(1, 2, 3)
    if causal:
        visible = visible & (behind >= 0)
    if local_window_size >= 0:
        visible = visible & (behind < local_window_size)
    bias = masked(None if score_bias is None else score_bias[..., :total], visible, query.dtype)
    # No query is later than this, which lets a kernel skip what the mask would hide.
    latest = shapes.maximum(total - length, 0) if causal and query_lengths is None else None
    key, value = (cache.narrow(2, 0, total) for cache in present)
    layer = Attention(query, key, value, bias, scale or None, softcap, latest)

    if sinks is None and smooth_softmax != 1 and not qk_output:
        return [merge_heads(layer.result()), *present]
    weights = layer.weights()
    if sinks is not None or smooth_softmax == 1:
        sink = as_tensor(0, query.dtype) if sinks is None else sinks.reshape([num_heads, 1, 1])
        scores = ops.concat([layer.scores(), sink.broadcast_to([*query.shape[:3], 1])], 3)
        weights = softmax(scores, axis=3).narrow(3, 0, total)
    read = weights if qk_output == 2 else ops.where(visible, layer.scores(), 0)
    return [merge_heads(layer.weigh(weights)), *present, read]


@operator("SparseAttention", domain=DOMAIN)
def sparse_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor,
    past_value: Tensor,
    row_starts: Tensor,
    columns: Tensor,
    total_length: Tensor,
    lengths: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    *,
    num_heads: int,
    sparse_block_size: int,
    **attributes: Any,
) -> list[Tensor]:
    """Grouped attention under masks of blocks in CSR form, which the heads take in turn."""
    if sparse_block_size < 1:
        raise ModelError(f"sparse_block_size must be positive, not {sparse_block_size}")
    layouts, blocks, length = columns.shape[0], row_starts.shape[1] - 1, query.shape[1]
    # Entries of padding fall in an extra row.
    entries = ops.iota(columns.shape[1])[:, None]
    rows = ops.sum((row_starts[:, None, 1:].cast(INT64) <= entries).cast(INT64), 2)
    mask = ops.full([layouts, blocks + 1, blocks], False)
    mask = ops.scatter(mask, as_tensor(True), ops.iota(layouts)[:, None], rows, columns)
    places = ops.maximum(lengths.cast(INT64) - length, 0).unsqueeze(1, 2) + ops.iota(length)
    seen = ops.gather(mask, ops.iota(num_heads)[:, None] % layouts, places / sparse_block_size)
    visible = ops.gather(seen, ops.iota(total_length.dim(0)) / sparse_block_size, axis=3)
    caches, bias = (past_key, past_value), masked(None, visible, query.dtype)
    inputs = query, key, value, *caches, lengths - 1, total_length, cos, sin, None, bias
    return forward(group_query_attention, *inputs, num_heads=num_heads, **attributes)


def _cached(past: Tensor | None, fresh: Tensor, starts: Tensor, total: Dim) -> Tensor:
    past = fresh.narrow(2, 0, 0) if past is None else past
    held = past.shape[past.axis(2)]
    ops.require_all(starts <= held, "seqlens_k counts more tokens than the cache holds")
    return write_cache(past, fresh, starts, capacity=shapes.maximum(total, held))
