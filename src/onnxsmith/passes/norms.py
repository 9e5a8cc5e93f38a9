"""Instance and group normalisation, in steps that suit an image whichever axis is innermost."""

from __future__ import annotations

from onnxsmith.core import composites, ops
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.passes.driver import Uses, on
from onnxsmith.shapes import Dim


@on(composites.instance_norm, composites.group_norm)
def normalise(node: Node, uses: Uses) -> Tensor | None:
    x, scale, bias = map(Tensor, node.inputs)
    if x.rank < 3 or {x.dtype, scale.dtype, bias.dtype} != {FLOAT32}:
        return None
    groups, given = node.params.get("groups", x.shape[1]), x.shape[1]
    if node.kind is composites.instance_norm and _has_groups_as_rows(x.node):
        x = Tensor(x.node.inputs[0])
    if x.shape[1] != given:
        scale, bias = (_repeat(vector, x.shape[1] // given) for vector in (scale, bias))
    scale, bias = (vector.reshape([x.shape[1], *[1] * (x.rank - 2)]) for vector in (scale, bias))
    centre = _mean(x, groups)
    # The opposite difference is another node, so neither has two readers and needs storing.
    variance = _mean((centre - x) * (centre - x), groups)
    factor = scale / ops.sqrt(variance + node.params["epsilon"])
    return ((x - centre) * factor + bias).reshape(node.shape)


@on("reshape")
def undo_reshape(node: Node, uses: Uses) -> Tensor | None:
    """There and back, as after `normalise`. Either way alone might copy an image."""
    (source,) = node.inputs
    returns = source.op == "reshape" and source.inputs[0].shape == node.shape
    return Tensor(source.inputs[0]) if returns else None


def _has_groups_as_rows(rows: Node) -> bool:
    """PyTorch spells a group norm as an instance norm over an image reshaped so."""
    if rows.op != "reshape" or len(image := rows.inputs[0].shape) < 3:
        return False
    channels, groups = image[1], rows.shape[1]
    known = isinstance(channels, int) and isinstance(groups, int) and channels >= groups > 0
    return known and image[0] == rows.shape[0] and channels % groups == 0


def _repeat(values: Tensor, count: Dim) -> Tensor:
    """Each along the last axis."""
    *outer, size = values.shape
    return values[..., None].broadcast_to([*outer, size, count]).reshape([*outer, size * count])


def _mean(x: Tensor, groups: Dim) -> Tensor:
    """For each channel, over its group. Lines come first, since threads can share those."""
    batch, channels, *sizes = x.shape
    means = ops.mean(x, -1, keepdims=True)
    if len(sizes) > 1:
        means = ops.mean(means, range(2, x.rank), keepdims=True)
    if groups == channels:
        return means
    grouped = ops.mean(means.reshape([batch, groups, channels // groups]), -1)
    return _repeat(grouped, channels // groups).reshape(means.shape)
