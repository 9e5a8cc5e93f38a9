"""Layer normalisation, fused with the sums that come before it."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.composites import layer_norm, rms_norm
from onnxsmith.core.dtypes import FLOAT32, INT32
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError, ShapeError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.normalisation import moments, rms_normalization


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
    if words.rank != 2:
        raise ShapeError(f"expected input_ids as [batch, length], not {words.node.type}")
    if (segments is None) != (segment_table is None):
        raise ModelError("segment_ids and segment_embedding must be given together")
    batch, length = words.shape
    total = ops.gather(word_table, words)
    places = ops.iota(length) if positions is None else positions
    total = total + ops.gather(position_table, places).broadcast_to(total.shape)
    if segments is not None and segment_table is not None:
        segments = ops.with_shape(segments, words.shape, "segment_ids")
        total = total + ops.gather(segment_table, segments)
    lengths = ops.full([batch], 0, INT32)
    if mask is not None:
        lengths = ops.sum((ops.with_shape(mask, words.shape, "the mask") == 1).cast(INT32), 1)
    return [layer_norm(total, gamma, beta, axis=2, epsilon=epsilon), lengths, total]


def _residual(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    # The bias comes first, where it can join the matrix product that it was taken from.
    x = x if bias is None else x + bias.broadcast_to(x.shape)
    return x + skip.broadcast_to(x.shape)


def _inverse_rms(x: Tensor, axis: int, epsilon: float) -> Tensor:
    return 1 / ops.sqrt(ops.mean(x * x, range(x.axis(axis), x.rank), keepdims=True) + epsilon)
