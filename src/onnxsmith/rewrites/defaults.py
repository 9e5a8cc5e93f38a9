"""Inputs that have an initializer, which is a default that a call may override."""

from __future__ import annotations

import onnx_ir as ir

#: Before this IR version, every initializer was listed as an input, and yet a constant.
DEFAULTS_SINCE = 4


def overridable(model: ir.Model) -> list[str]:
    inputs = model.graph.inputs if model.ir_version >= DEFAULTS_SINCE else ()
    return [value.name or "" for value in inputs if value.const_value is not None]


def lists_all_weights(model: ir.Model) -> bool:
    """Old exporters list every initializer as an input, and mean none of them as a default."""
    return len(overridable(model)) == len(model.graph.initializers) > 1


def make_constants(model: ir.Model) -> None:
    """Strike all initializers from the inputs."""
    model.graph.inputs[:] = [value for value in model.graph.inputs if value.const_value is None]
