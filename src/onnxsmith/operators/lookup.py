"""Find a tensor's elements among constant keys, and pick from constant values."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import INT64, STRING, Array, dtype_name, is_float
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ShapeError


@dataclass(frozen=True)
class Labels:
    """The host function that turns positions into strings, such as a classifier's labels."""

    labels: tuple[str, ...]

    def __call__(self, positions: Array) -> list[Array]:
        return [self._table[positions.ravel()].reshape(positions.shape)]

    @cached_property
    def _table(self) -> Array:
        return np.array(self.labels, STRING)


@dataclass(frozen=True)
class _FindStrings:
    keys: tuple[str, ...]

    def __call__(self, x: Array) -> list[Array]:
        found = [self._positions.get(text, len(self.keys)) for text in x.flat]
        return [np.array(found, INT64).reshape(x.shape)]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {key: position for position, key in enumerate(self.keys)}


def pick(values: Array, positions: Tensor) -> Tensor:
    """`values[positions]`. Only strings leave native code."""
    if values.dtype == STRING:
        return ops.host(Labels(tuple(values)), [positions], [(STRING, positions.shape)])[0]
    return ops.gather(ops.constant(values), positions)


def find(keys: Array, x: Tensor) -> Tensor:
    """The position of the last key that equals each element, or `len(keys)`. NaN equals NaN."""
    if keys.dtype != x.dtype:
        raise ShapeError(f"the keys are {dtype_name(keys.dtype)}, but the input is {x.node.type}")
    if keys.dtype == STRING:
        return ops.host(_FindStrings(tuple(keys)), [x], [(INT64, x.shape)])[0]
    absent = len(keys)
    if not absent:
        return ops.full(x.shape, absent)
    ordered, from_end = np.unique(keys[::-1], return_index=True)  # Puts one NaN last.
    positions = absent - 1 - from_end
    slot = _bisect(ops.constant(ordered), x)
    found = ops.where(pick(ordered, slot) == x, pick(positions, slot), absent)
    if is_float(keys.dtype) and np.isnan(ordered[-1]):
        found = ops.where(ops.isnan(x), int(positions[-1]), found)
    return found


def _bisect(ordered: Tensor, x: Tensor) -> Tensor:
    """The last position whose key is not above the element, or 0."""
    low, span = ops.full(x.shape, 0), ordered.shape[0]
    while span != 1:
        middle = low + span // 2
        low = ops.where(ops.gather(ordered, middle) <= x, middle, low)
        span -= span // 2
    return low
