"""Moves quantising up to the layer that makes the values, so that only bytes are moved after it."""

from __future__ import annotations

import numpy as np

from onnxsmith.core import composites, ops
from onnxsmith.core.composites import quantize
from onnxsmith.core.dtypes import INT8, Array
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, emit, fixed
from onnxsmith.passes.driver import Replacement, Uses, on
from onnxsmith.passes.patterns import number, unbroadcast
from onnxsmith.passes.quantisers import is_max_pool
from onnxsmith.shapes import symbols_of

#: The most operations with a constant, such as a scale, a bias and a clamp, that rise with it.
_LONGEST_CHAIN = 8
#: A constant may grow this much on the way, as a bias does for each phase of a ConvTranspose.
_MOST_GROWTH = 64


@on(quantize)
def raise_quantize(node: Node, uses: Uses) -> Replacement:
    source, *parameters = node.inputs
    if any(x.shape for x in parameters):
        return None

    def quantised(real: Tensor) -> Tensor:
        codes = quantize(real, *map(Tensor, parameters), **node.params)
        higher = raise_quantize(codes.node, uses) if not codes.node.static else None
        return higher if isinstance(higher, Tensor) else codes

    if source.op == "concat":
        return emit("concat", *(quantised(Tensor(x)) for x in source.inputs), **source.params)
    if is_max_pool(source) and node.dtype == INT8 and (number(parameters[0]) or 0) > 0:
        return composites.pool(quantised(Tensor(source.inputs[0])), **source.params)
    if (found := _above_view(source, _LONGEST_CHAIN)) is None:
        return None
    view, real = found
    if view.op == "slice" and not _is_crop(view):
        return None
    return emit(view.op, quantised(real), **view.params)


def _is_crop(view: Node) -> bool:
    """Whether it keeps most of the values, so that quantising all of them costs little more."""
    kept, whole = view.tensor_type.size, view.inputs[0].tensor_type.size
    return isinstance(kept, int) and isinstance(whole, int) and 2 * kept > whole


def _above_view(node: Node, depth: int) -> tuple[Node, Tensor] | None:
    """A view, and the tensor of which that view would give the node's values."""
    if node.op in ("reshape", "transpose", "slice"):
        return node, Tensor(node.inputs[0])
    varying = {x for x in node.inputs if not x.static}
    if not (depth and node.primitive.elementwise and len(varying) == 1):
        return None
    if (found := _above_view(varying.pop(), depth - 1)) is None:
        return None
    view, real = found
    operands = [_unviewed(x, view) if x.static else real for x in node.inputs]
    known = [x for x in operands if x is not None]
    return (
        (view, emit(node.primitive, *known, **node.params)) if len(known) == len(operands) else None
    )


def _unviewed(constant: Node, view: Node) -> Tensor | None:
    """What the view turns into this constant, if that is not much larger."""
    least, before = Tensor(unbroadcast(constant)), view.inputs[0].shape
    if least.size == 1:
        return least.reshape([]).broadcast_to(before)
    if symbols_of(before) or 0 in before:
        return None
    values = np.broadcast_to(least.value(), tuple(map(fixed, view.shape)))
    if view.op == "reshape":
        values = values.reshape(tuple(map(fixed, before)))
    elif view.op == "transpose":
        values = values.transpose(np.argsort(view.params["order"]))
    values = _shrunk(values)
    if view.op == "slice":
        cuts = zip(values.shape, before, view.params["steps"])
        if any(size > 1 and (size, step) != (whole, 1) for size, whole, step in cuts):
            return None
    if values.size > _MOST_GROWTH * fixed(least.size):
        return None
    return ops.constant(values, constant.dtype).broadcast_to(before)


def _shrunk(values: Array) -> Array:
    """With a size of 1 on each axis along which nothing changes."""
    for axis in range(values.ndim):
        if (values == (first := values.take([0], axis))).all():
            values = first
    return values
