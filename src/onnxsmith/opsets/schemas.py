"""Questions to the standard's operator schemas."""

from __future__ import annotations

from functools import cache

import onnx
from onnx.defs import OpSchema


def newest_opset(domain: str = "") -> int:
    if domain == "ai.onnx.ml":
        return onnx.defs.onnx_ml_opset_version()
    return 1 if domain else onnx.defs.onnx_opset_version()


@cache
def find_schema(domain: str, op_type: str, opset: int | None = None) -> OpSchema | None:
    """The version of an operator that is in force at an opset; by default the newest."""
    try:
        return onnx.defs.get_schema(op_type, opset or newest_opset(domain), domain)
    except onnx.defs.SchemaError:
        return None
