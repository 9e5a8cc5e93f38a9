"""Arrays from DLPack objects, also of the narrow floats that NumPy does not know."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxsmith.runtime.ports import numpy_dtype

#: `DLDataTypeCode` in dlpack.h.
_UNSIGNED = 1
_NARROW_FLOATS = {
    4: "bfloat16",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}
#: Where the `DLTensor` starts in each kind of capsule.
_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 16 + 2 * ctypes.sizeof(ctypes.c_void_p)}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
    )


def from_dlpack(value: Any) -> NDArray[Any]:
    array = np.from_dlpack(relay := _Relay(value))
    return array.view(numpy_dtype(relay.narrow_type)) if relay.narrow_type else array


class _Relay:
    """Hands NumPy an object's capsule, with narrow floats relabelled as unsigned integers."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.narrow_type: str | None = None

    def __dlpack_device__(self) -> Any:
        return self._source.__dlpack_device__()

    def __dlpack__(self, /, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        if (name := _capsule_name(capsule)) in _OFFSETS:
            tensor = _DLTensor.from_address(_capsule_pointer(capsule, name) + _OFFSETS[name])
            # For a null pointer NumPy would allocate an array, and leave it uninitialised.
            if not tensor.data and math.prod(tensor.shape[: tensor.ndim]):
                raise BufferError("it has a shape but no data")
            if tensor.code in _NARROW_FLOATS:
                self.narrow_type, tensor.code = _NARROW_FLOATS[tensor.code], _UNSIGNED
        return capsule
