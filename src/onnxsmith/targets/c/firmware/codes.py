"""Keeps quantised values as bytes, through rewrites that change no result.

Dequantising sinks below whatever only moves, picks or sums values, and quantising rises above
whatever only moves them. Where the two then meet with only a function of one value between them,
they are a table of 256 bytes.
"""

from __future__ import annotations

import math

import numpy as np

from onnxsmith.core import composites, ops
from onnxsmith.core.composites import dequantize, quantize
from onnxsmith.core.dtypes import FLOAT32, INT8, INT32, UINT8, Array, limits
from onnxsmith.core.graph import Node, Primitive, TensorType
from onnxsmith.core.primitives import VIEWS, viewed
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.passes.driver import Replacement, Uses, on
from onnxsmith.passes.patterns import number, unbroadcast
from onnxsmith.passes.quantised import BYTES
from onnxsmith.passes.quantisers import Grid, grid_of, is_max_pool
from onnxsmith.schedule import terms
from onnxsmith.schedule.block import Block, kernel
from onnxsmith.schedule.terms import Term, View
from onnxsmith.shapes import Layout, bounds, product
from onnxsmith.targets.c.target import Target

#: uint8 as the int8 that is 128 less, and back. The kernels know only int8.
FLIP = Primitive(
    "flip",
    lambda x: TensorType(INT8 if x.dtype == UINT8 else UINT8, x.shape),
    lambda x: (x.view(UINT8) ^ 128).view(INT8 if x.dtype == UINT8 else UINT8),
    elementwise=True,
)
_MOST_NODES_IN_A_TABLE = 64
#: The sum of this many centred bytes is a float32 without rounding.
_MOST_SUMMED = 2**24 // 255


def signed(codes: Tensor) -> Tensor:
    return codes if codes.dtype == INT8 else emit(FLIP, codes)


@on("flip")
def cancel_flips(node: Node, uses: Uses) -> Replacement:
    def unflipped(x: Node) -> Tensor:
        if x.primitive is FLIP:
            return Tensor(x.inputs[0])
        return emit(x.op, unflipped(x.inputs[0]), **x.params)

    return unflipped(node.inputs[0]) if viewed(node.inputs[0]).primitive is FLIP else None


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
    sums = ops.sum(codes.cast(INT32), axes).reshape(node.shape) - count * int(grid.zero)
    return sums.cast(FLOAT32) * grid.scale


@on("cast")
def pool_bytes(node: Node, uses: Uses) -> Replacement:
    """The maximum of bytes needs no detour through floats."""
    (pooled,) = node.inputs
    if not is_max_pool(pooled) or (widened := pooled.inputs[0]).op != "cast":
        return None
    codes = Tensor(widened.inputs[0])
    return composites.pool(codes, **pooled.params) if codes.dtype == node.dtype in BYTES else None


@on(quantize)
def raise_quantize(node: Node, uses: Uses) -> Replacement:
    source, *parameters = node.inputs
    moves = source.op == "concat" or source.op in ("reshape", "transpose")
    if not moves or any(x.shape for x in parameters):
        return None
    parts = [quantize(*map(Tensor, (x, *parameters)), **node.params) for x in source.inputs]
    return emit(source.op, *parts, **source.params)


@on(quantize)
def tabulate(node: Node, uses: Uses) -> Replacement:
    """A function of one byte."""
    if node.dtype not in BYTES or any(not x.static or x.shape for x in node.inputs[1:]):
        return None
    if (found := _function_of_codes(node.inputs[0])) is None:
        return None
    (source,) = (x for x in found if x.kind is dequantize)
    codes = Tensor(source.inputs[0])
    every = np.arange(256).astype(INT32) + int(limits(codes.dtype)[0])
    values = {source: dequantize(ops.constant(every, codes.dtype), *map(Tensor, source.inputs[1:]))}
    for x in sorted(found - {source}, key=lambda x: x.serial):
        if x.static:
            values[x] = Tensor(unbroadcast(x)).reshape([]).broadcast_to([256])
        else:
            values[x] = emit(x.primitive, *(values[y] for y in x.inputs), **x.params)
    table = quantize(values[node.inputs[0]], *map(Tensor, node.inputs[1:]), **node.params).value()
    if (table - every == limits(table.dtype)[0] - every[0]).all():
        return codes if table.dtype == codes.dtype else emit(FLIP, codes)
    if table.dtype == INT8:
        return look_up(table, signed(codes), 128)
    return emit(FLIP, look_up((table ^ 128).view(INT8), signed(codes), 128))


def _function_of_codes(root: Node) -> set[Node] | None:
    """The nodes from one `dequantize` to the root, if nothing else that varies goes in."""
    found, pending = set[Node](), [root]
    while pending:
        if (node := pending.pop()) in found:
            continue
        found.add(node)
        if node.static:
            is_plain = unbroadcast(node).tensor_type.size == 1
        elif node.kind is dequantize:
            is_plain = dequantised(node) is not None and not any(x.shape for x in node.inputs[1:])
        else:
            is_plain = node.primitive.elementwise and node.primitive.compute is not None
            pending += node.inputs
        if not is_plain or len(found) > _MOST_NODES_IN_A_TABLE:
            return None
    sources = [node for node in found if node.kind is dequantize]
    return found if len(sources) == 1 and not sources[0].static else None


def look_up(table: Array, index: Tensor, offset: int = 0) -> Tensor:
    """`table[index + offset]`, which must be in range."""
    type = TensorType(table.dtype, index.shape)
    return emit(lookup, index, ops.constant(table), type=type, offset=offset)


@kernel
def lookup(block: Block[Target], node: Node) -> View:
    index, table = block.term(node.inputs[0]), block.dense(node.inputs[1])
    layout = Layout(node.shape, (0,) * len(node.shape), node.params["offset"])
    out = block.new(node.dtype, node.shape, terms.preferred_order([index], len(node.shape)))
    block.write(out, Term("load", node.dtype, (index,), layout, table.buffer, (1,)))
    return out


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
    if node.op in VIEWS or (node.op == "cast" and node.inputs[0].dtype in BYTES):
        return reach(node.inputs[0])
    if node.op in ("add", "sub", "mul"):
        return min(most, (math.prod if node.op == "mul" else sum)(map(reach, node.inputs)))
    if node.op == "reduce" and node.params["combine"] == "add":
        count = product(node.inputs[0].shape[axis] for axis in node.params["axes"])
        return min(most, bounds(count)[1] * reach(node.inputs[0]))
    return most
