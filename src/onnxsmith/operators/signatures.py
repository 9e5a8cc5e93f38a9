"""Check a node against its schema."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from inspect import Parameter
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from onnxsmith.core.dtypes import DType
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError, ShapeError, UnsupportedError
from onnxsmith.files import to_array
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.operators.values import Maybe, Value, describe
from onnxsmith.opsets import Operation, find_schema, newest_opset

Result = TypeVar("Result")

_Kind = ir.AttributeType
_Option = OpSchema.FormalParameterOption
#: What the value of an attribute of each type may be, once `attribute_value` has read it.
_PYTHON_TYPES: dict[str, Any] = {"INT": int, "FLOAT": int | float, "STRING": str}
_ANNOTATED_KINDS = {
    "int": "INT",
    "float": "FLOAT",
    "str": "STRING",
    "Ints": "INTS",
    "Sequence[int]": "INTS",
    "tuple[int, ...]": "INTS",
    "Sequence[float]": "FLOATS",
    "Sequence[str]": "STRINGS",
}


def attribute_value(attribute: ir.Attr) -> Any:
    """An attribute that is no graph, as definitions take it."""
    value = attribute.value
    if attribute.type == _Kind.TENSOR:
        return to_array(value)
    if attribute.type == _Kind.TENSORS:
        return tuple(map(to_array, value))
    return value if isinstance(value, str | bytes) or not isinstance(value, Sequence) else (*value,)


@cache
def element_name(dtype: DType) -> str:
    return str(onnx.TensorProto.DataType.Name(dtype_to_onnx(dtype))).lower()


def type_string(value: Value) -> str:
    """The type as schemas write it."""
    if isinstance(value, Maybe):
        return f"optional({type_string(value.content)})"
    assert value.dtype is not None
    tensor = f"tensor({element_name(value.dtype)})"
    return tensor if isinstance(value, Tensor) else f"seq({tensor})"


@dataclass(frozen=True)
class _Slot:
    name: str
    required: bool
    #: Inputs with the same variable have the same type.
    variable: str | None
    types: frozenset[str]


class Signature:
    """One version of an operator's schema, in a form that is quick to check against."""

    def __init__(self, schema: OpSchema) -> None:
        self.schema = schema
        self.title = f"{schema.name}-{schema.since_version}"
        self._inputs = schema.min_input, schema.max_input
        self._max_outputs = schema.max_output
        attributes: Mapping[str, Any] = schema.attributes
        self._kinds = {name: item.type.name for name, item in attributes.items()}
        self._required = [name for name, item in attributes.items() if item.required]
        # A type that only a later version admits does no harm.
        newest = find_schema(schema.domain, schema.name) or schema
        later = {item.name: frozenset(item.types) for item in newest.inputs}
        self._slots = [
            _Slot(
                item.name,
                item.option != _Option.Optional,
                item.type_str if item.is_homogeneous and "(" not in item.type_str else None,
                frozenset(item.types) | later.get(item.name, frozenset()),
            )
            for item in schema.inputs
        ]

    @cached_property
    def defaults(self) -> dict[str, Any]:
        stated = (item.default_value for item in self.schema.attributes.values())
        return {
            a.name: attribute_value(ir.serde.deserialize_attribute(a)) for a in stated if a.type
        }

    def check_form(self, operation: Operation) -> None:
        """The numbers of inputs and outputs, and the attributes."""
        count, (least, most) = len(operation.inputs), self._inputs
        if not least <= count <= most:
            wanted = f"at least {least}" if count < least else f"at most {most}"
            raise ModelError(f"it has {count} inputs, but {self.title} takes {wanted}")
        if operation.outputs > self._max_outputs:
            most = self._max_outputs
            raise ModelError(f"it has {operation.outputs} outputs, but {self.title} gives {most}")
        for name, value in operation.attributes.items():
            if name not in self._kinds:
                raise ModelError(f"{self.title} has no attribute {name!r}")
            if isinstance(value, bytes):
                raise ModelError(f"attribute {name!r} is not UTF-8 text")
            if not _is_of_kind(value, self._kinds[name]):
                raise ModelError(f"attribute {name!r} must be of type {self._kinds[name]}")
        for name in self._required:
            if name not in operation.attributes:
                raise ModelError(f"the required attribute {name!r} is missing")

    def check_types(self, inputs: Sequence[Value | None]) -> None:
        bound: dict[str, tuple[str, Value]] = {}
        for position, value in enumerate(inputs):
            slot = self._slots[min(position, len(self._slots) - 1)]
            if value is None:
                if slot.required:
                    raise ModelError(f"the required input {slot.name} is missing")
                continue
            found = type_string(value)
            if found not in slot.types and not _may_be_map(found, slot.types):
                raise ShapeError(f"input {slot.name} of {self.title} cannot be {describe(value)}")
            if slot.variable:
                wanted, other = bound.setdefault(slot.variable, (found, value))
                if found != wanted:
                    raise ShapeError(f"{describe(other)} and {describe(value)} differ in type")


@cache
def signature(domain: str, op_type: str, opset: int | None = None) -> Signature | None:
    schema = find_schema(domain, op_type, opset)
    return None if schema is None else Signature(schema)


def defaults_of(operation: Operation) -> Mapping[str, Any]:
    schema = signature(operation.domain, operation.op_type, operation.version)
    return schema.defaults if schema else {}


def check_by_annotations(function: Callable[..., Any], attributes: Mapping[str, Any]) -> None:
    """For a built-in operator that has no schema: its attributes have the types that it names."""
    if not function.__module__.startswith("onnxsmith."):
        return
    for name, value in attributes.items():
        kind = _ANNOTATED_KINDS.get(function.__annotations__.get(name, "").removesuffix(" | None"))
        if kind and not _is_of_kind(value, kind):
            raise ModelError(f"attribute {name!r} must be of type {kind}")


def check_inputs_by_annotations(
    function: Callable[..., Any], inputs: Sequence[Value | None]
) -> None:
    """Where the definition of an operator without a schema asks for a tensor, it gets one."""
    values = iter(inputs)
    for place in _parameters(function):
        if place.kind > Parameter.VAR_POSITIONAL:
            break
        is_many, wanted = place.kind == Parameter.VAR_POSITIONAL, place.annotation
        for value in values if is_many else [next(values, None)]:
            if value is None and wanted in (Tensor, "Tensor") and place.default is Parameter.empty:
                raise ModelError(f"the required input {place.name} is missing")
            takes_tensor = wanted in (Tensor, Tensor | None, "Tensor", "Tensor | None")
            if takes_tensor and value is not None and not isinstance(value, Tensor):
                raise ShapeError(f"input {place.name} cannot be {describe(value)}")


def forward(function: Callable[..., Result], /, *inputs: Any, **attributes: Any) -> Result:
    """Pass a node's attributes on to another function, once they are known to suit it."""
    parameters = _parameters(function)
    keywords = {item.name: item for item in parameters if item.kind == Parameter.KEYWORD_ONLY}
    if all(item.kind != Parameter.VAR_KEYWORD for item in parameters) and (
        unknown := attributes.keys() - keywords.keys()
    ):
        raise UnsupportedError(f"attribute {min(unknown)!r} is not supported")
    for name, item in keywords.items():
        if item.default is Parameter.empty and name not in attributes:
            raise ModelError(f"the required attribute {name!r} is missing")
    if inspect.isfunction(function):
        check_by_annotations(function, attributes)
    return function(*inputs, **attributes)


@cache
def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    return list(inspect.signature(function).parameters.values())


@cache
def usable_opset(domain: str, op_type: str, opset: int) -> int:
    """Exporters use some operators before their time; those mean what they first meant."""
    if op_type == "MeanVarianceNormalization":
        return opset  # It had an experimental form, which the history upgrades.
    later = range(opset, newest_opset(domain) + 1)
    return next((version for version in later if find_schema(domain, op_type, version)), opset)


def _is_of_kind(value: Any, kind: str) -> bool:
    if kind.endswith("S"):
        return isinstance(value, tuple) and all(_is_of_kind(x, kind[:-1]) for x in value[:1])
    if kind in _PYTHON_TYPES:
        return isinstance(value, _PYTHON_TYPES[kind])
    if kind == "GRAPH" and isinstance(value, ir.TypeAndShape | np.ndarray):
        return False
    return not isinstance(value, int | float | str | bytes | tuple)


def _may_be_map(found: str, allowed: frozenset[str]) -> bool:
    return found == "tensor(string)" and any("map(" in name for name in allowed)
