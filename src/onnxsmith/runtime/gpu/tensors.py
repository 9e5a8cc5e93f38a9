"""Arrays on their way to and from a device."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Iterable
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
_NUMPY_TYPES = {getattr(torch, name): numpy_dtype(name) for name in SHARED_TYPES}
#: `DLDeviceType` in dlpack.h: CUDA, ROCm, and CUDA's managed memory.
_GPUS = 2, 10, 13
#: From so many copies on, one kernel for all is worth its few blocks.
_MANY_COPIES = 4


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
        self._value, tensor = value, value if isinstance(value, torch.Tensor) else _imported(value)
        if tensor.dtype not in _NUMPY_TYPES or tensor.layout != torch.strided:
            name = str(tensor.dtype).removeprefix("torch.")
            raise TypeError(f"it is a {tensor.layout} tensor of {name}")
        self.tensor = (tensor.detach() if tensor.requires_grad else tensor).resolve_neg()
        self.shape, self.ndim = tuple(tensor.shape), tensor.ndim
        self.dtype = _NUMPY_TYPES[tensor.dtype]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """For a value that decides a shape, or that NumPy has to compute with."""
        return np.asarray(download(self.tensor.contiguous(), self.dtype.name), dtype)

    def in_kind(self, results: list[Any]) -> list[Any]:
        """With each tensor as an array of the library that this one came from."""
        if isinstance(value := self._value, torch.Tensor):
            return results
        if hasattr(value, "__array_namespace__"):
            library = value.__array_namespace__()
        else:
            library = sys.modules.get(type(value).__module__.partition(".")[0])
        convert = getattr(library, "from_dlpack", lambda tensor: tensor)
        return [convert(x) if isinstance(x, torch.Tensor) else x for x in results]


def _imported(value: Any) -> torch.Tensor:
    if min(getattr(value, "strides", None) or [0]) < 0:  # PyTorch would end the process.
        raise BufferError("it has negative strides: pass a copy")
    return from_dlpack(value)


def upload(target: torch.Tensor, source: NDArray[Any]) -> None:
    """`target` is dense. CUDA has taken pageable memory by the time that the call returns, but
    would read pinned memory later, when it is the caller's again."""
    if target.numel():
        data = _bytes(np.require(source, requirements=("C", "W")))
        target.view(-1).view(torch.uint8).copy_(data, non_blocking=not data.is_pinned())


def copy_all(pairs: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> None:
    """The bits of each source to its target. A decoder has two caches for each layer."""
    groups = defaultdict[torch.dtype, list[tuple[torch.Tensor, torch.Tensor]]](list)
    for target, source in pairs:
        dtype = target.dtype
        groups[dtype].append((target, source if source.dtype == dtype else source.view(dtype)))
    for dtype, group in groups.items():
        if dtype.is_floating_point and len(group) >= _MANY_COPIES:
            targets, sources = zip(*group)
            torch._foreach_copy_(targets, sources)
        else:
            for target, source in group:
                target.copy_(source)


def download(source: torch.Tensor, dtype: str) -> NDArray[Any]:
    array = np.empty(source.shape, numpy_dtype(dtype))
    if array.size:
        _bytes(array).copy_(source.view(-1).view(torch.uint8))
    return array


def shaped(flat: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    return flat[: math.prod(shape)].view(shape)


def view(
    flat: torch.Tensor, shape: tuple[int, ...], strides: tuple[int, ...], offset: int = 0
) -> torch.Tensor:
    start = 0 if 0 in shape else int(flat.storage_offset()) + offset
    return flat.as_strided(shape, strides, start)


def _bytes(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(array.reshape(-1).view(np.uint8))
