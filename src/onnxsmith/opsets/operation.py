"""A node apart from any graph, and what its owner must tell about it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from onnxsmith.core.dtypes import Array, DType
from onnxsmith.shapes import Shape


@dataclass
class Operation:
    #: "" for the default domain, never "ai.onnx".
    domain: str
    op_type: str
    #: The context's own values; None for an omitted input.
    inputs: list[Any]
    #: Only those that the node states: numbers, `str`, tuples of those, arrays for tensors. Graphs
    #: and anything else pass through unread.
    attributes: dict[str, Any] = field(default_factory=dict)
    #: The number of outputs, up to the last that has a name.
    outputs: int = 1
    #: Set only where the operation stays behind the version that was asked for.
    version: int | None = None
    #: The shapes of the outputs, if the caller knows them already.
    shapes: Sequence[Shape | None] = ()


@dataclass(frozen=True)
class Reference:
    """An attribute in a function's body, whose value comes from each call."""

    name: str


class Context(Protocol):
    """The caller's side of a translation. Its questions are answered with None if unknown."""

    def dtype(self, value: Any) -> DType | None: ...

    def shape(self, value: Any) -> Shape | None: ...

    def contents(self, value: Any) -> Array | None:
        """The numbers of a value that is the same in every call."""

    def constant(self, array: Array) -> Any: ...

    def apply(self, operation: Operation) -> Sequence[Any]:
        """Carry out an operation of the target version, and return its outputs."""
