"""Writing to a KV cache."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.composites.definition import composite
from onnxsmith.core.tensor import Tensor
from onnxsmith.shapes import Dim


@composite
def write_cache(past: Tensor, fresh: Tensor, starts: Tensor, *, capacity: Dim) -> Tensor:
    """For each item of the batch: its first `starts` rows of `past`, then `fresh`, then zeros."""
    batch, heads, length, width = fresh.shape
    past = ops.with_shape(past, [batch, heads, *past.shape[2:3], width], "the cache")
    grown = ops.pad(past, [0] * 4, [0, 0, capacity - past.shape[2], 0])
    starts = starts[:, None, None]
    kept = ops.where((ops.iota(capacity) < starts)[..., None], grown, 0)
    places = [ops.positions(fresh.shape[:3], axis) for axis in (0, 1)]
    return ops.scatter(kept, fresh, *places, starts + ops.iota(length))
