"""Reductions as pools, and pools, products and resampling as convolutions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxsmith.core.dtypes import FLOAT32, FLOAT64, INT8
from onnxsmith.shapes import product
from onnxsmith.targets.onnx.equivalents.registry import equivalent, fixed, numbers, real
from onnxsmith.targets.onnx.pending import Value
from onnxsmith.targets.onnx.reshaping import known_shape, reshape
from onnxsmith.targets.onnx.sizes import Sizes
from onnxsmith.targets.onnx.substitutes.registry import only_if

if TYPE_CHECKING:
    from onnxsmith.targets.onnx.writer import Writer

Ints = tuple[int, ...]

#: A larger window is not spelt out tap by tap.
_MOST_TAPS = 49


def _uniform(write: Writer, x: Value, shape: Sequence[int], number: float) -> Value:
    """Weights of one number for `x`. In a QDQ model they are quantised too, which loses nothing."""
    if not (write.is_in_qdq and x.dtype == FLOAT32):
        return write.constant(np.full(shape, number, x.dtype))
    operands = np.ones(shape, INT8), np.array(number, FLOAT32), np.zeros((), INT8)
    weights = write("DequantizeLinear", *operands)
    weights.dtype, weights.shape = FLOAT32, tuple(shape)
    return weights


# Reductions.


def _reduced_axes(rank: int, axes: Value | None, noop_with_empty_axes: int) -> list[int]:
    listed = [] if axes is None else numbers(axes).ravel().tolist()
    only_if(rank > 0 and (bool(listed) or not noop_with_empty_axes))
    return sorted({axis % rank for axis in listed or range(rank)})


def _reduction_as_pool(
    pool: str, write: Writer, x: Value, axes: Value | None = None, *, keepdims: int, **more: int
) -> Value:
    shape, sizes = known_shape(write, real(x)), Sizes.of(write, [x])
    reduced = _reduced_axes(len(shape), axes, **more)
    kept = tuple(1 if axis in reduced else size for axis, size in enumerate(shape))
    if len(shape) in (3, 4) and reduced[0] >= 2:
        x = _pooled(write, pool, x, [axis - 2 for axis in reduced])
    else:
        left = list(shape)
        for _, run in itertools.groupby(enumerate(reduced), lambda item: item[1] - item[0]):
            first, *others = (axis for _, axis in run)
            end = first + 1 + len(others)
            image = product(left[:first]), 1, product(left[first:end]), product(left[end:])
            x = _pooled(write, pool, reshape(write, x, image, sizes), [0])
            left[first:end] = [1] * (end - first)
    dropped = tuple(size for axis, size in enumerate(shape) if axis not in reduced)
    return reshape(write, x, kept if keepdims else dropped, sizes)


def _pooled(write: Writer, pool: str, x: Value, axes: list[int]) -> Value:
    batch, channels, *image = known_shape(write, x)
    left = [1 if axis in axes else size for axis, size in enumerate(image)]
    if product(left) == 1 and write.has(f"Global{pool}"):
        result = write(f"Global{pool}", x)
    else:
        kernel = fixed([size if axis in axes else 1 for axis, size in enumerate(image)])
        result = write(pool, x, kernel_shape=kernel)
    result.shape = batch, channels, *left
    return result


equivalent("ReduceMean")(partial(_reduction_as_pool, "AveragePool"))
equivalent("ReduceMax")(partial(_reduction_as_pool, "MaxPool"))


@equivalent("ReduceMin")
def _least(write: Writer, x: Value, axes: Value | None = None, **attributes: int) -> Value:
    return write("Neg", write("ReduceMax", write("Neg", real(x)), axes, **attributes))


@equivalent("ReduceSum")
def _sum_as_mean(
    write: Writer, x: Value, axes: Value | None = None, *, keepdims: int, **more: int
) -> Value:
    only_if(x.dtype == FLOAT32)
    shape = known_shape(write, x)
    count = math.prod(fixed([shape[axis] for axis in _reduced_axes(len(shape), axes, **more)]))
    return write("Mul", write("ReduceMean", x, axes, keepdims=keepdims), count)


def _reduction_as_product(
    averages: bool,
    write: Writer,
    x: Value,
    axes: Value | None = None,
    *,
    keepdims: int,
    **more: int,
) -> Value:
    *outer, last = shape = known_shape(write, real(x))
    only_if(bool(outer) and _reduced_axes(len(shape), axes, **more) == [len(outer)])
    (count,) = fixed([last])
    result = write("MatMul", x, _uniform(write, x, [count, 1], 1 / count if averages else 1))
    result.shape = *outer, 1
    return result if keepdims else reshape(write, result, tuple(outer))


equivalent("ReduceMean")(partial(_reduction_as_product, True))
equivalent("ReduceSum")(partial(_reduction_as_product, False))


# Pools.


def _global_as_window(pool: str, write: Writer, x: Value) -> Value:
    return _pooled(write, pool, x, list(range(len(known_shape(write, x)) - 2)))


equivalent("GlobalAveragePool")(partial(_global_as_window, "AveragePool"))
equivalent("GlobalMaxPool")(partial(_global_as_window, "MaxPool"))


@equivalent("GlobalAveragePool")
def _global_as_mean(write: Writer, x: Value) -> Value:
    only_if(len(shape := known_shape(write, x)) > 2)
    return write("ReduceMean", x, list(range(2, len(shape))))


@equivalent("AveragePool")
def _average_as_conv(
    write: Writer, x: Value, *, ceil_mode: int, count_include_pad: int, **window: Any
) -> Value:
    is_padded = any(window.get("pads", ())) or window["auto_pad"].startswith("SAME")
    only_if(not ceil_mode and (bool(count_include_pad) or not is_padded))
    (channels,), kernel = fixed(known_shape(write, x)[1:2]), window["kernel_shape"]
    weights = _uniform(write, x, [channels, 1, *kernel], 1 / math.prod(kernel))
    return write("Conv", x, weights, group=channels, **_stated(window))


@equivalent("MaxPool")
def _greatest_of_taps(
    write: Writer, x: Value, *, kernel_shape: Ints, auto_pad: str, ceil_mode: int, **window: Any
) -> Value:
    only_if(not (ceil_mode or auto_pad.startswith("SAME") or any(window.get("pads", ()))))
    only_if(math.prod(kernel_shape) <= _MOST_TAPS)
    ones = (1,) * len(kernel_shape)
    steps = zip(kernel_shape, window.get("strides", ones), window.get("dilations", ones))
    for axis, (size, stride, dilation) in enumerate(steps, 2):
        taps = [
            write("Slice", x, [tap * dilation], [after * dilation or 2**63 - 1], [axis], [stride])
            for tap, after in zip(range(size), range(1 - size, 1))
        ]
        x = reduce(lambda a, b: write("Max", a, b), taps)
    return x


def _stated(window: dict[str, Any]) -> dict[str, Any]:
    """Some readers refuse `auto_pad` beside `pads`, even where it says nothing."""
    return {name: value for name, value in window.items() if value != "NOTSET"}


# Products.


def _is_weight(value: Value) -> bool:
    return value.is_constant or value.codes is not None


def _pointwise(write: Writer, x: Value, filters: Value, bias: Value | None = None) -> Value:
    """`x @ filters.T + bias`, as a convolution of images of one pixel."""
    *outer, _ = known_shape(write, real(x))
    count, depth = fixed(known_shape(write, filters))
    operands = [
        reshape(write, x, (product(outer), depth, 1, 1)),
        reshape(write, filters, (count, depth, 1, 1)),
        *([] if bias is None else [reshape(write, bias, (count,))]),
    ]
    result = write("Conv", *operands, kernel_shape=(1, 1))
    result.shape = product(outer), count, 1, 1
    return reshape(write, result, (*outer, count), Sizes.of(write, [x]))


def _transposed(write: Writer, matrix: Value) -> Value:
    result = write("Transpose", matrix, perm=(1, 0))
    result.shape = known_shape(write, matrix)[::-1]
    return result


@equivalent("MatMul")
def _product_as_gemm(write: Writer, a: Value, b: Value) -> Value:
    (*outer, depth), right = known_shape(write, real(a)), known_shape(write, b)
    only_if(len(right) == 2)
    result = write("Gemm", reshape(write, a, (product(outer), depth)), b)
    result.shape = product(outer), right[1]
    return reshape(write, result, (*outer, right[1]), Sizes.of(write, [a, b]))


@equivalent("MatMul")
def _product_as_conv(write: Writer, a: Value, b: Value) -> Value:
    only_if(_is_weight(b) and len(known_shape(write, b)) == 2)
    return _pointwise(write, a, _transposed(write, b))


@equivalent("MatMul")
def _product_as_sum(write: Writer, a: Value, b: Value) -> Value:
    """For two activations, as in attention, which no convolution takes."""
    left, right, sizes = known_shape(write, real(a)), known_shape(write, b), Sizes.of(write, [a, b])
    only_if(not _is_weight(b) and min(len(left), len(right)) >= 2)
    rows = reshape(write, a, (*left, 1), sizes)
    columns = reshape(write, b, (*right[:-2], 1, *right[-2:]), sizes)
    return write("ReduceSum", write("Mul", rows, columns), [-2], keepdims=0)


@equivalent("Gemm")
def _gemm_as_product(
    write: Writer, a: Value, b: Value, c: Value | None = None, **attributes: float
) -> Value:
    only_if(attributes["alpha"] == 1 and (c is None or attributes["beta"] == 1))
    a = _transposed(write, a) if attributes["transA"] else a
    result = write("MatMul", a, _transposed(write, b) if attributes["transB"] else b)
    return result if c is None else write("Add", result, c)


@equivalent("Gemm")
def _gemm_as_conv(
    write: Writer, a: Value, b: Value, c: Value | None = None, **attributes: float
) -> Value:
    only_if(_is_weight(b) and attributes["alpha"] == 1 and not attributes["transA"])
    filters = b if attributes["transB"] else _transposed(write, b)
    if c is not None:
        count = known_shape(write, filters)[0]
        only_if(attributes["beta"] == 1 and known_shape(write, c) in [(count,), (1, count)])
    return _pointwise(write, a, filters, c)


# Norms.


@equivalent("LayerNormalization")
def _layer_as_instance(
    write: Writer, x: Value, *affine: Value, axis: int, epsilon: float, **_: int
) -> Value:
    only_if(x.dtype == FLOAT32)
    shape, sizes = known_shape(write, x), Sizes.of(write, [x])
    rows = product(shape[:axis]), 1, product(shape[axis:]), 1
    neutral = np.ones(1, FLOAT32), np.zeros(1, FLOAT32)
    x = write("InstanceNormalization", reshape(write, x, rows, sizes), *neutral, epsilon=epsilon)
    x.shape = rows
    x = reshape(write, x, shape, sizes)
    for op_type, operand in zip(("Mul", "Add"), affine):
        x = write(op_type, x, operand)
    return x


@equivalent("BatchNormalization")
def _normalisation_as_conv(
    write: Writer, x: Value, *statistics: Value, epsilon: float, training_mode: int, **_: float
) -> Value:
    ones = (1,) * (len(known_shape(write, x)) - 2)
    only_if(bool(ones) and not training_mode and x.dtype == FLOAT32)
    gain, bias, mean, variance = (numbers(value).astype(FLOAT64) for value in statistics)
    scale = gain / np.sqrt(variance + epsilon)
    weights, shift = scale.reshape(-1, 1, *ones), bias - mean * scale
    operands = (array.astype(FLOAT32) for array in (weights, shift))
    return write("Conv", x, *operands, group=len(scale), kernel_shape=ones)


# Enlarging.


@equivalent("ConvTranspose")
def _transposed_as_conv(
    write: Writer, x: Value, w: Value, *bias: Value, group: int, auto_pad: str, **window: Ints
) -> Value:
    """Zeros go between the pixels, and the mirrored kernel passes over them."""
    only_if(auto_pad in ("NOTSET", "VALID") and "output_shape" not in window)
    inputs, outputs, *kernel = (weights := numbers(w)).shape
    rank, ones = len(kernel), (1,) * len(kernel)
    strides, dilations = window.get("strides", ones), window.get("dilations", ones)
    cut, extra = window.get("pads", (0,) * 2 * rank), window.get("output_padding", (0,) * rank)
    reach = [dilation * (size - 1) for dilation, size in zip(dilations, kernel)]
    before = [reach[i] - cut[i] for i in range(rank)]
    after = [reach[i] - cut[rank + i] + extra[i] - (strides[i] - 1) for i in range(rank)]
    only_if(min(*before, *after) >= 0)
    shape, sizes = list(known_shape(write, x)), Sizes.of(write, [x])
    for axis, stride in enumerate(strides, 2):
        if stride > 1:
            outer, inner = product(shape[: axis + 1]), product(shape[axis + 1 :])
            x = reshape(write, x, (outer, 1, 1, inner), sizes)
            x = write("Pad", x, [0, 0, 0, 0, 0, 0, stride - 1, 0])
            x.shape, shape[axis] = (outer, 1, stride, inner), shape[axis] * stride
    filters = weights.reshape(group, inputs // group, outputs, *kernel).swapaxes(1, 2)
    filters = np.flip(filters.reshape(-1, inputs // group, *kernel), tuple(range(2, 2 + rank)))
    window = {"pads": (*before, *after), "dilations": dilations, "kernel_shape": tuple(kernel)}
    spread = reshape(write, x, tuple(shape), sizes)
    return write("Conv", spread, filters, *bias, group=group, **window)


@equivalent("Resize")
def _enlargement_as_transposed_conv(
    write: Writer, x: Value, _: Value | None, *amounts: Value | None, mode: str, **how: Any
) -> Value:
    """By whole factors, in the modes that only repeat each pixel."""
    placing, rounding = how["coordinate_transformation_mode"], how["nearest_mode"]
    is_centred = "half_pixel" in placing and "tf" not in placing and "round" in rounding
    only_if(mode == "nearest" and (is_centred or (placing, rounding) == ("asymmetric", "floor")))
    only_if("axes" not in how and how["keep_aspect_ratio_policy"] == "stretch")
    shape = known_shape(write, real(x))
    factors = numbers(amounts[-1]) / (fixed(shape) if len(amounts) > 1 else 1)
    only_if(len(factors) == 4 and (factors[:2] == 1).all() and not (factors % 1).any())
    (channels,), kernel = fixed(shape[1:2]), tuple(map(int, factors[2:]))
    weights = _uniform(write, x, [channels, 1, *kernel], 1)
    return write("ConvTranspose", x, weights, group=channels, kernel_shape=kernel, strides=kernel)
