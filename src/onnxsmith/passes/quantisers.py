"""Quantisation that a model spells out, as `quantize` and `dequantize`; and the way back."""

from __future__ import annotations

from typing import NamedTuple

from onnxsmith.core import composites, ops
from onnxsmith.core.composites import dequantize, quantize
from onnxsmith.core.composites.quantisation import spread
from onnxsmith.core.dtypes import FLOAT32, HALVES, DType, is_integer, limits
from onnxsmith.core.graph import Graph, Node
from onnxsmith.core.primitives import VIEWS
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.passes.algebra import drop_neutral
from onnxsmith.passes.driver import Replacement, Rule, Uses, on, rewrite
from onnxsmith.passes.patterns import Op, Pattern, number, operand_orders, unbroadcast


def parameters(node: Node) -> tuple[Tensor, Tensor]:
    """The scale and the zero point of a quantiser, in shapes that broadcast to it."""
    scale, *zero = (
        spread(Tensor(x), node.shape, node.params["axis"], node.params["block"])
        for x in node.inputs[1:]
    )
    return scale, zero[0] if zero else as_tensor(0, FLOAT32)


def widened_codes(node: Node) -> Node | None:
    """The integers of at most 8 bits that the node casts."""
    if node.op != "cast":
        return None
    (codes,) = node.inputs
    return codes if is_integer(codes.dtype) and codes.dtype.itemsize == 1 else None


def is_max_pool(node: Node) -> bool:
    return node.kind is composites.pool and node.params["combine"] == "max"


@on("mul", "sub")
def find_dequantize(node: Node, uses: Uses) -> Replacement:
    """`(cast(codes) - zero) * scale`. Weights may be halves, or leave their scale for later."""
    if node.dtype != FLOAT32 and not (node.static and node.dtype in HALVES):
        return None
    if node.op == "sub":
        return _dequantize(node, as_tensor(1, FLOAT32)) if node.static else None
    for steps, scale in operand_orders(node):
        is_parameter = scale.static or scale.op == "broadcast"
        if is_parameter and (found := _dequantize(steps, Tensor(unbroadcast(scale)))) is not None:
            return found
    return None


def _dequantize(steps: Node, scale: Tensor) -> Tensor | None:
    inner = steps.inputs[0] if steps.op == "cast" and steps.params["carries"] else steps
    if inner.kind is dequantize and inner.params["axis"] is None and number(inner.inputs[1]) == 1:
        codes, _, *zero = inner.inputs
    else:
        cast, *zero = steps.inputs if steps.op == "sub" else [steps]
        if (found := widened_codes(cast)) is None:
            return None
        codes = found
    offsets = (Tensor(unbroadcast(x)) for x in zero)
    return dequantize(Tensor(codes), scale.cast(FLOAT32), *offsets).cast(steps.dtype)


_STEPS, _ZERO, _LOW, _HIGH = Pattern(), Pattern(), Pattern(), Pattern()
_ROUNDED = Op("round", _STEPS)
_CODES = Op("min", Op("max", _ROUNDED + _ZERO | _ROUNDED, _LOW), _HIGH)


@on("cast")
def find_quantize(node: Node, uses: Uses) -> Replacement:
    """`cast(clamp(round(x / scale) + zero))`, where the bounds are those of the codes."""
    if not is_integer(node.dtype) or node.dtype.itemsize > 2 or node.inputs[0].dtype != FLOAT32:
        return None
    low, high = limits(node.dtype)
    for found in _CODES.match(node.inputs[0]):
        steps, zero = found[_STEPS], number(found[_ZERO]) if _ZERO in found else 0
        if (number(found[_LOW]), number(found[_HIGH])) != (low, high) or steps.shape != node.shape:
            continue
        if zero is None or zero % 1 or not low <= zero <= high:
            continue
        x, scale = Tensor(steps), as_tensor(1, FLOAT32)
        if steps.op == "div":
            x, scale = Tensor(steps.inputs[0]), Tensor(unbroadcast(steps.inputs[1]))
        return quantize(x, scale, ops.constant(int(zero), node.dtype), dtype=node.dtype)
    return None


@on(dequantize)
def drop_requantisation(node: Node, uses: Uses) -> Replacement:
    """Quantising and dequantising changes nothing that is on that very grid already."""
    codes = node.inputs[0]
    if node.static or codes.kind is not quantize or codes.inputs[0].dtype != FLOAT32:
        return None
    real = moved = codes.inputs[0]
    while moved.op in VIEWS or is_max_pool(moved) or _is_zero_pad(moved):
        moved = moved.inputs[0]
    if moved.kind is not dequantize or (grid := grid_of(node)) is None:
        return None
    return Tensor(real) if grid_of(moved) == grid == grid_of(codes) else None


class Grid(NamedTuple):
    dtype: DType
    scale: float
    zero: float

    def parameters(self) -> tuple[Tensor, Tensor]:
        return ops.constant(self.scale, FLOAT32), ops.constant(int(self.zero), self.dtype)


def grid_of(node: Node) -> Grid | None:
    """Of a quantiser to at most 8 bits that has one scale and one zero point."""
    dtype = node.dtype if node.kind is quantize else node.inputs[0].dtype
    scale, zero = (number(x.node) for x in parameters(node))
    if scale is None or zero is None or not is_integer(dtype) or dtype.itemsize > 1:
        return None
    low, high = limits(dtype)
    return Grid(dtype, scale, zero) if 1e-30 < scale < 1e30 and low <= zero <= high else None


def _is_zero_pad(node: Node) -> bool:
    return node.op == "pad" and number(node.inputs[1]) == 0


RULES = [find_dequantize, find_quantize, drop_requantisation]


def open_quantisers(graph: Graph, *forms: Rule, spare_static: bool = False) -> Graph:
    """The graph with arithmetic for each quantiser that none of `forms` replaces."""
    found = (node for node in graph.walk() if node.kind in (quantize, dequantize))
    if all(spare_static and node.static for node in found):
        return graph
    return rewrite(graph, [*forms, _open, drop_neutral], spare_static=spare_static)


@on(quantize, dequantize)
def _open(node: Node, uses: Uses) -> Replacement:
    return composites.inline(node)
