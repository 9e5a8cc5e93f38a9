"""The state in a library's context as arrays, by the description that `schedule/state.py` gives."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from ctypes import POINTER, c_char, c_double, c_int, c_int64, c_void_p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxsmith.errors import InputError, ResourceError
from onnxsmith.runtime.ports import numpy_dtype
from onnxsmith.runtime.streams import Growth

#: A slot of the context, and an offset in it.
Place = Sequence[int]

_INT64 = np.dtype(np.int64)
#: One type for any length, since ctypes keeps each array type that it makes.
_BYTES = c_char * sys.maxsize


class Stored(NamedTuple):
    """One tensor of the state."""

    dtype: str
    #: Numbers, and symbols whose values are in the record of sizes.
    shape: Sequence[int | str]
    #: Its axes as they lie in memory, from the outermost.
    order: Sequence[int]
    place: Place
    #: Where a call saves what it overwrites, and where it notes the start and the length of that.
    undo: Sequence[Place] | None


def recorded_sizes(tensors: Mapping[str, Stored], state: Mapping[str, Any]) -> dict[str, int]:
    """The value of each symbol, if the arrays fit."""
    sizes: dict[str, int] = {}
    for name, stored in tensors.items():
        for axis, (size, found) in enumerate(zip(stored.shape, state[name].shape)):
            if (sizes.setdefault(size, found) if isinstance(size, str) else size) != found:
                raise InputError(f"axis {axis} of the state {name!r} cannot have size {found}")
    return sizes


class ContextState:
    def __init__(
        self, find_memory: Any, find_flag: Any, handle: c_void_p, description: Mapping[str, Any]
    ) -> None:
        """The functions are `smith_memory` and `smith_resumed`."""
        find_memory.restype, find_flag.restype = c_void_p, POINTER(c_int)
        self._find_memory, self._handle, self._resumed = find_memory, handle, find_flag(handle)
        self.starts: Mapping[str, Sequence[int | str]] = description["starts"]
        self.growth: Growth = description["growth"]
        self._symbols: list[str] = description["symbols"]
        self._record = self._memory(description["record"], _INT64, len(self._symbols))
        self._tensors = {name: Stored(*fields) for name, fields in description["tensors"].items()}

    def read(self) -> dict[str, NDArray[Any]]:
        """Views, which last until the context is next used."""
        if not self._resumed[0]:
            return {}
        sizes, state = dict(zip(self._symbols, self._record.tolist())), {}
        for name, stored in self._tensors.items():
            shape = [sizes[n] if isinstance(n, str) else n for n in stored.shape]
            state[name] = self._view(stored, shape)
            if stored.undo:  # The last call may have failed.
                dtype, note = state[name].dtype, self._memory(stored.undo[1], _INT64, 2)
                start, count = note.tolist()
                saved = self._memory(stored.undo[0], dtype, count)
                self._memory(stored.place, dtype, start + count)[start:] = saved
                note[:] = 0
        return state

    def write(self, state: Mapping[str, NDArray[Any]]) -> None:
        """A view from `read` is not copied if only its outermost axis was cut short."""
        sizes = recorded_sizes(self._tensors, state)
        # All memory comes first, so that a lack of it leaves the state as it was.
        old = {name: array.nbytes for name, array in self.read().items()}
        views = {
            name: self._view(stored, state[name].shape, keep=old.get(name, 0))
            for name, stored in self._tensors.items()
        }
        self._resumed[0] = 0  # If this is interrupted, no call takes up half of it.
        for name, stored in self._tensors.items():
            views[name][...] = state[name]
            if stored.undo:
                self._memory(stored.undo[1], _INT64, 2)[:] = 0
        self._record[:] = [sizes[name] for name in self._symbols]
        self._resumed[0] = 1

    def _view(self, stored: Stored, shape: Sequence[int], keep: int = 0) -> NDArray[Any]:
        flat = self._memory(stored.place, numpy_dtype(stored.dtype), math.prod(shape), keep)
        axes = [stored.order.index(axis) for axis in range(len(shape))]
        return flat.reshape([shape[axis] for axis in stored.order]).transpose(axes)

    def _memory(
        self, place: Place, dtype: np.dtype[Any], count: int, keep: int = 0
    ) -> NDArray[Any]:
        if not (size := count * dtype.itemsize):
            return np.empty(0, dtype)
        slot, offset = place
        start = self._find_memory(self._handle, slot, c_double(offset + size), c_int64(keep))
        if not start:
            raise ResourceError(f"not enough memory for a state of {size} bytes")
        return np.frombuffer(memoryview(_BYTES.from_address(start + offset)), dtype, count)
