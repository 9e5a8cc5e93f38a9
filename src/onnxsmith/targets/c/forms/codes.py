"""Keeps quantised values in bytes through the operators that only select or move them."""

from __future__ import annotations

from onnxsmith.core import composites, ops
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.passes.driver import Uses, on
from onnxsmith.passes.quantisers import grid_of, is_max_pool, widened_codes


@on(composites.pool)
def pool_before_dequantising(node: Node, uses: Uses) -> Tensor | None:
    """A grid's scale is positive, so its greatest code stands for the greatest value."""
    (source,) = node.inputs
    if not is_max_pool(node) or source.kind is not composites.dequantize:
        return None
    if (grid := grid_of(source)) is None:
        return None
    pooled = composites.pool(Tensor(source.inputs[0]), **node.params)
    real: Tensor = composites.dequantize(pooled, *grid.parameters())
    return real


@on("cast")
def pool_without_widening(node: Node, uses: Uses) -> Tensor | None:
    (pool,) = node.inputs
    codes = widened_codes(pool.inputs[0]) if is_max_pool(pool) else None
    if codes is None or codes.dtype != node.dtype:
        return None
    return composites.pool(Tensor(codes), **pool.params)


@on(composites.quantize)
def quantise_before_joining(node: Node, uses: Uses) -> Tensor | None:
    """Each part of a concatenation is then written once, as bytes, by the step that makes it."""
    source = node.inputs[0]
    if (grid := grid_of(node)) is None:
        return None
    if source.kind is composites.dequantize and grid_of(source) == grid:
        return Tensor(source.inputs[0])
    if source.op != "concat" or uses.count(source) > 1:
        return None
    parameters = [Tensor(x) for x in node.inputs[1:]]
    if any(x.size != 1 for x in parameters):
        return None
    scalars, dtype = [x.reshape([]) for x in parameters], node.dtype
    parts = [composites.quantize(Tensor(x), *scalars, dtype=dtype) for x in source.inputs]
    return ops.concat(parts, axis=source.params["axis"])


RULES = [pool_before_dequantising, pool_without_widening, quantise_before_joining]
