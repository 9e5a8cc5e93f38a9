"""Fused attention."""

from __future__ import annotations

from dataclasses import dataclass

from onnxsmith.core import ops
from onnxsmith.core.composites import with_fills
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.schedule.block import Block, kernel
from onnxsmith.schedule.steps import Arguments, Call
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim, Shape, ceil_div, le, minimum, product
from onnxsmith.targets.c.forms.products import is_single
from onnxsmith.targets.c.target import Target

_QUERY_BLOCK, _KEY_BLOCK = 256, 96
#: Up to this many queries go along the keys by themselves, instead of across a vector.
_FEW = 4
#: As in `attention.h`.
_MOST_MASKS = 3


def attention(node: Node, target: Target) -> Tensor | None:
    if not is_single(node) or len(node.inputs) > 3 + _MOST_MASKS:
        return None
    query, key, value, *masks = map(Tensor, node.inputs)
    key = ops.with_shape(key, [query.shape[0], *key.shape[1:3], query.shape[3]])
    pairs = with_fills(masks, node.params["fills"])
    masks = [mask if fill is None else ops.where(mask, 0.0, fill) for mask, fill in pairs]
    params = {**node.params, "replaces": tuple(fill is not None for _, fill in pairs)}
    return emit(fused_attention, query, key, value, *masks, type=node.type, **params)


@dataclass(frozen=True)
class Mask:
    values: View
    strides: Shape
    replaces: bool


@dataclass(frozen=True, kw_only=True)
class Attention(Arguments):
    scratch_fields = "scratch", "partials"

    query: View
    key: View
    value: View
    masks: tuple[Mask, ...]
    mask_count: int
    out: View
    query_strides: Shape
    key_strides: Shape
    value_strides: Shape
    batch: Dim
    heads: Dim
    key_heads: Dim
    queries: Dim
    keys: Dim
    width: Dim
    value_width: Dim
    scale: float
    causal: bool
    causal_offset: Dim | None
    zero_masked_rows: bool
    zero_nan_rows: bool
    scratch: View
    scratch_stride: Dim
    query_block: int
    key_block: int
    partials: View
    few: int


def _suits_int16(target: Target, *widths: Dim) -> bool:
    are_whole = all(width != 0 and width % (2 * target.level.lanes) == 0 for width in widths)
    return target.fast and target.heap and "int16 pairs" in target.instructions and are_whole


@kernel
def fused_attention(block: Block[Target], node: Node) -> View:
    batch, heads, queries, value_width = node.shape
    _, key_heads, keys, width = node.inputs[1].shape
    query, key, value = map(block.strided, node.inputs[:3])
    masks = []
    for source, replaces in zip(node.inputs[3:], node.params["replaces"]):
        view = block.view(source)
        view = view if view.buffer.dtype == FLOAT32 else block.dense(source)
        masks.append(
            Mask(view, view.layout.broadcast((batch, heads, queries, keys)).strides, replaces)
        )

    panel = block.target.level.panel
    query_block = _QUERY_BLOCK if block.target.heap else panel
    fast = _suits_int16(block.target, width, value_width)
    each = (query_block + _KEY_BLOCK) * (width + value_width + 2 + panel) * (1 + fast)
    stride, offset = ceil_div(each, 16) * 16, node.params["causal_offset"]
    threads, few = block.target.threads, le(queries, _FEW).holds
    are_few, few_queries = few is True, 0 if few is False else minimum(queries, _FEW)
    # Heads lie side by side, as the projection that follows wants them.
    out = block.new(FLOAT32, node.shape, (0, 2, 1, 3))
    arguments = Attention(
        query=query,
        key=key,
        value=value,
        masks=tuple(masks),
        mask_count=len(masks),
        query_strides=query.layout.strides[:3],
        key_strides=key.layout.strides[:3],
        value_strides=value.layout.strides[:3],
        out=out,
        batch=batch,
        heads=heads,
        key_heads=key_heads,
        queries=queries,
        keys=keys,
        width=width,
        value_width=value_width,
        scale=float(node.params["scale"]),
        causal=offset is not None,
        causal_offset=offset,
        zero_masked_rows=bool(node.params["zero_masked_rows"]),
        zero_nan_rows=bool(node.params["zero_nan_rows"]),
        scratch=block.new(FLOAT32, (threads * (1 - are_few), stride)),
        scratch_stride=stride,
        query_block=query_block,
        key_block=_KEY_BLOCK,
        partials=block.new(FLOAT32, (batch, threads, heads, few_queries, 2 + value_width)),
        few=_FEW,
    )
    flops = 2 * product([batch, heads, queries, keys, width + value_width])
    block.add(Call("fast_attention" if fast else "attention", arguments, flops))
    return out
