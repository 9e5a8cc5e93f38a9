"""The element types that the standard allows an operator, and onnxruntime has no kernel for.

A model that uses one is valid, and yet does not load there. Narrow floats are not listed, since
onnxruntime widens them itself.
"""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

import numpy as np

from onnxsmith.core.dtypes import DType
from onnxsmith.opsets import find_schema

_STILL = sys.maxsize

#: Operators, types of their data, and the first opset at which those have a kernel.
_GAPS = [
    ("Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan Erf Det Mean", "float64", _STILL),
    ("Elu Gelu HardSigmoid Hardmax LeakyRelu Selu Softplus Softsign", "float64", _STILL),
    ("ThresholdedRelu InstanceNormalization LRN Conv ConvTranspose RNN", "float64", _STILL),
    ("AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool", "float64", _STILL),
    ("MaxRoiPool MaxUnpool MeanVarianceNormalization NonZero PRelu", "float64", _STILL),
    ("Max MaxPool Min", "float64", 8),
    ("Clip", "float64", 12),
    ("GridSample", "float64", 20),
    ("ArgMax ArgMin Einsum Trilu", "int16 uint16 uint32 uint64", _STILL),
    ("Clip Max Min Pad", "int16 uint16", _STILL),
    ("CumSum MatMul ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin", "uint32 uint64", _STILL),
    ("ReduceLogSum ReduceLogSumExp ReduceProd ReduceSum ReduceSumSquare", "uint32 uint64", _STILL),
    ("DepthToSpace SpaceToDepth", "bool int16 uint16 int32 uint32 int64 uint64", _STILL),
    ("DepthToSpace", "int8 uint8", 11),
    ("Einsum Trilu", "int8 uint8", _STILL),
    ("Gemm PRelu", "int32 uint32 int64 uint64", _STILL),
    ("NonZero", "int8 int16 uint16 uint32 uint64", _STILL),
    ("Relu", "int16 int64", _STILL),
    ("Resize Upsample", "bool int16 uint16 uint32 int64 uint64 float64", _STILL),
    ("TopK", "uint16 uint32 uint64", _STILL),
    ("Where", "bool int16 uint16 uint64", _STILL),
]


@cache
def types_without_kernel(op_type: str, opset: int) -> frozenset[DType]:
    rows = (types for names, types, until in _GAPS if op_type in names.split() and opset < until)
    return frozenset(np.dtype(name) for types in rows for name in types.split())


@cache
def types_lost(op_type: str, source: int, target: int) -> frozenset[DType]:
    """The types with which a node loads at the one opset, and not at the other."""
    return _unloadable(op_type, target) - _unloadable(op_type, source)


def _unloadable(op_type: str, opset: int) -> frozenset[DType]:
    """Without a kernel onnxruntime turns to the operator's body, if the opset gives it one."""
    schema: Any = find_schema("", op_type, opset)
    if schema is not None:
        bodies = *schema.function_opset_versions, *schema.context_dependent_function_opset_versions
        if any(version <= opset for version in bodies):
            return frozenset()
    return types_without_kernel(op_type, opset)
