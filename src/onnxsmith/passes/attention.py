"""Recognise attention, and then move into the node what exporters leave around it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxsmith.core import composites
from onnxsmith.core.contents import is_small
from onnxsmith.core.dtypes import BOOL, DType, is_float
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, emit, fixed
from onnxsmith.passes.driver import Replacement, Uses, on
from onnxsmith.passes.patterns import Op, Pattern, number, operand_orders, unbroadcast
from onnxsmith.passes.views import reshaped
from onnxsmith.shapes import Dim, Shape, product

#: A score that is replaced by a number below this gets no weight beside any other.
NEGLIGIBLE = -1e30
#: The most nodes between the first product and the softmax.
_MAX_STEPS = 8
#: The most elements of a constant mask that is read to see whether it is needed.
_MAX_MASK = 1 << 22

_WEIGHTS = Pattern()
_NAN_GUARD = Op("where", Op("isnan", _WEIGHTS), 0, _WEIGHTS)


@dataclass(frozen=True)
class _Mask:
    """A term that is added to the scores or, with `fill`, a condition that replaces some."""

    operand: Node
    #: The shape of the scores at this step.
    shape: Shape
    #: What later steps multiply it by.
    scale: float
    fill: float | None = None
    fills_where: bool = False


@dataclass(frozen=True)
class _Scores:
    product: Node
    scale: float = 1.0
    masks: tuple[_Mask, ...] = ()


@on("matmul")
def find_attention(node: Node, uses: Uses) -> Replacement:
    weights, value = _passed_on(node.inputs[0], uses), node.inputs[1]
    guard = next(_NAN_GUARD.match(weights), None) if uses.count(weights) <= 1 else None
    if guard is not None:
        weights = _passed_on(guard[_WEIGHTS], uses, readers=2)
    if weights.kind is not composites.softmax or weights.params["axis"] != len(weights.shape) - 1:
        return None
    if uses.count(weights) > (2 if guard and guard[_WEIGHTS] is weights else 1):
        return None
    for scores in _read_scores(_Scores(weights.inputs[0]), uses, _MAX_STEPS):
        if _is_attention(scores, node):
            return _attend(scores, value, node, zero_nan_rows=guard is not None)
    return None


def _is_transparent(node: Node) -> bool:
    """A cast between full floats, or a reshape that keeps each row."""
    if node.op == "cast":
        return all(is_float(x.dtype) and x.dtype.itemsize > 1 for x in (node, *node.inputs))
    return node.op == "reshape" and node.shape[-1:] == node.inputs[0].shape[-1:]


def _passed_on(node: Node, uses: Uses, readers: int = 1) -> Node:
    while _is_transparent(node) and uses.count(node) <= readers:
        node, readers = node.inputs[0], 1
    return node


def _read_scores(scores: _Scores, uses: Uses, steps: int) -> Iterator[_Scores]:
    """Each way back from `scores.product` to a real product, through scales and masks."""
    node = scores.product
    if uses.count(node) > 1 or not steps:
        return
    if node.op == "matmul":
        yield scores
    for earlier in _steps_back(scores, node):
        yield from _read_scores(earlier, uses, steps - 1)


def _steps_back(scores: _Scores, node: Node) -> Iterator[_Scores]:
    def masked(source: Node, operand: Node, *fill: Any) -> _Scores:
        mask = _Mask(unbroadcast(operand), node.shape, scores.scale, *fill)
        return replace(scores, product=source, masks=(mask, *scores.masks))

    if _is_transparent(node):
        yield replace(scores, product=node.inputs[0])
    elif (scaled := _as_scaled(node)) is not None:
        yield replace(scores, product=scaled[0], scale=scores.scale * scaled[1])
    elif node.op == "add":
        yield masked(*node.inputs)
        yield masked(*node.inputs[::-1])
    elif node.op == "where":
        condition, a, b = node.inputs
        for source, other in (a, b), (b, a):
            if (fill := number(other)) is not None:
                yield masked(source, condition, fill * scores.scale, other is a)


def _as_scaled(node: Node) -> tuple[Node, float] | None:
    """The operand and the positive number that the node multiplies it by."""
    if node.op not in ("mul", "div"):
        return None
    for x, other in operand_orders(node):
        if (factor := number(other)) is not None and 0 < factor < math.inf:
            return x, factor if node.op == "mul" else 1 / factor
    return None


def _is_attention(scores: _Scores, result: Node) -> bool:
    shape, masks = scores.product.shape, scores.masks
    if any(len(x.inputs[1].shape) != len(x.shape) for x in (scores.product, result)):
        return False
    if shape[-2:] != result.inputs[0].shape[-2:] or len({mask.shape for mask in masks}) > 1:
        return False
    return all(m.shape[-2:] == shape[-2:] and (m.fill is None or m.fill < 0) for m in masks)


def _attend(scores: _Scores, value: Node, result: Node, zero_nan_rows: bool) -> Tensor:
    query, keys = scores.product.inputs
    lead = (scores.masks[0].shape if scores.masks else _unfolded(query))[:-2]
    terms = [mask.operand for mask in scores.masks if mask.fill is None]
    dtype = _widest([query, value, *terms])

    def by_head(x: Node) -> Tensor:
        return reshaped(x, _batch_and_heads(lead) + x.shape[-2:]).cast(dtype)

    q, k, v = by_head(query), by_head(Tensor(keys).mT.node), by_head(value)
    masks = []
    for mask in scores.masks:
        operand = _mask_by_head(mask.operand, lead)
        if mask.fill is not None:
            masks.append(~operand if mask.fills_where else operand)
        else:
            operand = operand.cast(dtype)
            masks.append(operand if mask.scale == 1 else operand * mask.scale)
    fills = tuple(mask.fill for mask in scores.masks if mask.fill is not None)
    attended = composites.attention(
        q, k, v, *masks, scale=scores.scale, fills=fills, zero_nan_rows=zero_nan_rows
    )
    return reshaped(attended.cast(result.dtype).node, result.shape)


def _widest(nodes: list[Node]) -> DType:
    dtypes = {node.dtype for node in nodes}
    if len(dtypes) > 1:
        dtypes.add(np.dtype(np.float32))
    return max(dtypes, key=lambda dtype: dtype.itemsize)


def _unfolded(query: Node) -> Shape:
    """The query's shape before its heads were folded into the batch axis."""
    before = query.inputs[0].shape if query.op == "reshape" else ()
    return before if len(before) == 4 and before[-2:] == query.shape[-2:] else query.shape


def _batch_and_heads(lead: Shape) -> Shape:
    return product(lead[:1]), product(lead[1:])


def _mask_by_head(mask: Node, lead: Shape) -> Tensor:
    """The mask against [batch, heads, queries, keys], repeated no more than it has to be."""
    if len(lead) == 2:
        return Tensor(mask) if mask.shape else reshaped(mask, (1,))
    shape = (1,) * (len(lead) + 2 - len(mask.shape)) + mask.shape
    if len(lead) > 2 and any(size != 1 for size in shape[1:-2]):
        shape = (shape[0], *lead[1:], *shape[-2:])
        mask = emit("broadcast", mask, shape=shape).node
    return reshaped(mask, _batch_and_heads(shape[:-2]) + shape[-2:])


def _again(node: Node, *inputs: Node, **changes: Any) -> Tensor:
    return composites.attention(*map(Tensor, inputs), **(dict(node.params) | changes))


@on(composites.attention)
def absorb_scales(node: Node, uses: Uses) -> Replacement:
    """A factor on the query or the key, before or after they are split into heads."""
    (query, a), (key, b) = map(_unscaled, node.inputs[:2])
    if (query, key) == node.inputs[:2]:
        return None
    return _again(node, query, key, *node.inputs[2:], scale=node.params["scale"] * a * b)


def _unscaled(node: Node) -> tuple[Node, float]:
    views, source = [], node
    while source.op in ("reshape", "transpose", "broadcast"):
        views.append(source)
        (source,) = source.inputs
    if (scaled := _as_scaled(source)) is None:
        return node, 1.0
    source, factor = scaled
    for view in reversed(views):
        source = emit(view.primitive, source, **view.params).node
    return source, factor


@on(composites.attention)
def share_heads(node: Node, uses: Uses) -> Replacement:
    """Key and value heads that were repeated to match the query's."""
    query, *pair = node.inputs[:3]
    key, value = map(_unrepeated, pair)
    if key is None or value is None or key.shape[1] != value.shape[1]:
        return None
    return _again(node, query, key, value, *node.inputs[3:])


def _unrepeated(node: Node) -> Node | None:
    batch, heads, *matrix = node.shape
    repeated = node.inputs[0] if node.op == "reshape" else node
    if repeated.op != "broadcast" or not isinstance(heads, int) or heads < 2:
        return None
    shape = unbroadcast(repeated).shape
    groups: Dim | None
    if repeated is node:
        groups = 1 if shape == (batch, 1, *matrix) else None
    else:
        groups = repeated.shape[1] if len(repeated.shape) == 5 else None
        others = repeated.shape[:1] + repeated.shape[3:]
        if others != (batch, *matrix) or shape != (batch, groups, 1, *matrix):
            return None
    if not isinstance(groups, int) or groups == heads:
        return None
    return reshaped(unbroadcast(repeated), (batch, groups, *matrix)).node


@on(composites.attention)
def simplify_masks(node: Node, uses: Uses) -> Replacement:
    """A mask broadcasts by itself, and a constant one may hide nothing."""
    masks = composites.with_fills(map(Tensor, node.inputs[3:]), node.params["fills"])
    kept = [(unbroadcast(mask.node), fill) for mask, fill in masks if not _is_idle(mask.node)]
    fills = tuple(fill for _, fill in kept if fill is not None)
    return _again(node, *node.inputs[:3], *(mask for mask, _ in kept), fills=fills)


def _is_idle(mask: Node) -> bool:
    if not mask.static or not is_small(mask, _MAX_MASK):
        return False
    return bool((static_value(mask) == (mask.dtype == BOOL)).all())


@on(composites.attention)
def find_causal_mask(node: Node, uses: Uses) -> Replacement:
    """A last mask that replaces just the future. One that is added would let a NaN there show."""
    *others, mask = node.inputs
    if mask.dtype != BOOL or not mask.static or not is_small(mask, _MAX_MASK):
        return None
    *fills, fill = node.params["fills"]
    if node.params["causal_offset"] is not None or fill > NEGLIGIBLE:
        return None
    # Where an earlier mask hides a whole row, a finite fill gets a share of the weight.
    if (len(others) > 3 and fill > -math.inf) or len(mask.shape) < 2:
        return None
    queries, keys = others[0].shape[2], others[1].shape[2]
    if mask.shape[-2:] != (queries, keys):
        return None
    offset = max(fixed(keys) - fixed(queries), 0)
    if (static_value(mask) != np.tri(fixed(queries), fixed(keys), offset, dtype=bool)).any():
        return None
    return _again(node, *others, fills=tuple(fills), causal_offset=offset)


RULES = [find_attention, absorb_scales, share_heads, simplify_masks]
