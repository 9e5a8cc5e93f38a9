"""Layer normalisation, fused with the sums that come before it."""

from __future__ import annotations

from typing import Any

from onnxsmith.core import ops
from onnxsmith.core.composites import layer_norm, rms_norm
from onnxsmith.core.composites.channel_norms import moments
from onnxsmith.core.dtypes import FLOAT32, INT32
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators.arguments import expect_rank
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.microsoft.fused import biased
from onnxsmith.operators.microsoft.quantised import real
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.normalisation import rms_normalization


@operator("SimplifiedLayerNormalization")
@operator("SimplifiedLayerNormalization", domain=DOMAIN)
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    y = rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return [y, _inverse_rms(x.cast(dtype_from_onnx(stash_type)), axis, epsilon)]


@operator("SkipLayerNormalization", domain=DOMAIN)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = _residual(x, skip, bias)
    mean, variance = moments(total.cast(FLOAT32), -1)
    y = layer_norm(total, gamma, beta, axis=total.axis(-1), epsilon=epsilon)
    return [y, mean, 1 / ops.sqrt(variance + epsilon), total]


@operator("SkipSimplifiedLayerNormalization", domain=DOMAIN)
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    total = _residual(x, skip, bias)
    inverse = _inverse_rms(total.cast(FLOAT32), -1, epsilon)
    y = rms_norm(total, gamma, axis=total.axis(-1), epsilon=epsilon)
    return [y, ops.full(inverse.shape, 0.0), inverse, total]


@operator("EmbedLayerNormalization", domain=DOMAIN)
def embed_layer_normalization(
    words: Tensor,
    segments: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    if (segments is None) != (segment_table is None):
        raise ModelError("segment_ids and segment_embedding must be given together")
    expect_rank(words, 2, "input_ids")
    places = ops.iota(words.shape[1]) if positions is None else positions
    rows = [ops.gather(word_table, words), ops.gather(position_table, places)]
    if segments is not None and segment_table is not None:
        rows.append(ops.gather(segment_table, segments))
    return _embedded(rows, gamma, beta, mask, epsilon)


@operator("QEmbedLayerNormalization", domain=DOMAIN)
def quantised_embed_layer_normalization(
    words: Tensor, segments: Tensor | None, *inputs: Any, epsilon: float = 1e-12
) -> list[Tensor]:
    """The inputs are five quantised tensors, the mask, their five scales and their zero points."""
    if len(inputs) != 16:
        raise ModelError(f"it has {len(inputs) + 2} inputs, not 18")
    expect_rank(words, 2, "input_ids")
    *tables, gamma, beta = zip(inputs[:5], inputs[6:11], inputs[11:])
    rows = [
        real(ops.gather(codes, indices), scale, zero)
        for indices, (codes, scale, zero) in zip(
            [words, ops.iota(words.shape[1]), segments], tables
        )
        if indices is not None
    ]
    return _embedded(rows, real(*gamma), real(*beta), inputs[5], epsilon)[:2]


def _embedded(
    rows: list[Tensor], gamma: Tensor, beta: Tensor, mask: Tensor | None, epsilon: float
) -> list[Tensor]:
    """The normalised sum, the length of each sequence, and the sum itself."""
    total = sum((row.broadcast_to(rows[0].shape) for row in rows[1:]), rows[0])
    lengths = ops.full(total.shape[:1], 0, INT32)
    if mask is not None:
        lengths = ops.sum((ops.with_shape(mask, total.shape[:2], "the mask") == 1).cast(INT32), 1)
    return [layer_norm(total, gamma, beta, axis=2, epsilon=epsilon), lengths, total]


def _residual(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    # The bias comes first, where it can join the matrix product that it was taken from.
    return biased(x, bias) + skip.broadcast_to(x.shape)


def _inverse_rms(x: Tensor, axis: int, epsilon: float) -> Tensor:
    return 1 / ops.sqrt(ops.mean(x * x, range(x.axis(axis), x.rank), keepdims=True) + epsilon)
