"""The greedy step of non-maximum suppression."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.composites.definition import composite
from onnxsmith.core.control import Iteration, loop
from onnxsmith.core.dtypes import BOOL
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.shapes import Dim


@composite
def suppress(boxes: Tensor, order: Tensor, overlap: Tensor, *, most: Dim) -> Tensor:
    """Which candidates survive. `order` lists them best first, as rows of `boxes`.

    A row is two lows and two highs. Up to `most` are kept, each unless its intersection over
    union with one that was kept before exceeds `overlap`.
    """
    edges, (count,) = ops.gather(boxes.mT, order, axis=1), order.shape
    places, area = ops.iota(count), (edges[2] - edges[0]) * (edges[3] - edges[1])

    def keep_best(_: Tensor, carried: list[Tensor]) -> Iteration:
        alive, kept, best = carried
        box = ops.gather(edges, best, axis=1)
        height, width = (
            ops.maximum(ops.minimum(edges[i + 2], box[i + 2]) - ops.maximum(edges[i], box[i]), 0)
            for i in (0, 1)
        )
        shared = height * width
        too_close = shared / (area + ops.gather(area, best) - shared) > overlap
        alive = alive & (places > best) & ~too_close
        following = ops.min(ops.where(alive, places, count))
        return Iteration([alive, kept | (places == best), following], proceed=following < count)

    start = [ops.full([count], True, BOOL), ops.full([count], False, BOOL), as_tensor(0)]
    (_, kept, _), _ = loop(keep_best, start, trips=most, proceed=as_tensor(count) > 0)
    return kept
