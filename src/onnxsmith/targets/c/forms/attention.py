"""Fused attention."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.composites import with_fills
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.shapes import ceil_div, le, minimum, product
from onnxsmith.targets.c.block import Block, kernel
from onnxsmith.targets.c.forms.products import is_single
from onnxsmith.targets.c.options import Options
from onnxsmith.targets.c.steps import Call
from onnxsmith.targets.c.terms import View

_QUERY_BLOCK, _KEY_BLOCK = 256, 96
#: Up to this many queries go along the keys by themselves, instead of across a vector.
_FEW = 4
#: As in `attention.h`.
_MOST_MASKS = 3


def attention(node: Node, options: Options) -> Tensor | None:
    if not is_single(node) or len(node.inputs) > 3 + _MOST_MASKS:
        return None
    query, key, value, *masks = map(Tensor, node.inputs)
    key = ops.with_shape(key, [query.shape[0], *key.shape[1:3], query.shape[3]])
    pairs = with_fills(masks, node.params["fills"])
    masks = [mask if fill is None else ops.where(mask, 0.0, fill) for mask, fill in pairs]
    params = {**node.params, "replaces": tuple(fill is not None for _, fill in pairs)}
    return emit(fused_attention, query, key, value, *masks, type=node.type, **params)


@kernel
def fused_attention(block: Block, node: Node) -> View:
    batch, heads, queries, value_width = node.shape
    _, key_heads, keys, width = node.inputs[1].shape
    fields: dict[str, object] = {}
    for name, source in zip(("query", "key", "value"), node.inputs):
        fields[name] = view = block.strided(source)
        fields[f"{name}_strides"] = view.layout.strides[:3]
    fields["mask_count"] = len(node.inputs) - 3
    for index, source in enumerate(node.inputs[3:]):
        mask, name = block.view(source), f"masks[{index}]"
        fields[f"{name}.values"] = mask = (
            mask if mask.buffer.dtype == FLOAT32 else block.dense(source)
        )
        fields[f"{name}.strides"] = mask.layout.broadcast((batch, heads, queries, keys)).strides
        fields[f"{name}.replaces"] = node.params["replaces"][index]

    panel = block.options.level.panel
    query_block = _QUERY_BLOCK if block.options.heap else panel
    each = (query_block + _KEY_BLOCK) * (width + value_width + 2 + panel)
    stride, offset = ceil_div(each, 16) * 16, node.params["causal_offset"]
    threads, few = block.options.threads, le(queries, _FEW).holds
    are_few, few_queries = few is True, 0 if few is False else minimum(queries, _FEW)
    # Heads lie side by side, as the projection that follows wants them.
    out = block.new(FLOAT32, node.shape, (0, 2, 1, 3))
    fields |= {
        "out": out,
        "batch": batch,
        "heads": heads,
        "key_heads": key_heads,
        "queries": queries,
        "keys": keys,
        "width": width,
        "value_width": value_width,
        "scale": float(node.params["scale"]),
        "causal": offset is not None,
        "causal_offset": offset,
        "zero_masked_rows": bool(node.params["zero_masked_rows"]),
        "zero_nan_rows": bool(node.params["zero_nan_rows"]),
        "scratch": block.new(FLOAT32, (threads * (1 - are_few), stride)),
        "scratch_stride": stride,
        "query_block": query_block,
        "key_block": _KEY_BLOCK,
        "partials": block.new(FLOAT32, (batch, threads, heads, few_queries, 2 + value_width)),
        "few": _FEW,
    }
    flops = 2 * product([batch, heads, queries, keys, width + value_width])
    block.add(Call("attention", "attention", "attention", fields, flops))
    return out
