"""ONNX nodes and values that are not part of a graph yet."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from onnxsmith.core.dtypes import Array, DType
from onnxsmith.opsets import Operation
from onnxsmith.shapes import Shape

_serials = itertools.count()


@dataclass(eq=False)
class Value:
    """The result of a node, a constant, the input of a body, or a value of an existing graph."""

    #: None if it is unknown, or no tensor.
    dtype: DType | None = None
    shape: Shape | None = None
    #: Its numbers, if they are known.
    array: Array | None = None
    producer: PendingNode | None = None
    existing: ir.Value | None = None
    #: For what is no tensor, the type as schemas spell it, or its start: "seq(", "optional(".
    container: str | None = None
    #: The value that this one is another description of.
    original: Value | None = None
    #: Gives the numbers of a constant that is too large to have them in `array`.
    load: Callable[[], Array] | None = None
    #: For quantised weights, the DequantizeLinear of constants that gives them.
    codes: Operation | None = None

    @property
    def is_constant(self) -> bool:
        """Quantised weights do not count, since computing with them would undo that."""
        return (self.array is not None or self.load is not None) and self.codes is None

    def numbers(self) -> Array:
        array = self.load() if self.array is None and self.load else self.array
        assert array is not None
        return array

    @property
    def root(self) -> Value:
        return self.original or self

    @property
    def is_foldable(self) -> bool:
        """Whether to compute with its numbers on the spot. Weights should keep their names."""
        is_small = self.array is not None and (self.existing is None or self.array.size <= 16)
        return is_small and self.codes is None

    def with_shape(self, shape: Shape | None) -> Value:
        """The same value, with its shape spelt in other symbols."""
        return self if shape == self.shape else replace(self, shape=shape, original=self.root)


@dataclass(eq=False)
class Body:
    """A branch or the body of a loop. It may read the values around it."""

    inputs: Sequence[Value] = ()
    outputs: Sequence[Value] = ()


@dataclass(eq=False)
class PendingNode:
    operation: Operation
    #: The body that it runs in; None for the outermost graph.
    scope: Body | None
    #: Whether it is the node that was being converted, rather than a helper.
    principal: bool = False
    results: list[Value] = field(default_factory=list)
    serial: int = field(default_factory=lambda: next(_serials))

    def reads(self) -> Iterator[Value]:
        yield from (value for value in self.operation.inputs if value is not None)
        for attribute in self.operation.attributes.values():
            if isinstance(attribute, Body):
                yield from attribute.outputs


def now() -> int:
    """A serial number between those of the nodes so far and all later ones."""
    return next(_serials)


def nodes_behind(values: Iterable[Value], since: int = 0) -> list[PendingNode]:
    """The nodes that compute these values, those inside bodies too, in running order."""
    found: set[PendingNode] = set()
    pending = list(values)
    while pending:
        node = pending.pop().producer
        if node is not None and node not in found and node.serial >= since:
            found.add(node)
            pending += node.reads()
    return sorted(found, key=lambda node: node.serial)
