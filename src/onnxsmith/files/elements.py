"""ONNX's numbers for element types."""

from __future__ import annotations

from functools import cache

import numpy as np
import onnx

from onnxsmith.core.dtypes import DType
from onnxsmith.errors import ModelError


@cache
def dtype_from_onnx(code: int) -> DType:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ModelError(f"{code} is not the number of an element type") from None


@cache
def dtype_to_onnx(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))
