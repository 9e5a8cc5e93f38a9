"""Symbolic dimensions, conditions on them, the broadcasting rule and strided layouts."""

from onnxsmith.shapes.bounds import bounds, maximum, minimum
from onnxsmith.shapes.broadcast import broadcast_dims, broadcast_shapes
from onnxsmith.shapes.conditions import Condition, choose, eq, ge, gt, indicator, le, lt, ne
from onnxsmith.shapes.dims import (
    MAX_SIZE,
    Dim,
    Expr,
    Shape,
    complexity,
    evaluate,
    product,
    symbol,
    symbol_name,
    symbols_of,
    total,
    typical,
)
from onnxsmith.shapes.division import ceil_div, exact_div, trunc_div
from onnxsmith.shapes.layout import Layout, merge_axes
from onnxsmith.shapes.printing import format_dim, format_shape
from onnxsmith.shapes.ranges import narrowed
from onnxsmith.shapes.substitution import substitute

__all__ = [
    "MAX_SIZE",
    "Condition",
    "Dim",
    "Expr",
    "Layout",
    "Shape",
    "bounds",
    "broadcast_dims",
    "broadcast_shapes",
    "ceil_div",
    "choose",
    "complexity",
    "eq",
    "evaluate",
    "exact_div",
    "format_dim",
    "format_shape",
    "ge",
    "gt",
    "indicator",
    "le",
    "lt",
    "maximum",
    "merge_axes",
    "minimum",
    "narrowed",
    "ne",
    "product",
    "substitute",
    "symbol",
    "symbol_name",
    "symbols_of",
    "total",
    "trunc_div",
    "typical",
]
