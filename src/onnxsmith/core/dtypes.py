"""Element types. They are NumPy's own, with `ml_dtypes` for the narrow ones."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)
HALVES = FLOAT16, BFLOAT16


@cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.type.__name__


@cache
def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" or "int" in dtype.type.__name__


def is_narrow_float(dtype: DType) -> bool:
    """These are stored as they are, and computed with in float32."""
    return dtype.itemsize < 4 and is_float(dtype)


def wide_float(*dtypes: DType) -> DType:
    """The float to compute in: float64 if that is among the types, otherwise float32."""
    return FLOAT64 if FLOAT64 in dtypes else FLOAT32


def is_signed(dtype: DType) -> bool:
    return limits(dtype)[0] < 0


@cache
def limits(dtype: DType) -> tuple[int | float, int | float]:
    """The least and the greatest finite value."""
    if dtype == BOOL:
        return 0, 1
    if is_integer(dtype):
        whole = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
        return int(whole.min), int(whole.max)
    real = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return float(real.min), float(real.max)


def extremes(dtype: DType) -> tuple[int | float, int | float]:
    """The values that `max` and `min` start from: infinities, or an integer's limits."""
    return (-np.inf, np.inf) if is_float(dtype) else limits(dtype)


def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


def convert(array: Array, dtype: DType) -> Array:
    """`astype`, also between two narrow types, for which `ml_dtypes` lacks some casts."""
    with np.errstate(all="ignore"):
        if array.dtype != dtype and (array.dtype.isbuiltin == 2 or dtype.isbuiltin == 2):
            whole = is_integer(dtype) or (is_integer(array.dtype) and array.dtype.itemsize < 4)
            array = array.astype(np.float64 if is_float(array.dtype) else array.dtype, copy=False)
            array = array.astype(np.int64 if whole else np.float64 if dtype == BOOL else np.float32)
        return array.astype(dtype, copy=False)
