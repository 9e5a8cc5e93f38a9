"""Whether an operation fits its schema, and which wider types would make it fit."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto
from onnx.defs import OpSchema

from onnxsmith.core.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT8,
    UINT64,
    DType,
    dtype_name,
    is_float,
    is_integer,
)
from onnxsmith.errors import UnsupportedError
from onnxsmith.files.elements import dtype_from_onnx, dtype_to_onnx
from onnxsmith.opsets import Operation, find_schema, newest_opset
from onnxsmith.targets.onnx.onnxruntime_kernels import types_without_kernel
from onnxsmith.targets.onnx.pending import Value


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: These move elements, or tell whether they are equal: any type that keeps them apart serves.
_MOVING = _names(
    "Compress Concat DepthToSpace Equal Expand Flatten Gather GatherElements GatherND Identity "
    "NonZero Pad Reshape ReverseSequence Scatter Shape Size Slice SpaceToDepth Split Squeeze Tile "
    "Transpose Trilu Unsqueeze Where"
)
#: These also order them.
_ORDERING = _names(
    "ArgMax ArgMin Clip Greater GreaterOrEqual Less LessOrEqual Max MaxPool Min Relu Sign TopK"
)
#: On integers, these give the same low bits in a wider type.
_WRAPPING = _names("Add CumSum MatMul Mul Neg ReduceProd ReduceSum Sub")
_DIVIDING = _names("Abs Div Mod")

#: Attributes that give the type of the first output.
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def schema_at(operation: Operation, opset: int) -> OpSchema:
    domain, op_type = operation.domain, operation.op_type
    schema = find_schema(domain, op_type, opset)
    if schema is not None and (domain or not schema.deprecated):
        return schema
    for later in range(opset + 1, newest_opset(domain) + 1):
        if (schema := find_schema(domain, op_type, later)) and not schema.deprecated:
            raise UnsupportedError(f"{op_type} needs opset {later}")
    raise UnsupportedError(f"opset {opset} has no {op_type}")


@cache
def spelling(dtype: DType) -> str:
    return f"tensor({TensorProto.DataType.Name(dtype_to_onnx(dtype)).lower()})"


def sequence_element(value: Value) -> DType | None:
    """The element type of a sequence of tensors, if the value is known to be one."""
    found = re.fullmatch(r"seq\(tensor\((\w+)\)\)", value.container or "")
    return dtype_from_onnx(TensorProto.DataType.Value(found[1].upper())) if found else None


@cache
def _parameters(schema: OpSchema, side: str) -> list[tuple[str, frozenset[str], bool]]:
    """For each input or output: its type variable, the types that it takes, and whether all the
    values of that variable must have one type."""
    return [(p.type_str, frozenset(p.types), p.is_homogeneous) for p in getattr(schema, side)]


def _paired(schema: OpSchema, side: str, values: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    parameters = _parameters(schema, side)
    for index, value in enumerate(values if parameters else ()):
        if value is not None:
            yield index, value, *parameters[min(index, len(parameters) - 1)]


def _fits(value: Value, types: frozenset[str]) -> bool:
    if value.container is not None:
        return any(name.startswith(value.container) for name in types)
    return value.dtype is None or spelling(value.dtype) in types


def _container(value: Value) -> str:
    return "optionals" if (value.container or "").startswith("optional") else "sequences"


def _misfit(schema: OpSchema, value: Value, opset: int) -> UnsupportedError:
    kind = dtype_name(value.dtype) if value.dtype is not None else _container(value)
    return UnsupportedError(f"{schema.name} has no {kind} in opset {opset}")


def check_results(schema: OpSchema, results: Sequence[Value], opset: int) -> None:
    for _, value, _, types, _ in _paired(schema, "outputs", results):
        if not _fits(value, types):
            raise _misfit(schema, value, opset)


def result_dtypes(schema: OpSchema, operation: Operation) -> list[DType | None]:
    bound = {
        variable: value.dtype
        for _, value, variable, _, uniform in _paired(schema, "inputs", operation.inputs)
        if uniform
    }
    stated = [operation.attributes.get(name) for name in _TYPE_ATTRIBUTES]
    dtypes: list[DType | None] = []
    for index, _, variable, types, _ in _paired(schema, "outputs", range(operation.outputs)):
        codes = [code for code in stated if isinstance(code, int) and code and not index]
        if len(types) == 1 and (name := next(iter(types))).startswith("tensor("):
            codes = [TensorProto.DataType.Value(name[7:-1].upper())]
        if variable in bound or schema.name == "SequenceEmpty":
            dtypes.append(bound.get(variable))
        elif isinstance(value := operation.attributes.get("value"), np.ndarray):
            dtypes.append(value.dtype)
        else:
            dtypes.append(dtype_from_onnx(codes[0]) if codes else None)
    return dtypes


def widenings(
    schema: OpSchema, operation: Operation, opset: int, avoided: Collection[DType], strict: bool
) -> tuple[dict[int, DType], dict[int, DType]]:
    """The inputs to cast so that the schema takes them, and the outputs to cast back.

    Data of the `avoided` types is cast too. Where no other type is exact it stays as it is, or if
    `strict` is refused.
    """
    groups: dict[object, list[tuple[int, Value, frozenset[str]]]] = {}
    for index, value, variable, types, uniform in _paired(schema, "inputs", operation.inputs):
        key = variable if uniform and "(" not in variable else index
        groups.setdefault(key, []).append((index, value, types))
    lacking = types_without_kernel(schema.name, opset)
    data = next((p.type_str for p in schema.inputs if len(p.types) > 1), None)
    outputs = list(_paired(schema, "outputs", range(operation.outputs)))
    casts: dict[int, DType] = {}
    casts_back: dict[int, DType] = {}
    for variable, group in groups.items():
        values, types = [value for _, value, _ in group], group[0][2]
        dtypes = {value.dtype for value in values if value.dtype is not None}
        if len(dtypes) > 1:
            raise UnsupportedError(f"{schema.name} cannot mix types in opset {opset}")
        misfits = [value for value in values if not _fits(value, types)]
        if not misfits and (variable != data or dtypes.isdisjoint(avoided)):
            continue
        dtype = next(iter(dtypes), None)
        candidates = _carriers(schema.name, dtype, values) if dtype is not None else []
        if any(name != variable and len(options) > 1 for _, _, name, options, _ in outputs):
            candidates = []  # The type of an output may follow this one in ways of its own.
        if fitting := [c for c in candidates if spelling(c) in types and c not in lacking]:
            assert dtype is not None
            casts |= {index: fitting[0] for index, _, _ in group}
            casts_back |= {index: dtype for index, _, name, _, _ in outputs if name == variable}
        elif misfits:
            raise _misfit(schema, misfits[0], opset)
        elif strict:
            raise UnsupportedError(f"onnxruntime has no {schema.name} on {dtype} in opset {opset}")
    return casts, casts_back


def _carriers(op_type: str, dtype: DType, values: Sequence[Value]) -> list[DType]:
    """The types in which the operator gives the same result, best first."""
    if is_float(dtype):
        return [FLOAT32] if dtype.itemsize < 4 else []
    if not (dtype == BOOL or is_integer(dtype)):
        return []
    if dtype == UINT64:
        return [INT64] if op_type in _MOVING | _WRAPPING else []
    whole = [wide for wide in (INT32, INT64) if wide.itemsize > dtype.itemsize]
    if op_type not in _MOVING | _ORDERING:
        return whole if op_type in _WRAPPING | _DIVIDING else []
    real = [wide for wide in (FLOAT32, FLOAT64) if wide.itemsize > dtype.itemsize]
    small_bound = any(
        value.array is not None and (abs(value.array.astype(FLOAT64)) < 2**53).all()
        for value in values
    )
    if op_type in ("Less", "Greater") and small_bound:
        real.append(FLOAT64)  # Rounding cannot carry a number across a bound that is exact.
    return [*([UINT8] if dtype == BOOL else []), *whole, *real]
