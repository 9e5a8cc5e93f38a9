"""Questions to the standard's operator schemas."""

from __future__ import annotations

from functools import cache
from typing import Any

import onnx
from onnx.defs import OpSchema

from onnxsmith.files.versions import DEFINED_OPSETS


def newest_opset(domain: str = "") -> int:
    """That of the definitions and the rows, whichever `onnx` is installed."""
    return DEFINED_OPSETS.get(domain, 1)


@cache
def find_schema(domain: str, op_type: str, opset: int | None = None) -> OpSchema | None:
    """The version of an operator that is in force at an opset; by default the newest."""
    try:
        return onnx.defs.get_schema(op_type, opset or newest_opset(domain), domain)
    except onnx.defs.SchemaError:
        return None


@cache
def default_of(domain: str, op_type: str, opset: int, attribute: str) -> Any:
    schema = find_schema(domain, op_type, opset)
    declared = schema.attributes.get(attribute) if schema else None
    if declared is None or not declared.default_value.type:
        return None
    value = onnx.helper.get_attribute_value(declared.default_value)
    if isinstance(value, list):
        return tuple(item.decode() if isinstance(item, bytes) else item for item in value)
    return value.decode() if isinstance(value, bytes) else value
