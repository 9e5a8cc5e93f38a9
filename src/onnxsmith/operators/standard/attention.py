"""Scaled dot-product attention, with masks and caches or with subgraphs."""

from __future__ import annotations

import math

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.dtypes import wide_float
from onnxsmith.core.tensor import Operand, Tensor
from onnxsmith.errors import ModelError, ShapeError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.heads import (
    Attention,
    appended,
    as_bias,
    distances,
    masked,
    merge_heads,
    softmax_or_zero,
    split_heads,
)
from onnxsmith.operators.walk import Subgraph


@operator("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float,
    softmax_precision: int | None = None,
    outputs: int,
) -> list[Tensor]:
    if (past_key is None) != (past_value is None):
        raise ModelError("past_key and past_value must be given together")
    if qk_matmul_output_mode not in range(4):
        raise ModelError(f"{qk_matmul_output_mode} is not a value of qk_matmul_output_mode")
    if merged := query.rank != 4:
        query = split_heads(query, q_num_heads)
        key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    key, value = appended(past_key, key), appended(past_value, value)
    queries, keys, dtype = query.shape[2], key.shape[key.axis(2)], query.dtype

    bias = None if mask is None else as_bias(mask, dtype)
    if bias is not None and bias.rank:
        missing = keys - bias.shape[-1]
        ops.require(shapes.ge(missing, 0), "the mask is longer than the keys")
        bias = ops.pad(bias, [0] * bias.rank, [*[0] * (bias.rank - 1), missing], -math.inf)
    past = 0 if past_key is None else past_key.shape[2]
    offset: Operand = past
    if lengths is not None:
        lengths = ops.with_shape(lengths, query.shape[:1], "nonpad_kv_seqlen").unsqueeze(1, 2, 3)
        bias = masked(bias, ops.iota(keys) < lengths, dtype)
        offset = lengths - queries if past_key is None else past
    if is_causal and isinstance(offset, Tensor):
        is_causal, right_window_size = False, 0
    if left_window_size >= 0:
        bias = masked(bias, distances(queries, keys, offset) <= left_window_size, dtype)
    if right_window_size >= 0:
        bias = masked(bias, distances(queries, keys, offset) >= -right_window_size, dtype)

    layer = Attention(query, key, value, bias, scale, softcap, past if is_causal else None)
    y = layer.result(scores_are_read=outputs > 3)
    results = [merge_heads(y) if merged else y, key, value]
    stages = layer.products, layer.capped, layer.scores, layer.weights
    return [*results, stages[qk_matmul_output_mode]()] if outputs > 3 else results


@operator("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    prob_mod: Subgraph | None = None,
    scale: float | None = None,
    score_mod: Subgraph | None = None,
    softmax_precision: int | None = None,
) -> Tensor:
    layer = Attention(query, key, value, scale=scale)
    if score_mod is None and prob_mod is None:
        return layer.result()
    dtype = dtype_from_onnx(softmax_precision) if softmax_precision else wide_float(query.dtype)

    def modified(x: Tensor, change: Subgraph | None) -> Tensor:
        results = [x] if change is None else change(x)
        if len(results) != 1 or not isinstance(results[0], Tensor) or results[0].dtype != dtype:
            raise ShapeError(f"a modifier must give one tensor like its input, {x.node.type}")
        return ops.with_shape(results[0], x.shape, "the result of a modifier")

    weights = softmax_or_zero(modified(layer.products().cast(dtype), score_mod))
    return layer.weigh(modified(weights, prob_mod)).cast(query.dtype)
