"""Rotary position embeddings."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.tensor import Tensor
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.heads import merge_heads, split_heads


def rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Turn the leading pairs of [batch, heads, length, width] by angles [batch, length, pairs]."""
    batch, heads, length, width = x.shape
    pairs = cos.shape[-1]
    ops.require(shapes.le(2 * pairs, width), f"{pairs} angles are too many for a width of {width}")
    cos, sin = (table.broadcast_to([batch, length, pairs])[:, None] for table in (cos, sin))
    turned, rest = ops.split(x, [2 * pairs, width - 2 * pairs], 3)
    if interleaved:
        real, imaginary = (turned.narrow(3, start, pairs, 2) for start in (0, 1))
    else:
        real, imaginary = ops.split(turned, [pairs, pairs], 3)
    halves = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    if interleaved:
        halves = [ops.stack(halves, 4).reshape([batch, heads, length, 2 * pairs])]
    return ops.with_shape(ops.concat([*halves, rest], 3), x.shape)


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int,
    num_heads: shapes.Dim | None = None,
    rotary_embedding_dim: shapes.Dim,
) -> Tensor:
    heads = x if x.rank == 4 else split_heads(x, num_heads)
    pairs = (heads.shape[3] if rotary_embedding_dim == 0 else rotary_embedding_dim) // 2
    cos, sin = (ops.with_shape(t, [*t.shape[:-1], pairs], "a cache") for t in (cos, sin))
    if positions is not None:
        cos, sin = ops.gather(cos, positions), ops.gather(sin, positions)
    result = rotate(heads, cos, sin, bool(interleaved))
    return result if x.rank == 4 else merge_heads(result).reshape(x.shape)
