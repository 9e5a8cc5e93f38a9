"""The ONNX values of the nodes of one core graph."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

from onnxsmith.core.dtypes import FLOAT32, DType, is_integer, is_narrow_float
from onnxsmith.core.graph import Graph, Node
from onnxsmith.errors import UnsupportedError
from onnxsmith.shapes import Shape, maximum
from onnxsmith.targets.onnx.pending import Value
from onnxsmith.targets.onnx.reshaping import reshape
from onnxsmith.targets.onnx.sizes import Sizes
from onnxsmith.targets.onnx.writer import Writer

Result: TypeAlias = Value | Sequence[Value]
#: Writes a node with ONNX's own operator for it, or raises `UnsupportedError`.
Form: TypeAlias = Callable[["Frame", Node], Result]


class Frame(ABC):
    """A node's value is kept as it is cheapest. It may still have to be broadcast to the node's
    shape, since most ONNX operators do that themselves; and a narrow float may still be float32,
    in which the core computes with it."""

    def __init__(self, write: Writer, sizes: Sizes) -> None:
        self.write, self.sizes = write, sizes
        self.results: dict[Node, Result] = {}

    @abstractmethod
    def nested(self, graph: Graph, inputs: Sequence[Value]) -> Frame:
        """Lower a graph that may use this one's symbols."""

    def compact(self, node: Node) -> Value:
        value = self.results[node]
        assert isinstance(value, Value)
        return value

    def whole(self, node: Node) -> Value:
        return self.expand(self.compact(node), node.shape)

    def operand(self, node: Node, whole: bool = True) -> Value:
        """The value in the type to compute with."""
        value = self.compact(node)
        if is_narrow_float(node.dtype):
            value = self.write.cast(value, FLOAT32)
        return self.expand(value, node.shape) if whole else value

    def stored(self, node: Node) -> Value:
        """The value with exactly the node's type."""
        return self.expand(self.write.cast(self.compact(node), node.dtype), node.shape)

    def expand(self, value: Value, shape: Shape) -> Value:
        have = shape_of(value)
        if have == shape:
            return value
        have = (1,) * (len(shape) - len(have)) + have
        if have == shape:
            return self.reshape(value, shape)
        wanted = [1 if old == new else new for old, new in zip(have, shape)]
        try:
            result = self.write("Expand", value, self.sizes.vector(wanted))
        except UnsupportedError:
            repeats = [new // maximum(old, 1) if new != 1 else 1 for old, new in zip(have, wanted)]
            result = self.write("Tile", self.reshape(value, have), self.sizes.vector(repeats))
        result.shape = shape
        return result

    def reshape(self, value: Value, shape: Shape) -> Value:
        return reshape(self.write, value, shape, self.sizes)


def is_sub_byte(dtype: DType) -> bool:
    return is_integer(dtype) and dtype.kind not in "iu"


def shape_of(value: Value) -> Shape:
    assert value.shape is not None
    return value.shape
