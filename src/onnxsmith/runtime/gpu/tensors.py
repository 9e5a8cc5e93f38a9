"""Arrays on their way to and from a device."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.dlpack import from_dlpack

from onnxsmith.runtime.ports import Resident, numpy_dtype

#: The types that NumPy, DLPack and PyTorch all have.
SHARED_TYPES = frozenset(
    ["bool", "float16", "bfloat16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    + [f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]
)
#: `DLDeviceType` in dlpack.h: CUDA, ROCm, and CUDA's managed memory.
_GPUS = 2, 10, 13


def storage_type(name: str) -> torch.dtype:
    """Booleans, and numbers of fewer than 16 bits that are no plain bytes, lie in `uint8`."""
    is_coded = numpy_dtype(name).itemsize == 1 and name != "int8"
    return torch.uint8 if is_coded else getattr(torch, name)


def as_resident(value: Any, place: torch.device) -> Any:
    """Anything that is not on such a device stays as it is."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, torch.Tensor):
        is_there = value.device.type == place.type
    else:
        is_there = hasattr(value, "__dlpack__") and value.__dlpack_device__()[0] in _GPUS
    return DeviceArray(value) if is_there else value


class DeviceArray(Resident):
    def __init__(self, value: Any) -> None:
        is_torch = isinstance(value, torch.Tensor)
        self.tensor = (value.detach() if is_torch else from_dlpack(value)).resolve_neg()
        name = str(self.tensor.dtype).removeprefix("torch.")
        if name not in SHARED_TYPES or self.tensor.layout != torch.strided:
            raise TypeError(f"it is a {self.tensor.layout} tensor of {name}")
        self.shape, self.ndim = tuple(self.tensor.shape), self.tensor.ndim
        self.dtype = numpy_dtype(name)
        #: Gives a tensor as an array of the library that this one came from.
        self.in_kind: Callable[[torch.Tensor], Any] = _importer(None if is_torch else value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """For a value that decides a shape, or that NumPy has to compute with."""
        return np.asarray(download(self.tensor.contiguous(), self.dtype.name), dtype)


def _importer(value: Any) -> Callable[[torch.Tensor], Any]:
    if hasattr(value, "__array_namespace__"):
        library = value.__array_namespace__()
    else:
        library = sys.modules.get(type(value).__module__.partition(".")[0])
    return getattr(library, "from_dlpack", lambda tensor: tensor)


def upload(target: torch.Tensor, source: NDArray[Any] | DeviceArray) -> None:
    """`target` is flat."""
    if not target.numel():
        return
    if isinstance(source, DeviceArray):
        target.view(source.shape).copy_(source.tensor.view(target.dtype))
    else:
        # CUDA has taken pageable memory by the time that the call returns.
        data = _bytes(np.require(source, requirements=("C", "W")))
        target.view(torch.uint8).copy_(data, non_blocking=True)


def download(source: torch.Tensor, dtype: str) -> NDArray[Any]:
    array = np.empty(source.shape, numpy_dtype(dtype))
    if array.size:
        _bytes(array).copy_(source.view(-1).view(torch.uint8))
    return array


def view(
    flat: torch.Tensor, shape: tuple[int, ...], strides: tuple[int, ...], offset: int = 0
) -> torch.Tensor:
    start = 0 if 0 in shape else int(flat.storage_offset()) + offset
    return flat.as_strided(shape, strides, start)


def _bytes(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(array.reshape(-1).view(np.uint8))
