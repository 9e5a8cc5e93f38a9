"""Find a tensor's elements among constant keys, and pick from constant values."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import INT32, INT64, STRING, Array, dtype_name, is_float, limits
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ShapeError

#: Whole keys index a table directly, if that takes no more entries than this for each.
_MOST_GAPS = 16


@dataclass(frozen=True)
class PickStrings:
    """The host function that turns positions into strings, such as a classifier's labels."""

    labels: tuple[str, ...]

    def __call__(self, positions: Array) -> list[Array]:
        return [self._table[positions.ravel()].reshape(positions.shape)]

    @cached_property
    def _table(self) -> Array:
        return np.array(self.labels, STRING)


@dataclass(frozen=True)
class FindStrings:
    """The host function that does `find` for strings."""

    keys: tuple[str, ...]

    def __call__(self, x: Array) -> list[Array]:
        found = map(self._positions.get, x.ravel().tolist(), repeat(len(self.keys)))
        return [np.fromiter(found, INT64, x.size).reshape(x.shape)]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {key: position for position, key in enumerate(self.keys)}


def pick(values: Array, positions: Tensor) -> Tensor:
    """`values[positions]`."""
    if values.dtype == STRING:
        return ops.host(PickStrings(tuple(values)), [positions], [(STRING, positions.shape)])[0]
    return ops.gather(ops.constant(values), positions)


def find(keys: Array, x: Tensor) -> Tensor:
    """The position of the last key that equals each element, or `len(keys)`. NaN equals NaN."""
    if keys.dtype != x.dtype:
        raise ShapeError(f"the keys are {dtype_name(keys.dtype)}, but the input is {x.node.type}")
    if keys.dtype == STRING:
        return ops.host(FindStrings(tuple(keys)), [x], [(INT64, x.shape)])[0]
    absent = len(keys)
    if not absent:
        return ops.full(x.shape, absent)
    ordered, from_end = np.unique(keys[::-1], return_index=True)  # Puts one NaN last.
    positions = absent - 1 - from_end
    if _are_close_together(ordered):
        return _index(ordered.astype(INT64), positions, absent, x.cast(INT64))
    slot = _bisect(ops.constant(ordered), x)
    found = ops.where(pick(ordered, slot) == x, pick(positions, slot), absent)
    if is_float(keys.dtype) and np.isnan(ordered[-1]):
        found = ops.where(ops.isnan(x), int(positions[-1]), found)
    return found


def _are_close_together(ordered: Array) -> bool:
    if ordered.dtype.kind != "i":
        return False
    first, last, (low, high) = int(ordered[0]), int(ordered[-1]), limits(INT32)
    return low <= first and last <= high and last - first < _MOST_GAPS * len(ordered)


def _index(ordered: Array, positions: Array, absent: int, x: Tensor) -> Tensor:
    """With an entry for each number from the first key to the last, and one for all others."""
    first, last = int(ordered[0]), int(ordered[-1])
    table = np.full(last - first + 2, absent, INT64)
    table[ordered - first] = positions
    slot = ops.where((x >= first) & (x <= last), x, last + 1) - first
    return slot if np.array_equal(table, np.arange(len(table))) else pick(table, slot)


def _bisect(ordered: Tensor, x: Tensor) -> Tensor:
    """The last position whose key is not above the element, or 0."""
    low, span = ops.full(x.shape, 0), ordered.shape[0]
    while span != 1:
        middle = low + span // 2
        low = ops.where(ops.gather(ordered, middle) <= x, middle, low)
        span -= span // 2
    return low
