"""Turn pending nodes into onnx-ir nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.defs import OpSchema

from onnxsmith.core.dtypes import Array
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.opsets import find_schema
from onnxsmith.targets.onnx.pending import Body, PendingNode, Value, nodes_behind


class Names:
    """Hands out names that nothing else in a model has."""

    def __init__(self, taken: Iterable[str | None] = ()) -> None:
        self._taken = set(taken)
        self._counts: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


class Assembler:
    """Makes the nodes for one set of results. `constant` places an array and returns its value."""

    def __init__(
        self, opset: int, names: Names, stem: str, constant: Callable[[Array], ir.Value]
    ) -> None:
        self._opset, self._names, self._stem, self._constant = opset, names, stem, constant
        self._values: dict[Value, ir.Value] = {}
        self._by_scope: dict[Body | None, list[PendingNode]] = {}
        #: The node that stands for the one that was converted, if there is one.
        self.principal: ir.Node | None = None

    def assemble(self, results: Sequence[Value]) -> tuple[list[ir.Node], list[ir.Value]]:
        """The nodes in running order, and the results among their outputs and inputs."""
        for pending in nodes_behind(results):
            self._by_scope.setdefault(pending.scope, []).append(pending)
        nodes = [self._node(pending) for pending in self._by_scope.get(None, ())]
        return nodes, [self._value(value) for value in results]

    def _value(self, value: Value) -> ir.Value:
        value = value.root
        if value.existing is not None:
            return value.existing
        if value not in self._values:
            assert value.array is not None
            self._values[value] = self._constant(value.array)
        return self._values[value]

    def _new_value(self, value: Value, stem: str) -> ir.Value:
        made = self._values[value] = ir.Value(name=self._names.fresh(stem))
        return made

    def _node(self, pending: PendingNode) -> ir.Node:
        operation = pending.operation
        schema = find_schema(operation.domain, operation.op_type, self._opset)
        assert schema is not None
        name = self._names.fresh(f"{self._stem}/{operation.op_type}")
        attributes = [
            ir.AttrGraph(key, self._graph(value, f"{name}/{key}"))
            if isinstance(value, Body)
            else to_attribute(schema, key, value)
            for key, value in operation.attributes.items()
        ]
        inputs = [None if x is None else self._value(x) for x in operation.inputs]
        outputs = [self._new_value(y, f"{name}_{i}") for i, y in enumerate(pending.results)]
        node = ir.Node(operation.domain, operation.op_type, inputs, attributes, outputs=outputs)
        node.name = name
        if pending.principal:
            self.principal = node
        return node

    def _graph(self, body: Body, name: str) -> ir.Graph:
        inputs = [self._new_value(value, f"{name}/input") for value in body.inputs]
        nodes = [self._node(pending) for pending in self._by_scope.get(body, ())]
        outputs: list[ir.Value] = []
        for value in body.outputs:
            output = self._value(value)
            if value.producer is None or value.producer.scope is not body or output in outputs:
                copy = ir.Value(name=self._names.fresh(f"{name}/output"))
                nodes.append(ir.Node("", "Identity", [output], outputs=[copy], name=copy.name))
                output = copy
            outputs.append(output)
        for value, made in zip([*body.inputs, *body.outputs], [*inputs, *outputs]):
            if value.dtype is None:
                continue
            made.dtype = ir.DataType(dtype_to_onnx(value.dtype))
            if value.shape is not None:
                made.shape = ir.Shape([n if isinstance(n, int) else None for n in value.shape])
        return ir.Graph(inputs, outputs, nodes=nodes, name=name)


def to_tensor(array: Array) -> ir.TensorProtocol:
    if array.dtype.hasobject:
        texts = [item.encode() if isinstance(item, str) else item for item in array.flat]
        return ir.StringTensor(texts, shape=ir.Shape(array.shape))
    return ir.Tensor(np.array(array, order="C"), ir.DataType(dtype_to_onnx(array.dtype)))


def to_attribute(schema: OpSchema, name: str, value: Any) -> ir.Attr:
    if isinstance(value, ir.Attr):
        return value
    if isinstance(value, np.ndarray):
        return ir.AttrTensor(name, to_tensor(value))
    declared: Any = schema.attributes[name]  # onnx's stubs do not know that its type is an enum.
    kind = ir.AttributeType[declared.type.name]
    if kind == ir.AttributeType.FLOAT:
        return ir.AttrFloat32(name, float(value))
    if kind == ir.AttributeType.INT:
        return ir.AttrInt64(name, int(value))
    return ir.Attr(name, kind, value)
