"""Every primitive, with its type rule and its NumPy rule.

The rules trust their parameters: `ops` checks and normalises what an operator passes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from onnxsmith.core.dtypes import FLOAT32, FLOAT64, INT64, Array, DType, extremes
from onnxsmith.core.elementwise import ELEMENTWISE
from onnxsmith.core.graph import Node, Primitive, TensorType, TupleType, Type
from onnxsmith.errors import InputError
from onnxsmith.shapes import Dim, Shape, total

PRIMITIVES = dict(ELEMENTWISE)

#: These change which elements are read, and compute nothing.
VIEWS = frozenset(["reshape", "transpose", "broadcast", "slice"])


def viewed(node: Node) -> Node:
    """The node whose elements a chain of views shows."""
    while node.op in VIEWS:
        (node,) = node.inputs
    return node


_COMBINERS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def _define(name: str, infer: Callable[..., Type], compute: Callable[..., Any] | None) -> None:
    PRIMITIVES[name] = Primitive(name, infer, compute)


def _declared(*inputs: Type, type: Type, **params: object) -> Type:
    return type


def _unchanged(x: TensorType, *others: TensorType, **params: object) -> TensorType:
    return x


def _reshaped(x: TensorType, *, shape: Shape, **params: object) -> TensorType:
    return TensorType(x.dtype, shape)


def _kept(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


# Sources.

_define("input", _declared, None)
_define(
    "constant",
    lambda value: TensorType(value.array.dtype, value.array.shape),
    lambda value: value.array,
)
_define("weight", lambda source: source.type, lambda source: source.load())
#: A small integer or boolean tensor whose elements, in row-major order, are dimensions.
_define(
    "sizes",
    lambda values, dtype, shape: TensorType(dtype, shape),
    lambda values, dtype, shape: np.array(values, np.int64).astype(dtype).reshape(shape),
)
_define("iota", lambda size: TensorType(INT64, (size,)), lambda size: np.arange(size, dtype=INT64))
#: `distribution` is "uniform" on [0, 1) or standard "normal"; `stream` keeps two nodes apart.
_define("random", lambda shape, distribution, seed, stream: TensorType(FLOAT32, shape), None)
#: Binds a symbol to the value of an int64 scalar, clamped to `low` and `high`.
_define("size", _unchanged, lambda x, binds, low, high: np.clip(x, low, high))


# Views and copies.


def _slice(x: Array, *, starts: Shape, steps: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    firsts = tuple(slice(start, None, step) for start, step in zip(starts, steps))
    return x[firsts][tuple(map(slice, shape))]


def _infer_concat(*parts: TensorType, axis: int) -> TensorType:
    shape = list(parts[0].shape)
    shape[axis] = total(part.shape[axis] for part in parts)
    return TensorType(parts[0].dtype, tuple(shape))


def _infer_pad(x: TensorType, fill: TensorType, *, before: Shape, after: Shape) -> TensorType:
    return TensorType(x.dtype, tuple(a + n + b for a, n, b in zip(before, x.shape, after)))


def _pad(x: Array, fill: Array, *, before: tuple[int, ...], after: tuple[int, ...]) -> Array:
    result = np.full([a + n + b for a, n, b in zip(before, x.shape, after)], fill, x.dtype)
    result[tuple(slice(start, start + size) for start, size in zip(before, x.shape))] = x
    return result


_define("reshape", _reshaped, lambda x, shape: x.reshape(shape))
_define(
    "transpose",
    lambda x, order: TensorType(x.dtype, tuple(x.shape[axis] for axis in order)),
    lambda x, order: x.transpose(order),
)
_define("broadcast", _reshaped, lambda x, shape: np.broadcast_to(x, shape))
_define("slice", _reshaped, _slice)
_define("concat", _infer_concat, lambda *parts, axis: np.concatenate(parts, axis))
_define("pad", _infer_pad, _pad)


# Indexing by data. Several index tensors of one shape select along as many consecutive axes.


def _checked(indices: tuple[Array, ...], sizes: tuple[int, ...]) -> tuple[Array, ...]:
    for index, size in zip(indices, sizes):
        if (outside := (index < -size) | (index >= size)).any():
            raise InputError(f"index {index[outside][0]} is out of range for a size of {size}")
    return indices


def _infer_gather(x: TensorType, *indices: TensorType, axis: int) -> TensorType:
    return TensorType(x.dtype, x.shape[:axis] + indices[0].shape + x.shape[axis + len(indices) :])


def _gather(x: Array, *indices: Array, axis: int) -> Array:
    key: Any = (*[slice(None)] * axis, *_checked(indices, x.shape[axis:]), ...)
    return np.asarray(x[key])


def _scatter(x: Array, updates: Array, *indices: Array, combine: str | None) -> Array:
    result = x.copy()
    key: Any = _checked(indices, x.shape)
    if combine is None:
        result[(*key, ...)] = updates
    else:
        _COMBINERS[combine].at(result, key, updates)
    return result


_define("gather", _infer_gather, _gather)
_define("scatter", _unchanged, _scatter)
#: The positions of the true elements of a vector.
_define("nonzero", _declared, lambda x, type, binds: np.flatnonzero(x))


# Along axes. `combine` is the elementwise "add", "mul", "max" or "min". Reduced axes stay, as 1.


def identity(combine: str, dtype: DType) -> int | float:
    """The result of combining no elements."""
    least, greatest = extremes(dtype)
    return {"add": 0, "mul": 1, "max": least, "min": greatest}[combine]


def _accumulator(x: Array, combine: str) -> DType:
    """NumPy sums pairwise only along contiguous axes; float64 is accurate along any."""
    return FLOAT64 if x.dtype == FLOAT32 and combine == "add" else x.dtype


def _reduce(x: Array, *, combine: str, axes: tuple[int, ...]) -> Any:
    dtype, start = _accumulator(x, combine), identity(combine, x.dtype)
    return _COMBINERS[combine].reduce(x, axes, dtype, keepdims=True, initial=start)


def _argsort(x: Array, *, axis: int, descending: bool) -> Any:
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


def _infer_matmul(a: TensorType, b: TensorType) -> TensorType:
    columns: Dim = b.shape[-1]
    return TensorType(a.dtype, (*a.shape[:-1], columns))


_define("reduce", lambda x, combine, axes: TensorType(x.dtype, _kept(x.shape, axes)), _reduce)
#: The first position of the "max" or "min"; NaN beats any number.
_define(
    "argreduce",
    lambda x, combine, axis: TensorType(INT64, _kept(x.shape, (axis,))),
    lambda x, combine, axis: (np.argmax if combine == "max" else np.argmin)(x, axis, keepdims=True),
)
_define(
    "cumulative",
    _unchanged,
    lambda x, combine, axis: _COMBINERS[combine].accumulate(x, axis, _accumulator(x, combine)),
)
#: Stable in both directions; NaN counts as the greatest value.
_define("argsort", lambda x, axis, descending: TensorType(INT64, x.shape), _argsort)
#: [..., m, k] by [..., k, n] with the same leading axes, or by one [k, n] matrix.
_define("matmul", _infer_matmul, np.matmul)


# Several results. See `control` for the meaning of "if" and "loop".


def _infer_item(results: TupleType, *, index: int) -> TensorType:
    return results.items[index]


_define("item", _infer_item, lambda results, index: results[index])
_define("if", _declared, None)
_define("loop", _declared, None)
#: A Python function, for what has no native form: strings, maps and image decoding.
_define("host", _declared, lambda *arrays, function, type, binds: tuple(function(*arrays)))
