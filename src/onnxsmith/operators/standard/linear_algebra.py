"""Matrix products and determinants."""

from __future__ import annotations

import numpy as np

from onnxsmith import shapes
from onnxsmith.core import control, ops
from onnxsmith.core.dtypes import (
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    convert,
    is_float,
    is_narrow_float,
    wide_float,
)
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ShapeError
from onnxsmith.operators.arguments import expect_rank
from onnxsmith.operators.registry import operator


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    expect_rank(b, 2, "B")
    dtype = _scaling_dtype(a.dtype, alpha, beta)
    # The standard's tests give a vector for a vector, where onnxruntime gives a row.
    left, right = a.mT if transA and a.rank > 1 else a, b.mT if transB else b
    # Integers are multiplied exactly, and only then scaled.
    product = left.cast(dtype) @ right.cast(dtype) if is_float(a.dtype) else left @ right
    result = _scaled(product.cast(dtype), alpha)
    if c is not None and beta != 0:
        result += _scaled(c.cast(dtype), beta).broadcast_to(result.shape)
    return result.cast(a.dtype)


def _scaling_dtype(dtype: DType, *factors: float) -> DType:
    """The operands' own type if it holds the factors, otherwise a float that does."""
    if is_float(dtype) and not is_narrow_float(dtype):
        return dtype
    if convert(np.array(factors), dtype).tolist() == list(factors):
        return dtype
    return FLOAT32 if is_float(dtype) else FLOAT64


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


@operator("GroupedMatMul")
def grouped_matmul(
    x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None = None, *, transB: int
) -> Tensor:
    """One product for each group, over the rows that chose it. No weights are copied per row."""
    expect_rank(x, 2, "the input")
    expect_rank(weights, 3, "the weights")
    expect_rank(groups, 2, "group_indices")
    weights = weights.mT if transB else weights
    (count, _, width), choices = weights.shape, groups.shape[1]
    rows = ops.common_dim([x.shape[0], groups.shape[0]], "each row needs its group_indices")
    chosen = groups.cast(INT64).reshape([rows * choices])
    ops.require_all((chosen >= 0) & (chosen < count), "a group index is out of range")

    def multiply(group: Tensor, carried: list[Tensor]) -> control.Iteration:
        places = ops.nonzero(chosen == group)
        product = ops.gather(x, places / choices) @ ops.gather(weights, group)
        return control.Iteration([ops.scatter(carried[0], product, places)])

    (result,), _ = control.loop(multiply, [ops.full([rows * choices, width], 0, x.dtype)], count)
    if bias is not None:
        result += ops.gather(ops.with_shape(bias, [count, width], "the bias"), chosen)
    return result.reshape([rows, choices, width])


@operator("Det")
def det(x: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting, on all the matrices at once."""
    if x.rank < 2:
        raise ShapeError(f"{x.node.type} is not a batch of matrices")
    size = ops.common_dim(x.shape[-2:], "the matrices must be square")
    count, row = shapes.product(x.shape[:-2]), ops.iota(size)
    each = ops.iota(count)[:, None]

    def eliminate(column: Tensor, carried: list[Tensor]) -> control.Iteration:
        matrices, product = carried
        candidates = ops.where(row < column, -1, abs(ops.gather(matrices, column, axis=2)))
        best = ops.argmax(candidates, 1, keepdims=True)
        swapped = ops.where(row == column, best, ops.where(row == best, column, row))
        matrices = ops.gather(matrices, each, swapped)
        top = ops.gather(matrices, column, axis=1)
        pivot = ops.gather(top, column, axis=1)[:, None]
        factors = ops.gather(matrices, column, axis=2) / pivot
        factors = ops.where((row > column) & (pivot != 0), factors, 0)
        signed = ops.where(best == column, pivot, -pivot)
        return control.Iteration([matrices - factors[:, :, None] * top[:, None], product * signed])

    dtype = wide_float(x.dtype)
    start = [x.reshape([count, size, size]).cast(dtype), ops.full([count, 1], 1, dtype)]
    product = start[1] if size == 0 else control.loop(eliminate, start, size)[0][1]
    return product.reshape(x.shape[:-2]).cast(x.dtype)
