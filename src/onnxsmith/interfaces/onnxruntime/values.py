"""`OrtValue`: a NumPy array under onnxruntime's methods. Nothing here copies unless it must."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxsmith.interfaces.onnxruntime.exceptions import misuse, refusal


class OrtValue:
    """A tensor, a sequence, a map, or None for an empty optional."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls,
        array: NDArray[Any],
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        check_device(device_type)
        if not isinstance(array, np.ndarray):
            raise misuse(f"an OrtValue takes an array, not {type(array).__name__}", RuntimeError)
        return cls(np.asarray(array, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> OrtValue:
        """The same bits as another type of the same size."""
        if (dtype := element_dtype(onnx_element_type)).itemsize != data.itemsize:
            raise misuse(f"an array of {data.dtype} cannot be read as {dtype}", RuntimeError)
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: object = None,
    ) -> OrtValue:
        check_device(device_type)
        return cls(np.zeros(_checked(shape), element_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """From an object that offers a capsule, or from the capsule."""
        from onnxsmith.engine.dlpack import from_dlpack

        if not hasattr(capsule := data, "__dlpack__"):
            data = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (1, 0))
        return cls(from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        if not isinstance(self._value, np.ndarray):
            raise misuse("this OrtValue holds no tensor", RuntimeError)
        return self._value

    def data_ptr(self) -> int:
        return int(self.numpy().ctypes.data) if self.numpy().size else 0

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def element_type(self) -> int:
        import onnx

        first = self._value[0] if self.is_tensor_sequence() and self._value else self.numpy()
        return int(onnx.helper.np_dtype_to_tensor_dtype(first.dtype))

    def data_type(self) -> str:
        import onnx

        tensor = f"tensor({onnx.TensorProto.DataType.Name(self.element_type()).lower()})"
        return tensor if self.is_tensor() else f"seq({tensor})"

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and all(isinstance(x, np.ndarray) for x in self._value)

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        mine, new = self.numpy(), unwrapped(data)
        if not isinstance(new, np.ndarray):
            raise misuse(f"an update is an array, not {type(new).__name__}", TypeError)
        if (new.dtype, new.size) != (mine.dtype, mine.size):
            raise misuse(f"{spell(new)} does not fit into {spell(mine)}", RuntimeError)
        mine[...] = new.reshape(mine.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


@dataclass(frozen=True)
class OrtDevice:
    """The processor, which is the only one."""

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        check_device(ort_device_name)
        return OrtDevice()

    def device_id(self) -> int:
        return 0

    device_type = device_vendor_id = device_mem_type = device_id


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)


def unwrapped(value: Any) -> Any:
    """What an `OrtValue` holds, ours or onnxruntime's own. Anything else stays as it is."""
    if isinstance(value, OrtValue):
        return value._value
    return value.numpy() if hasattr(value, "is_tensor_sequence") else value


def at_address(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    """An array over memory that the caller vouches for."""
    dtype, shape = element_dtype(element_type), _checked(shape)
    if dtype.hasobject or dtype.kind in "SUT":
        raise misuse("strings cannot be bound by their address", RuntimeError)
    if not (size := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    if not address:
        raise misuse(f"a buffer of shape {list(shape)} cannot have the address 0", RuntimeError)
    layout = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (int(address), False)}
    return np.asarray(SimpleNamespace(__array_interface__=layout)).view(dtype).reshape(shape)


def element_dtype(element_type: Any) -> np.dtype[Any]:
    """From ONNX's number for a type, or from anything that NumPy takes for one."""
    try:
        if isinstance(element_type, int):
            import onnx

            element_type = onnx.helper.tensor_dtype_to_np_dtype(element_type)
        dtype: np.dtype[Any] = np.dtype(element_type)
    except (KeyError, TypeError):
        raise misuse(f"{element_type!r} is no element type", RuntimeError) from None
    return dtype


def check_device(device_type: str) -> None:
    if str(device_type).lower() != "cpu":
        raise refusal(f"a session has no memory on the device {device_type!r}, only on 'cpu'")


def spell(array: NDArray[Any]) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _checked(shape: Sequence[int]) -> tuple[int, ...]:
    if min(sizes := tuple(map(int, shape)), default=0) < 0:
        raise misuse(f"the shape {list(sizes)} has a negative size", RuntimeError)
    return sizes
