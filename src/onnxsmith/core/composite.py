"""The primitive of a node that has a body."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from onnxsmith.core.graph import Graph, Kind, Primitive


@dataclass(frozen=True, eq=False)
class Composite(Primitive):
    """One composite at one signature. A target has its own form for it, or inlines it."""

    body: Graph = field(kw_only=True)
    #: The definition. Calling it with tensors and the node's parameters inlines the node.
    expand: Callable[..., Any] = field(kw_only=True)
    #: What makes such nodes, as `composites.conv` does.
    function: Callable[..., Any] = field(kw_only=True)

    @property
    def kind(self) -> Kind:
        return self.function
