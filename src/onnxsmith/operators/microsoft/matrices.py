"""Inverses, and the distances between the rows of two matrices."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import control, ops
from onnxsmith.core.composites import widened
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ShapeError
from onnxsmith.operators.arguments import expect_rank, expect_word
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.registry import operator

#: With no more features than this, subtracting is as quick as a matrix product.
_FEW_FEATURES = 8
#: A squared distance under this share of the squared norms has lost too many digits.
_CANCELLED = 1 / 64


@operator("Inverse", domain=DOMAIN)
@widened
def inverse(x: Tensor) -> Tensor:
    """Gauss-Jordan elimination with partial pivoting, on all the matrices at once."""
    if x.rank < 2:
        raise ShapeError(f"{x.node.type} is not a batch of matrices")
    size = ops.common_dim(x.shape[-2:], "the matrices must be square")
    if size == 0:
        return x
    shape = [shapes.product(x.shape[:-2]), size, size]
    each, row = ops.iota(shape[0])[:, None], ops.iota(size)

    def eliminate(column: Tensor, carried: list[Tensor]) -> control.Iteration:
        candidates = ops.where(row < column, -1, abs(ops.gather(carried[0], column, axis=2)))
        best = ops.argmax(candidates, 1, keepdims=True)
        swapped = ops.where(row == column, best, ops.where(row == best, column, row))
        rows = ops.gather(carried[0], each, swapped)
        top = ops.gather(rows, column, axis=1)[:, None]
        top = top / ops.gather(top, column, axis=2)[..., None]
        reduced = rows - ops.gather(rows, column, axis=2)[..., None] * top
        return control.Iteration([ops.where((row == column)[:, None], top, reduced)])

    identity = (row[:, None] == row).cast(x.dtype).broadcast_to(shape)
    (solved,), _ = control.loop(eliminate, [ops.concat([x.reshape(shape), identity], 2)], size)
    return solved.narrow(2, size, size).reshape(x.shape)


@operator("CDist", domain=DOMAIN)
def cdist(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    expect_word("metric", metric, "euclidean", "sqeuclidean")
    expect_rank(a, 2, "A")
    expect_rank(b, 2, "B")
    features = ops.common_dim([a.shape[1], b.shape[1]], "A and B differ in their features")
    a, b = (ops.with_shape(x, [x.shape[0], features]) for x in (a, b))
    is_narrow = shapes.le(features, _FEW_FEATURES).holds
    squares = _squared_norms(a[:, None] - b) if is_narrow else _squared_distances(a, b)
    return ops.sqrt(squares) if metric == "euclidean" else squares


def _squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """By a matrix product. Near neighbours, for which that cancels, are subtracted after all."""
    centre = ops.mean(b, 0)
    left, right = a - centre, b - centre
    norms = _squared_norms(left)[:, None] + _squared_norms(right)
    squares = left @ (-2 * right).mT + norms
    near = ops.nonzero(~(squares > _CANCELLED * norms))
    rows, columns = near / b.shape[0], near % b.shape[0]
    exact = _squared_norms(ops.gather(a, rows) - ops.gather(b, columns))
    return ops.scatter(squares, exact, rows, columns)


def _squared_norms(x: Tensor) -> Tensor:
    return ops.sum(x * x, -1)
