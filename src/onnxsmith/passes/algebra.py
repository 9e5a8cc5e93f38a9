"""Arithmetic that changes no bit of any result."""

from __future__ import annotations

import math

from onnxsmith.core.dtypes import BOOL, HALVES, DType, is_float, is_integer, limits
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.passes.driver import Replacement, Uses, on
from onnxsmith.passes.patterns import number, operand_orders, unbroadcast

#: The operand that leaves the other as it is. For floats, 0.0 + -0.0 is 0.0: the zeros differ.
_NEUTRAL = {"mul": 1, "div": 1, "pow": 1, "add": -0.0, "sub": 0.0, "or": 0, "xor": 0, "and": True}


@on(*_NEUTRAL)
def drop_neutral(node: Node, uses: Uses) -> Replacement:
    """`x * 1`, `x - 0`, `x & True` and the like."""
    if node.op == "and" and node.dtype != BOOL:
        return None
    neutral = _NEUTRAL[node.op]
    for x, other in operand_orders(node):
        if (value := number(other)) == neutral and (
            not is_float(node.dtype) or math.copysign(1, value) == math.copysign(1, neutral)
        ):
            return Tensor(x)
    return None


@on("neg", "not")
def drop_double_negation(node: Node, uses: Uses) -> Replacement:
    (inner,) = node.inputs
    return Tensor(inner.inputs[0]) if inner.op == node.op else None


@on("eq")
def drop_comparison_with_flag(node: Node, uses: Uses) -> Replacement:
    """`x == True` and `x == False`."""
    x, other = node.inputs
    if x.dtype != BOOL or (flag := number(other)) is None:
        return None
    return Tensor(x) if flag else ~Tensor(x)


@on("where")
def settle_where(node: Node, uses: Uses) -> Replacement:
    """A choice that is none, or whose condition is negated."""
    condition, a, b = node.inputs
    if a is b:
        return Tensor(a)
    if (flag := number(condition)) is not None:
        return Tensor(a if flag else b)
    return emit("where", condition.inputs[0], b, a) if condition.op == "not" else None


@on("cast")
def merge_casts(node: Node, uses: Uses) -> Replacement:
    """Skip a type that holds every value of the one before."""
    (middle,) = node.inputs
    if middle.dtype == node.dtype:
        return Tensor(middle)
    if middle.op != "cast" or not _holds(middle.dtype, middle.inputs[0].dtype):
        return None
    (source,) = middle.inputs
    halves = [cast for cast in (middle, node) if {cast.dtype, cast.inputs[0].dtype} & set(HALVES)]
    rounds = not all(cast.params["carries"] for cast in halves)
    # A half that was computed is still in float32, and these casts are what rounds it.
    if rounds and source.dtype == node.dtype and source.dtype in HALVES and source.inputs:
        return None
    return Tensor(source).cast(node.dtype, rounds=rounds)


def _holds(wide: DType, narrow: DType) -> bool:
    if narrow == BOOL:
        return wide.isbuiltin == 1
    if is_integer(wide) and is_integer(narrow):
        return limits(wide)[0] <= limits(narrow)[0] and limits(narrow)[1] <= limits(wide)[1]
    return is_float(wide) and is_float(narrow) and wide.itemsize > max(narrow.itemsize, 2)


def broadcast_last(node: Node, uses: Uses) -> Replacement:
    """Compute on the elements that differ, and repeat the result."""
    if not node.primitive.elementwise or any(x.op != "broadcast" for x in node.inputs):
        return None
    sources = [unbroadcast(x) for x in node.inputs]
    rank = max(len(source.shape) for source in sources)
    shape = []
    for axis in range(-rank, 0):
        sizes = {x.shape[axis] for x in sources if len(x.shape) >= -axis} - {1}
        shape.append(node.shape[axis] if len(sizes) > 1 else next(iter(sizes), 1))
    if (small := tuple(shape)) == node.shape:
        return None
    operands = [x if x.shape == small else emit("broadcast", x, shape=small) for x in sources]
    return emit("broadcast", emit(node.primitive, *operands, **node.params), shape=node.shape)


RULES = [
    drop_neutral,
    drop_double_negation,
    drop_comparison_with_flag,
    settle_where,
    merge_casts,
    broadcast_last,
]
