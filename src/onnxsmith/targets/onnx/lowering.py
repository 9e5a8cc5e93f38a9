"""Walks a core graph, and finds for each node a form that the opset has."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from onnxsmith.core.builder import Builder
from onnxsmith.core.composite import Composite
from onnxsmith.core.contents import is_literal, uncarried
from onnxsmith.core.dtypes import INT8
from onnxsmith.core.evaluator import carried_value, static_value
from onnxsmith.core.graph import Graph, Kind, Node, TensorType
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import UnsupportedError
from onnxsmith.files import to_array
from onnxsmith.passes.quantisers import open_quantisers
from onnxsmith.targets.onnx import composites, control, primitives
from onnxsmith.targets.onnx.frame import Form, Frame, Result, is_sub_byte
from onnxsmith.targets.onnx.pending import Value
from onnxsmith.targets.onnx.sizes import Sizes
from onnxsmith.targets.onnx.substitutes import SUBSTITUTES
from onnxsmith.targets.onnx.writer import Writer

_FORMS: dict[Kind, Form] = composites.FORMS | primitives.FORMS | control.FORMS
#: A constant result of up to this many elements is stored rather than computed.
_STORED = 4096


def lower(graph: Graph, inputs: Sequence[Value], write: Writer) -> list[Value]:
    """The outputs of a graph, for inputs of any size. Its requirements are left to the caller."""
    graph = open_quantisers(graph)
    frame = _Lowering(write, Sizes.of(write, inputs), frozenset())
    frame.run(graph, [_storable(value, write) for value in inputs])
    return [frame.stored(node) for node in graph.outputs]


def _storable(value: Value, write: Writer) -> Value:
    """Weights of 2 or 4 bits take a byte each at an opset that has no such type."""
    tensor = value.existing.const_value if value.existing else None
    if tensor is None or value.dtype is None or not is_sub_byte(value.dtype):
        return value
    return value if write.has_type(value.dtype) else write.constant(to_array(tensor).astype(INT8))


class _Lowering(Frame):
    def __init__(self, write: Writer, sizes: Sizes, substituting: frozenset[object]) -> None:
        super().__init__(write, sizes)
        self._substituting = substituting

    def nested(self, graph: Graph, inputs: Sequence[Value], key: object = None) -> Frame:
        inner = _Lowering(self.write, Sizes(self.write, self.sizes), self._substituting | {key})
        inner.run(graph, inputs)
        return inner

    def run(self, graph: Graph, inputs: Sequence[Value]) -> None:
        given = dict(zip(graph.inputs, inputs))
        for node in graph.nodes:
            try:
                self.results[node] = given[node] if node in given else self._lower(node)
            except UnsupportedError:
                if not node.static or not isinstance(node.type, TensorType):
                    raise
                self.results[node] = self._stored_value(node)
            for name, (index, axis) in node.binding_sites().items():
                result = self.results[node]
                value = self.whole(node) if isinstance(result, Value) else result[index]
                self.sizes.bind(name, value, axis)

    def _stored_value(self, node: Node) -> Value:
        array = carried_value(node) if uncarried(node) is not node else static_value(node)
        widen = is_sub_byte(node.dtype) and not self.write.has_type(node.dtype)
        return self.write.constant(array.astype(INT8) if widen else array)

    def _lower(self, node: Node) -> Result:
        if self._is_worth_storing(node):
            return self._stored_value(node)
        failure = UnsupportedError("no other operators compute this")
        if node.kind in _FORMS:
            try:
                return self._typed(node, _FORMS[node.kind](self, node))
            except UnsupportedError as error:
                failure = error
        key = node.kind, *(source.type for source in node.inputs), node.type
        if node.kind in SUBSTITUTES and key not in self._substituting:
            with suppress(UnsupportedError):
                return self._inline(node, self._substitute(node), key)
        if isinstance(node.primitive, Composite):
            return self._inline(node, node.primitive.body, key)
        raise failure

    def _is_worth_storing(self, node: Node) -> bool:
        if not node.static or not isinstance(node.type, TensorType):
            return False
        size = node.type.size
        small = isinstance(size, int) and size <= _STORED and node.op != "broadcast"
        return small or node.op in ("constant", "weight")

    def _typed(self, node: Node, result: Result) -> Result:
        values = [result] if isinstance(result, Value) else result
        for value, type in zip(values, node.result_types):
            if value.shape is None:
                value.shape = type.shape
        return result

    def _substitute(self, node: Node) -> Graph:
        names = {name for source in (node, *node.inputs) for name in source.symbols}
        with Builder(names=self.sizes.names | names) as outer:
            for source in node.inputs:  # Binds the symbols, which the substitute must not do again.
                outer.input(source.tensor_type)
        with Builder(outer) as builder:
            inputs = [builder.input(source.tensor_type) for source in node.inputs]
            known = [
                builder.constant(static_value(source)) if is_literal(source) else stand_in
                for source, stand_in in zip(node.inputs, inputs)
            ]
            result = SUBSTITUTES[node.kind](node, *map(Tensor, known))
        return builder.finish([result.node])

    def _inline(self, node: Node, graph: Graph, key: object) -> Result:
        inner = self.nested(graph, [self.compact(source) for source in node.inputs], key)
        if node.binds:  # The substitute has symbols of its own for the same sizes.
            return inner.whole(graph.outputs[0]).with_shape(node.shape)
        if isinstance(node.type, TensorType):
            return inner.compact(graph.outputs[0])
        return [inner.whole(output) for output in graph.outputs]
