"""Fused attention."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.composites import with_fills
from onnxsmith.core.dtypes import FLOAT32, FLOAT64
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, as_tensor, emit
from onnxsmith.runtime.gpu.tiles import WIDEST_HEAD
from onnxsmith.schedule.block import Block, kernel
from onnxsmith.schedule.steps import Call
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import le, product
from onnxsmith.targets.gpu.calls import Attention
from onnxsmith.targets.gpu.forms.operands import multiplied_type, strided
from onnxsmith.targets.gpu.target import Target


def attention(node: Node) -> Tensor | None:
    """Any number of masks come to two: which scores are kept, and what is then added."""
    query, key, value, *masks = map(Tensor, node.inputs)
    widths = query.shape[3], value.shape[3]
    if node.dtype == FLOAT64 or not all(le(width, WIDEST_HEAD).holds for width in widths):
        return None
    key = ops.with_shape(key, [query.shape[0], *key.shape[1:3], query.shape[3]])
    value = ops.with_shape(value, [*key.shape[:3], value.shape[3]])
    added = kept = None
    for mask, fill in with_fills(masks, node.params["fills"]):
        if fill is None:
            added = mask if added is None else added + mask
        else:
            added = ops.where(mask, as_tensor(0, node.dtype) if added is None else added, fill)
            kept = mask if kept is None else kept & mask
    joined = (mask for mask in (added, kept) if mask is not None)
    return emit(fused_attention, query, key, value, *joined, type=node.type, **node.params)


@kernel
def fused_attention(block: Block[Target], node: Node) -> View:
    query, key, value, *masks = (strided(block, source) for source in node.inputs)
    scores = *node.shape[:3], node.inputs[1].shape[2]
    spread = (View(mask.buffer, mask.layout.broadcast(scores)) for mask in masks)
    # Heads lie side by side, as the projection that follows wants them.
    out = block.new(FLOAT32, node.shape, (0, 2, 1, 3))
    arguments = Attention(
        dtype=multiplied_type(node.dtype),
        query=query,
        key=key,
        value=value,
        out=out,
        scale=float(node.params["scale"]),
        causal_offset=node.params["causal_offset"],
        zeroed=next((rows for rows in ("nan", "masked") if node.params[f"zero_{rows}_rows"]), None),
        **dict(zip(["added", "kept"], spread)),
    )
    flops = 2 * product(scores) * (node.inputs[0].shape[3] + node.shape[3])
    block.add(Call("attention", arguments, flops))
    return out
