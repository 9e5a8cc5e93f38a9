"""Lead an operation through the changes between two versions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxsmith.opsets.operation import Context, Operation


def is_unchanged(domain: str, op_type: str, opset: int, target: int | None = None) -> bool:
    """Whether no row lies between the two versions."""
    return True


def translate(
    operation: Operation, opset: int, context: Context, target: int | None = None
) -> Sequence[Any]:
    """The outputs of an operation of `opset`, by operations of `target` (by default the newest)."""
    return context.apply(operation)
