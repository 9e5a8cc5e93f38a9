"""Keeps quantised values as bytes, through rewrites that change no result.

Dequantising sinks below whatever only moves, picks, sums or multiplies values.
"""

from __future__ import annotations

import math

import numpy as np

from onnxsmith.core import composites, ops
from onnxsmith.core.composites import dequantize
from onnxsmith.core.dtypes import FLOAT32, INT32, limits
from onnxsmith.core.graph import Node, Primitive, TensorType
from onnxsmith.core.primitives import VIEWS
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.passes.driver import Replacement, Uses, on
from onnxsmith.passes.patterns import number, unbroadcast
from onnxsmith.passes.quantised import BYTES
from onnxsmith.passes.quantisers import Grid, grid_of, is_max_pool, parameters
from onnxsmith.schedule.block import Block, kernel
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import bounds, le, product
from onnxsmith.targets.c.target import Target

#: See `widened`.
_WIDEN = Primitive("widen", lambda x, reader: TensorType(INT32, x.shape), elementwise=True)
#: The sum of this many centred bytes is a float32 without rounding.
_MOST_SUMMED = 2**24 // 255
#: The sum of this many products of centred bytes fits int32.
_MOST_PRODUCTS = 2**31 // 255**2


def widened(codes: Tensor, reader: Node) -> Tensor:
    """As int32, for this reader alone: a cast that several shared would be stored."""
    return codes.cast(INT32) if codes.is_constant else emit(_WIDEN, codes, reader=reader.serial)


@kernel
def stored(block: Block[Target], node: Node) -> View:
    """Its operand in memory. Fused into a reader, it would leave wider values there instead."""
    return block.view(node.inputs[0])


def in_memory(x: Tensor) -> Tensor:
    return emit(stored, x, type=x.node.type)


def dequantised(node: Node) -> tuple[Tensor, Grid] | None:
    """The bytes that the node dequantises with one scale and one zero point."""
    grid = grid_of(node) if node.kind is dequantize else None
    return (Tensor(node.inputs[0]), grid) if grid and grid.dtype in BYTES else None


def _real(codes: Tensor, grid: Grid) -> Tensor:
    return dequantize(codes, *grid.parameters())


@on(*VIEWS, "gather", "pad", "reduce", composites.pool)
def sink_dequantize(node: Node, uses: Uses) -> Replacement:
    if (found := dequantised(node.inputs[0])) is None:
        return None
    (codes, grid), (_, *others) = found, node.inputs
    combine = node.params.get("combine")
    if node.op == "pad":
        if number(others[0]) != 0:
            return None
        return _real(
            ops.pad(codes, node.params["before"], node.params["after"], int(grid.zero)), grid
        )
    if is_max_pool(node):
        return _real(composites.pool(codes, **node.params), grid)
    if combine in (None, "min", "max"):
        return _real(emit(node.op, codes, *others, **node.params), grid)
    if combine != "add":
        return None
    axes = node.params.get("axes")
    if axes is None:
        window = {key: value for key, value in node.params.items() if key != "combine"}
        codes = composites.windows(codes, **window, fill=int(grid.zero))
        axes = range(len(node.shape), codes.rank)
    count = product(codes.shape[axis] for axis in axes)
    if not isinstance(count, int) or count > _MOST_SUMMED:
        return None
    sums = ops.sum(widened(codes, node), axes).reshape(node.shape) - count * int(grid.zero)
    return sums.cast(FLOAT32) * grid.scale


@on("cast")
def pool_bytes(node: Node, uses: Uses) -> Replacement:
    """The maximum of bytes needs no detour through floats."""
    (pooled,) = node.inputs
    if not is_max_pool(pooled) or (widened := pooled.inputs[0]).op != "cast":
        return None
    codes = Tensor(widened.inputs[0])
    return composites.pool(codes, **pooled.params) if codes.dtype == node.dtype in BYTES else None


@on("matmul")
def multiply_codes(node: Node, uses: Uses) -> Replacement:
    """Two activations, as in attention."""
    left, right = map(dequantised, node.inputs)
    depth = node.inputs[0].shape[-1]
    if not (left and right) or right[0].is_constant or not le(depth, _MOST_PRODUCTS).holds:
        return None
    shape = (*node.shape[:-1], depth, node.shape[-1])
    a, b = (
        widened(codes.unsqueeze(axis).broadcast_to(shape), node) - int(grid.zero)
        for (codes, grid), axis in ((left, -1), (right, -3))
    )
    return ops.sum(a * b, -2).cast(FLOAT32) * (left[1].scale * right[1].scale)


@on(composites.conv_transpose)
def transpose_on_codes(node: Node, uses: Uses) -> Replacement:
    """Its phases are then an integer convolution."""
    image, weights, *biases = node.inputs
    if not (weights.static and weights.kind is dequantize and weights.inputs[0].dtype in BYTES):
        return None
    (scale, zero), outputs = parameters(weights), node.shape[1]
    scale = scale.unsqueeze(*range(len(weights.shape) - scale.rank))
    depth = product(weights.shape[:1] + weights.shape[2:])
    is_per_output = scale.size == scale.shape[1] and le(depth, _MOST_PRODUCTS).holds
    if not (found := dequantised(image)) or not is_per_output or (zero.value() % 1).any():
        return None
    codes, grid = found
    filters = Tensor(weights.inputs[0]).cast(INT32) - zero.cast(INT32)
    sums = composites.conv_transpose(codes.cast(INT32) - int(grid.zero), filters, **node.params)
    scales = scale.reshape([1, -1]).broadcast_to([node.params["groups"], weights.shape[1]])
    channels = [outputs, *[1] * (len(node.shape) - 2)]
    result = sums.cast(FLOAT32) * (scales * grid.scale).reshape(channels)
    return sum((Tensor(bias).reshape(channels) for bias in biases), result)


def reach(node: Node) -> int:
    """A bound on the magnitude of an integer tensor's elements."""
    low, high = limits(node.dtype)
    most = min(int(max(-low, high)), 2**31 - 1)
    if node.static:
        return int(np.abs(Tensor(unbroadcast(node)).value(), dtype=np.int64).max(initial=0))
    if node.dtype != INT32:
        return most
    if node.params.get("reach") is not None:
        return min(most, node.params["reach"])
    if node.op in VIEWS or (node.op in ("cast", "widen") and node.inputs[0].dtype in BYTES):
        return reach(node.inputs[0])
    if node.op in ("add", "sub", "mul"):
        return min(most, (math.prod if node.op == "mul" else sum)(map(reach, node.inputs)))
    if node.op == "reduce" and node.params["combine"] == "add":
        count = product(node.inputs[0].shape[axis] for axis in node.params["axes"])
        return min(most, bounds(count)[1] * reach(node.inputs[0]))
    return most
