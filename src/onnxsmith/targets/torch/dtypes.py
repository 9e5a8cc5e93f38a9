"""The element types that torch has."""

from __future__ import annotations

from onnxsmith.core.dtypes import DType
from onnxsmith.targets.torch.syntax import Code, raw

_FULL = {"bool", "uint8", "int8", "int16", "int32", "int64"}
_FULL |= {"float16", "bfloat16", "float32", "float64"}
#: torch holds and casts these, and computes little with them.
_STORAGE = {"uint16", "uint32", "uint64"}
_STORAGE |= {"float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"}


def can_compute(dtype: DType) -> bool:
    return dtype.name in _FULL


def can_store(dtype: DType) -> bool:
    return dtype.name in _FULL or dtype.name in _STORAGE


def torch_dtype(dtype: DType) -> Code:
    return raw(f"torch.{dtype.name}")
