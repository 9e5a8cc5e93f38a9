"""What is known about the elements of small tensors while tracing.

Integer and boolean tensors carry dimensions as their elements, so arithmetic on sizes leaves no
nodes. Floats stay real nodes, but are looked through where they turn back into integers.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from onnxsmith import shapes
from onnxsmith.core.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    HALVES,
    INT32,
    INT64,
    Array,
    DType,
    is_float,
    limits,
)
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Node, TensorType
from onnxsmith.core.primitives import VIEWS, identity
from onnxsmith.shapes import Condition, Dim, Expr

#: The most elements of a tensor that is folded while tracing.
SMALL = 1024
#: The most elements of one with symbolic contents.
_SYMBOLIC_SIZE = 64
#: A dimension that grows past this is computed at run time, or gets a symbol of its own.
MAX_COMPLEXITY = 200
#: How many float operations are looked through.
_FLOAT_DEPTH = 12

_MOVES = VIEWS | {"concat", "pad", "gather"}

_INTEGER_RULES: dict[str, Callable[..., Dim]] = {
    "neg": operator.neg,
    "abs": lambda a: shapes.maximum(a, -a),
    "sign": lambda a: shapes.minimum(shapes.maximum(a, -1), 1),
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": shapes.trunc_div,
    "mod": lambda a, b: a % b if b != 0 else 0,
    "rem": lambda a, b: a - shapes.trunc_div(a, b) * b if b != 0 else 0,
    "min": shapes.minimum,
    "max": shapes.maximum,
    "eq": lambda a, b: shapes.indicator(shapes.eq(a, b)),
    "lt": lambda a, b: shapes.indicator(shapes.lt(a, b)),
    "le": lambda a, b: shapes.indicator(shapes.le(a, b)),
    "where": lambda flag, a, b: b + flag * (a - b),
}
_BOOLEAN_RULES: dict[str, Callable[..., Dim]] = {
    "not": lambda a: 1 - a,
    "and": shapes.minimum,
    "or": shapes.maximum,
    "xor": lambda a, b: shapes.maximum(a - b, b - a),
}


def is_small(node: Node, limit: int = SMALL) -> bool:
    if not isinstance(node.type, TensorType) or Expr in map(type, node.shape):
        return False
    size = node.type.size
    return isinstance(size, int) and size <= limit


def is_literal(node: Node) -> bool:
    """Whether the node is a small constant that is no weight, or a broadcast of one."""
    source = node.inputs[0] if node.op == "broadcast" else node
    return uncarried(source).op in ("constant", "iota") and is_small(node)


def uncarried(node: Node) -> Node:
    """What a cast to half precision stands for, if it does not round."""
    carries = node.op == "cast" and node.params["carries"] and node.dtype in HALVES
    return node.inputs[0] if carries and is_float(node.inputs[0].dtype) else node


def dims_of(node: Node) -> Array | None:
    """The elements of an integer or boolean tensor as an array of dimensions, if known."""
    if not is_small(node) or is_float(node.dtype) or node.dtype.hasobject:
        return None
    if node.op == "sizes":
        return _objects(node.params["values"], node.shape)
    if node.op == "broadcast" and (source := dims_of(node.inputs[0])) is not None:
        return np.broadcast_to(source, node.params["shape"])
    if node.static:
        return _objects([int(x) for x in static_value(node).ravel().tolist()], node.shape)
    return None


def derive_dims(node: Node) -> Array | None:
    """The symbolic elements of a new node, from those of its inputs."""
    if not node.inputs or node.symbols or node.binds or not is_small(node, _SYMBOLIC_SIZE):
        return None
    if is_float(node.dtype) or node.dtype.hasobject:
        return None
    if not all(is_small(source) for source in node.inputs):
        return None
    result = _from_floats(node) if is_float(node.inputs[-1].dtype) else _from_integers(node)
    if result is None:
        return None
    result = np.asarray(result, object).reshape(node.shape)
    if any(shapes.complexity(dim) > MAX_COMPLEXITY for dim in result.flat):
        return None
    fitting = (_fits(dim, node.dtype) or _is_size(dim, node.dtype) for dim in result.flat)
    return result if node.dtype == BOOL or all(fitting) else None


def _fits(dim: Dim, dtype: DType) -> bool:
    (low, high), (least, greatest) = shapes.bounds(dim), limits(dtype)
    return least <= low and high <= greatest


def _is_size(dim: Dim, dtype: DType) -> bool:
    """Whether it is a product such as exporters compute for a shape, and no hash that may wrap."""
    if isinstance(dim, int) or dtype not in (INT32, INT64):
        return False
    largest = math.isqrt(int(limits(dtype)[1]))
    return all(
        abs(factor) <= largest and len(monomial) - len(set(monomial)) < 2
        for monomial, factor in dim.terms.items()
    )


def fit_conditions(dims: Array, dtype: DType) -> list[Condition]:
    """What `derive_dims` took for granted. Every target refuses a size past int64 by itself."""
    doubtful = [dim for dim in dims.flat if dtype == INT32 and not _fits(dim, dtype)]
    return [shapes.le(end, 2**31 - 1) for dim in doubtful for end in (dim, -dim - 1)]


def _from_integers(node: Node) -> Any:
    operands = []
    for source in node.inputs:
        if (dims := dims_of(source)) is None:
            return None
        operands.append(dims)
    if node.op == "gather":
        if not all(source.static for source in node.inputs[1:]):
            return None
        operands[1:] = [index.astype(np.int64) for index in operands[1:]]
    if node.op in _MOVES:
        assert node.primitive.compute is not None
        return node.primitive.compute(*operands, **node.params)
    if node.op == "reduce":
        combine, axes = node.params["combine"], node.params["axes"]
        start: Dim = int(identity(combine, node.dtype))
        rows = np.moveaxis(operands[0], axes, range(-len(axes), 0))
        kept = rows.shape[: rows.ndim - len(axes)]
        rule = _INTEGER_RULES[combine]
        return [reduce(rule, rows[(*at, ...)].flat, start) for at in np.ndindex(kept)]
    if node.op == "cast":
        if node.dtype != BOOL:
            return operands[0]
        return _map(lambda dim: shapes.indicator(shapes.ne(dim, 0)), *operands)
    rules = _INTEGER_RULES | _BOOLEAN_RULES if node.dtype == BOOL else _INTEGER_RULES
    return _map(rules[node.op], *operands) if node.op in rules else None


@dataclass(frozen=True)
class _Ratio:
    """The value of a float that was computed from sizes."""

    top: Dim
    bottom: Dim = 1

    @property
    def exact(self) -> bool:
        """Other quotients were rounded once, which changes no floor of a size below 2**24."""
        return isinstance(self.bottom, int) and self.bottom.bit_count() == 1


def _from_floats(node: Node) -> Any:
    if node.op not in ("cast", "eq", "lt", "le"):
        return None
    operands = [_ratios(source, _FLOAT_DEPTH) for source in node.inputs]
    if any(operand is None for operand in operands):
        return None
    if node.op != "cast":
        rule = _INTEGER_RULES[node.op]
        return _map(lambda a, b: rule(a.top * b.bottom, b.top * a.bottom), *operands)
    if node.dtype == BOOL:
        return _map(lambda a: shapes.indicator(shapes.ne(a.top, 0)), *operands)
    return _map(lambda a: shapes.trunc_div(a.top, a.bottom), *operands)


def _ratios(node: Node, depth: int) -> Array | None:
    if not depth or not is_small(node, _SYMBOLIC_SIZE):
        return None
    if not is_float(node.dtype):
        return None if (dims := dims_of(node)) is None else _map(_Ratio, dims)
    if node.dtype not in (FLOAT32, FLOAT64) or node.symbols:
        return None
    if node.static:
        values = static_value(node)
        if not np.isfinite(values).all():
            return None
        fractions = [Fraction(value) for value in values.ravel().tolist()]
        # A product with a long fraction such as float32(0.1) is rounded, and its floor may move.
        if any(fraction.denominator > 1024 for fraction in fractions):
            return None
        return _objects([_Ratio(f.numerator, f.denominator) for f in fractions], node.shape)
    if not node.inputs or not (node.op in _MOVES or node.primitive.elementwise):
        return None
    operands = []
    for position, source in enumerate(node.inputs):
        if node.op == "gather" and position:
            operand = static_value(source) if source.static else None
        else:
            operand = _ratios(source, depth - 1)
        if operand is None:
            return None
        operands.append(operand)
    if node.op in _MOVES:
        assert node.primitive.compute is not None
        return np.asarray(node.primitive.compute(*operands, **node.params), object)
    result = _map(lambda *ratios: _apply(node.op, *ratios), *operands)
    return None if any(ratio is None for ratio in result.flat) else result


def _apply(op: str, a: _Ratio, b: _Ratio | None = None, *others: _Ratio) -> _Ratio | None:
    if b is None:
        results = {
            "cast": lambda: a,
            "neg": lambda: _Ratio(-a.top, a.bottom),
            "floor": lambda: _Ratio(a.top // a.bottom),
            "ceil": lambda: _Ratio(shapes.ceil_div(a.top, a.bottom)),
        }
        return results[op]() if op in results else None
    if others or not (a.exact and b.exact):
        return None
    left, right = a.top * b.bottom, b.top * a.bottom
    if op == "mul":
        return _Ratio(a.top * b.top, a.bottom * b.bottom)
    if op == "div":
        return _Ratio(left, right) if right != 0 and shapes.ge(right, 0).holds else None
    if op in ("add", "sub", "min", "max"):
        return _Ratio(_INTEGER_RULES[op](left, right), a.bottom * b.bottom)
    return None


def _map(function: Callable[..., object], *arrays: Any) -> Array:
    return _objects([function(*items) for items in zip(*(a.flat for a in arrays))], arrays[0].shape)


def _objects(items: Any, shape: Any) -> Array:
    return np.fromiter(items, object, len(items)).reshape(shape)
