"""Operators that make a tensor from a few numbers."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, FLOAT64, INT64, Array, is_float, is_narrow_float
from onnxsmith.core.tensor import Tensor, normalise_axis
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators.arguments import expect_rank, per_axis
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.slicing import count_steps


@operator("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    fill = ops.constant(0, FLOAT32) if value is None else ops.constant(value).reshape([])
    return fill.broadcast_to(per_axis(shape).dims(low=0))


@operator("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    dtype = dtype_from_onnx(stash_type) if is_narrow_float(start.dtype) else start.dtype
    first, last, step = (x.reshape([]).cast(dtype) for x in (start, limit, delta))
    ops.require_all(step != 0, "delta must not be 0")
    if is_float(dtype):
        steps = (last - first).cast(FLOAT64) / step.cast(FLOAT64)
        count = ops.maximum(ops.ceil(steps).cast(INT64), 0).dim(low=0)
    else:
        count = count_steps(last.cast(INT64) - first.cast(INT64), step.cast(INT64))
    return (ops.iota(count).cast(dtype) * step + first).cast(start.dtype)


@operator("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    expect_rank(x, 2, "the input")
    on_diagonal = ops.positions(x.shape, 1) - ops.positions(x.shape, 0) == k
    return on_diagonal.cast(x.dtype if dtype is None else dtype_from_onnx(dtype))


@operator("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    axis = normalise_axis(axis, indices.rank + 1)
    count = depth.cast(INT64).dim(low=0)
    index = indices.cast(INT64).unsqueeze(axis)
    classes = ops.positions([count] * index.rank, axis)
    off, on = values.reshape([2])
    return ops.where(ops.where(index < 0, index + count, index) == classes, on, off)
