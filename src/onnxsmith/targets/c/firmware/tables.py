"""Any function from one byte to another, as a table of 256."""

from __future__ import annotations

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.composites import dequantize, quantize
from onnxsmith.core.dtypes import INT8, INT32, Array, limits
from onnxsmith.core.graph import Node, TensorType
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.passes.driver import Replacement, Uses, on
from onnxsmith.passes.patterns import unbroadcast
from onnxsmith.passes.quantised import BYTES
from onnxsmith.schedule import terms
from onnxsmith.schedule.block import Block, kernel
from onnxsmith.schedule.terms import Term, View
from onnxsmith.shapes import Layout
from onnxsmith.targets.c.firmware.signs import signed
from onnxsmith.targets.c.target import Target

_MOST_NODES = 64


@on(quantize)
def tabulate(node: Node, uses: Uses) -> Replacement:
    """It takes in the quantisers on the way, as in a SiLU whose Sigmoid has its own."""
    if node.dtype != INT8 or (nodes := _function_of_codes(node)) is None:
        return None
    source, *others = nodes
    low = int(limits(source.dtype)[0])
    values = {source: ops.constant(np.arange(low, low + 256), source.dtype)}
    for x in others:
        values[x] = _on_every_code(x, values)
    table = values[node].value()
    if (table == np.arange(-128, 128)).all():
        return signed(Tensor(source))
    return look_up(table, Tensor(source), -low)


def _function_of_codes(root: Node) -> list[Node] | None:
    """The earliest bytes that decide the root alone, and then the nodes from there, in order."""
    inside: list[Node] = []
    frontier, found = {root}, None
    while frontier and len(inside) < _MOST_NODES:
        frontier.remove(node := max(frontier, key=lambda x: x.serial))
        if inside and not frontier and node.dtype in BYTES:
            found = [node, *reversed(inside)]
        if not _treats_elements_alike(node):
            break
        inside.append(node)
        frontier.update(x for x in node.inputs if not x.static)
    return found


def _treats_elements_alike(node: Node) -> bool:
    if node.kind in (quantize, dequantize):
        return all(x.static and not x.shape for x in node.inputs[1:])
    if node.primitive.elementwise and node.primitive.compute is not None:
        return all(unbroadcast(x).tensor_type.size == 1 for x in node.inputs if x.static)
    return node.primitive is lookup


def _on_every_code(node: Node, values: dict[Node, Tensor]) -> Tensor:
    if node.primitive is lookup:
        index = values[node.inputs[0]].value().astype(INT32) + node.params["offset"]
        return ops.constant(Tensor(node.inputs[1]).value()[index])
    if node.kind in (quantize, dequantize):
        apply = quantize if node.kind is quantize else dequantize
        return apply(values[node.inputs[0]], *map(Tensor, node.inputs[1:]), **node.params)
    operands = (
        Tensor(unbroadcast(x)).reshape([]).broadcast_to([256]) if x.static else values[x]
        for x in node.inputs
    )
    return emit(node.primitive, *operands, **node.params)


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
