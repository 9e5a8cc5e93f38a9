"""The memory of one emulated launch, which refuses what a GPU would get wrong silently.

A kernel sees made-up addresses, whose high bits say which argument they came from. So it can reach
nothing but its arguments, and an overrun is caught even where it would land in another of them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from onnxsmith.runtime.gpu.device import extent

#: The byte that fills whatever is undefined. As a float of any width it is NaN.
POISON = 0xFF
_SPACE_BITS = 48
_NOBODY = -1


class KernelFault(AssertionError):
    """A fault of onnxsmith's own, never of a model."""


class Memory:
    def __init__(self, kernel: str) -> None:
        #: The block that is running.
        self.block = 0
        self._kernel = kernel
        self._arrays: list[NDArray[np.uint8]] = []
        self._numbers: dict[tuple[int, int], int] = {}
        #: For each argument that is written, the block that wrote each element.
        self._writers: dict[int, NDArray[np.int32]] = {}

    def address(self, tensor: torch.Tensor) -> int:
        key = tensor.data_ptr(), extent(tensor) * tensor.itemsize
        if key not in self._numbers:
            self._numbers[key] = len(self._arrays)
            flat = tensor.as_strided([extent(tensor)], [1])
            self._arrays.append(flat.view(torch.uint8).numpy() if key[1] else np.empty(0, np.uint8))
        return (self._numbers[key] + 1) << _SPACE_BITS

    def load(
        self, addresses: NDArray[Any], mask: NDArray[Any], other: NDArray[Any]
    ) -> NDArray[Any]:
        if not mask.any():
            return np.array(other)
        number, array, index = self._find(addresses, mask, other.dtype, "reads")
        if number in self._writers:
            self._check_owner(self._writers[number][index], number, "reads")
        if index.size == mask.size:
            return np.reshape(array[index], mask.shape)
        result = np.array(other)
        result[mask] = array[index]
        return result

    def store(
        self,
        addresses: NDArray[Any],
        mask: NDArray[Any],
        values: NDArray[Any],
        atomic: bool = False,
    ) -> None:
        if not mask.any():
            return
        number, array, index = self._find(addresses, mask, values.dtype, "writes")
        if not atomic:
            if number not in self._writers:
                self._writers[number] = np.full(len(array), _NOBODY, np.int32)
            writers, lanes = self._writers[number], np.arange(index.size, dtype=np.int32)
            self._check_owner(writers[index], number, "writes")
            writers[index] = lanes
            if not np.array_equal(writers[index], lanes):
                raise KernelFault(
                    f"{self._kernel} writes an element of tensor {number} twice at once"
                )
            writers[index] = self.block
        array[index] = _live(values, mask)

    def _find(
        self, addresses: NDArray[Any], mask: NDArray[Any], dtype: np.dtype[Any], verb: str
    ) -> tuple[int, NDArray[Any], NDArray[Any]]:
        live = _live(addresses, mask).view(np.int64)
        number = round(int(live[0]) / (1 << _SPACE_BITS)) - 1
        if not 0 <= number < len(self._arrays):
            raise KernelFault(f"{self._kernel} {verb} through a wild pointer")
        array = self._arrays[number].view(dtype)
        index = (live - ((number + 1) << _SPACE_BITS)) >> (dtype.itemsize.bit_length() - 1)
        if index.view(np.uint64).max() >= len(array):
            bad = index[(index < 0) | (index >= len(array))][0]
            raise KernelFault(
                f"{self._kernel} {verb} element {bad} of tensor {number}, which has {len(array)}"
            )
        return number, array, index

    def _check_owner(self, writers: NDArray[Any], number: int, verb: str) -> None:
        if ((writers != _NOBODY) & (writers != self.block)).any():
            raise KernelFault(f"{self._kernel} {verb} what another block wrote to tensor {number}")


def _live(values: NDArray[Any], mask: NDArray[Any]) -> NDArray[Any]:
    return values.reshape(-1) if mask.all() else values[mask]
