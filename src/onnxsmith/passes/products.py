"""Fewer and larger products: fold what follows into the weights, and merge siblings."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnxsmith.core import composites, ops
from onnxsmith.core.builder import current
from onnxsmith.core.dtypes import FLOAT32, FLOAT64, Array, is_float, is_narrow_float
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Graph, Node, ancestors
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.passes.driver import Replacement, Uses, on
from onnxsmith.passes.patterns import along, operand_orders
from onnxsmith.shapes import Dim, typical


class Linear(NamedTuple):
    """`x @ weight + bias`, with a constant matrix and a constant vector."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None = None

    def trace(self) -> Tensor:
        result = self.x @ self.weight
        return result if self.bias is None else result + self.bias


def as_linear(node: Node, uses: Uses) -> Linear | None:
    """Read a product by a constant matrix, or the addition of a bias that is its only reader."""
    if _is_layer(node):
        return Linear(*map(Tensor, node.inputs))
    for layer, other in operand_orders(node) if node.op == "add" else ():
        if _is_layer(layer) and uses.count(layer) <= 1:
            bias = _per_channel(other, layer, len(layer.shape) - 1)
            return None if bias is None else Linear(*map(Tensor, layer.inputs))._replace(bias=bias)
    return None


def _is_layer(node: Node) -> bool:
    if node.op != "matmul" or node.static:
        return False
    return node.inputs[1].static and len(node.inputs[1].shape) == 2


def _per_channel(operand: Node, layer: Node, axis: int) -> Tensor | None:
    source = along(operand, axis, layer.shape)
    if source is None:
        return None
    return Tensor(source).reshape([-1]).broadcast_to([layer.shape[axis]])


@on(composites.batch_norm)
def open_batch_norm(node: Node, uses: Uses) -> Replacement:
    """Its body is a scale and a shift, which the layer before it can take."""
    return composites.inline(node) if all(x.static for x in node.inputs[1:]) else None


@on("mul", "div", "add", "sub")
def fold_affine(node: Node, uses: Uses) -> Replacement:
    """A constant scale or shift for each output channel goes into the weights and the bias."""
    if node.dtype not in (FLOAT32, FLOAT64) or node.static:
        return None
    for layer, other in operand_orders(node):
        if uses.count(layer) > 1:
            continue
        if layer.kind in (composites.conv, composites.conv_transpose):
            return _fold_into_conv(node.op, layer, other)
        if (linear := as_linear(layer, uses)) is not None:
            return _fold_into_linear(node.op, linear, layer, other)
    return None


def _fold_into_linear(op: str, linear: Linear, layer: Node, other: Node) -> Tensor | None:
    vector = _per_channel(other, layer, len(layer.shape) - 1)
    if vector is None or (op == "add" and linear.bias is None):
        return None
    sources = (x for n in ancestors([linear.weight.node]) for x in n.result_types)
    if op in ("mul", "div") and any(is_narrow_float(x.dtype) for x in sources):
        return None  # Scaled weights would no longer fit their narrow type.
    folded = _fold(op, linear.weight, linear.bias, vector, vector)
    return None if folded is None else Linear(linear.x, *folded).trace()


def _fold_into_conv(op: str, layer: Node, other: Node) -> Tensor | None:
    x, weight, *bias = map(Tensor, layer.inputs)
    if not all(source.static for source in layer.inputs[1:]):
        return None
    if (vector := _per_channel(other, layer, 1)) is None:
        return None
    ones: list[Dim] = [1] * (weight.rank - 2)
    if layer.kind is composites.conv:
        spread = vector.reshape([-1, 1, *ones])
    else:
        groups, (channels, share) = layer.params["groups"], weight.shape[:2]
        rows = vector.reshape([groups, 1, share]).broadcast_to([groups, channels // groups, share])
        spread = rows.reshape([channels, share, *ones])
    folded = _fold(op, weight, bias[0] if bias else None, vector, spread)
    function = composites.conv if layer.kind is composites.conv else composites.conv_transpose
    return None if folded is None else function(x, *folded, **layer.params)


def _fold(
    op: str, weight: Tensor, bias: Tensor | None, vector: Tensor, spread: Tensor
) -> tuple[Tensor, Tensor | None] | None:
    """The new weight and bias. `spread` is `vector` in a shape that broadcasts to the weight."""
    # Sums of quantised weights are exact, and a later rounding may depend on that.
    if not all(is_float(x.dtype) for n in ancestors([weight.node]) for x in n.result_types):
        return None
    if op in ("add", "sub"):
        shift = vector if op == "add" else -vector
        return weight, shift if bias is None else bias + shift
    if not _is_moderate(static_value(vector.node), invert=op == "div"):
        return None
    scaled = emit(op, weight, spread.broadcast_to(weight.shape))
    return scaled, None if bias is None else emit(op, bias, vector)


def _is_moderate(scales: Array, invert: bool) -> bool:
    """Whether weights can take these factors without all vanishing, and without overflow."""
    with np.errstate(all="ignore"):
        peak = np.abs(1 / scales if invert else scales).max(initial=0)
    return bool(2.0**-32 < peak < 2.0**32)


#: Larger products gain nothing from being one, and their weights would be packed all at once.
_MOST_MERGED = 1 << 25


@on("matmul", "add")
def merge_siblings(node: Node, uses: Uses) -> Replacement:
    """Products of one input with several matrices become one product, and slices of it.

    It reads the graph before the sweep, so no other rule may run beside it.
    """
    old, linear = uses.previous(node), as_linear(node, uses)
    if old is None or linear is None or not is_float(node.dtype):
        return None
    layer = old if old.op == "matmul" else next(x for x in old.inputs if _is_layer(x))
    memo, key = current().memo, ("siblings", linear.x.node)
    if key not in memo:
        memo[key] = _merged(linear.x, layer.inputs[0], uses.graph)
    slices: dict[Node, Tensor] = memo[key]
    return slices.get(old)


def _merged(x: Tensor, old: Node, graph: Graph) -> dict[Node, Tensor]:
    """For each product of `old`, or the bias addition after it, its part of the merged product."""
    layers = [node for node in graph.readers[old] if _is_layer(node)]
    weights = sum(typical(layer.inputs[1].tensor_type.size) for layer in layers)
    if len(layers) < 2 or weights > _MOST_MERGED:
        return {}
    ends, biases = zip(*(_with_bias(layer, graph) for layer in layers))
    widths = [layer.shape[-1] for layer in layers]
    bias = None
    if any(part is not None for part in biases):
        bias = ops.concat(
            [ops.full([n], 0, x.dtype) if b is None else b for b, n in zip(biases, widths)]
        )
    weight = ops.concat([Tensor(layer.inputs[1]) for layer in layers], axis=1)
    with current().origin(*dict.fromkeys(o for node in (*layers, *ends) for o in node.origins)):
        merged = Linear(x, weight, bias).trace()
    return dict(zip(ends, ops.split(merged, widths, axis=-1)))


def _with_bias(layer: Node, graph: Graph) -> tuple[Node, Tensor | None]:
    readers = graph.readers[layer]
    if len(readers) == 1 and readers[0].op == "add" and layer not in graph.outputs:
        for other in readers[0].inputs:
            if (bias := _per_channel(other, layer, len(layer.shape) - 1)) is not None:
                return readers[0], bias
    return layer, None
