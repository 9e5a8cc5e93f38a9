"""The operators that draw random numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, INT64, DType, is_float, wide_float
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ShapeError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators.arguments import expect_rank
from onnxsmith.operators.registry import operator
from onnxsmith.shapes import Dim, format_shape


def draw(shape: Sequence[Dim], distribution: str, seed: float | None) -> Tensor:
    for size in shape:
        ops.require(shapes.ge(size, 0), f"{format_shape(shape)} is not a shape")
    bits = None if seed is None else int(np.float32(seed).view(np.uint32))
    return ops.random(shape, distribution, bits)


def _stretch(draws: Tensor, factor: float, offset: float, dtype: DType) -> Tensor:
    if not is_float(dtype):
        raise ShapeError(f"random numbers must be floats, not {dtype.name}")
    return (draws.cast(wide_float(dtype)) * factor + offset).cast(dtype)


def _dtype_like(x: Tensor, dtype: int | None) -> DType:
    return x.dtype if dtype is None else dtype_from_onnx(dtype)


@operator("RandomUniform")
def random_uniform(
    *, shape: Sequence[int], dtype: int, low: float, high: float, seed: float | None = None
) -> Tensor:
    return _stretch(draw(shape, "uniform", seed), high - low, low, dtype_from_onnx(dtype))


@operator("RandomUniformLike")
def random_uniform_like(
    x: Tensor, *, dtype: int | None = None, low: float, high: float, seed: float | None = None
) -> Tensor:
    return _stretch(draw(x.shape, "uniform", seed), high - low, low, _dtype_like(x, dtype))


@operator("RandomNormal")
def random_normal(
    *, shape: Sequence[int], dtype: int, mean: float, scale: float, seed: float | None = None
) -> Tensor:
    return _stretch(draw(shape, "normal", seed), scale, mean, dtype_from_onnx(dtype))


@operator("RandomNormalLike")
def random_normal_like(
    x: Tensor, *, dtype: int | None = None, mean: float, scale: float, seed: float | None = None
) -> Tensor:
    return _stretch(draw(x.shape, "normal", seed), scale, mean, _dtype_like(x, dtype))


@operator("Bernoulli")
def bernoulli(p: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    return (draw(p.shape, "uniform", seed) < p.cast(FLOAT32)).cast(_dtype_like(p, dtype))


@operator("Multinomial")
def multinomial(
    logits: Tensor, *, dtype: int, sample_size: int, seed: float | None = None
) -> Tensor:
    expect_rank(logits, 2, "the input")
    logits = logits.cast(FLOAT32)
    running = ops.cumulative("add", ops.exp(logits - ops.max(logits, 1, keepdims=True)), 1)
    # The last share is exactly 1, which no draw reaches.
    shares = running / running[:, -1, None]
    draws = draw([logits.shape[0], sample_size], "uniform", seed)
    passed = shares[:, None] <= draws[:, :, None]
    return ops.sum(passed.cast(INT64), 2).cast(dtype_from_onnx(dtype))
