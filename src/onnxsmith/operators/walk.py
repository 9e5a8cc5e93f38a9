"""Trace ONNX nodes one after another: check each, upgrade it, and call its definition."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import onnx_ir as ir

from onnxsmith.core import ops
from onnxsmith.core.builder import current
from onnxsmith.core.contents import SMALL
from onnxsmith.core.dtypes import Array, DType, is_float
from onnxsmith.core.facts import Undecided
from onnxsmith.core.graph import Origin
from onnxsmith.core.tensor import NeedsValueError, Tensor, as_tensor, needs_value
from onnxsmith.errors import (
    DefinitionError,
    ModelError,
    OnnxsmithError,
    ResourceError,
    ShapeError,
    UnsupportedError,
)
from onnxsmith.files import subgraphs, to_array
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.files.limits import MAX_NODES
from onnxsmith.operators import cases
from onnxsmith.operators.arguments import check_rank
from onnxsmith.operators.bodies import has_body, standard_body
from onnxsmith.operators.registry import DEFINITIONS
from onnxsmith.operators.signatures import (
    Signature,
    attribute_value,
    check_by_annotations,
    check_inputs_by_annotations,
    defaults_of,
    signature,
    usable_opset,
)
from onnxsmith.operators.stand_ins import stand_ins
from onnxsmith.operators.survey import Functions, local_function, opset_of, origin_of
from onnxsmith.operators.values import Either, Opaque, Value, describe
from onnxsmith.opsets import Operation, translate
from onnxsmith.shapes import Shape, symbols_of

#: What Python raises for a mistake in a definition.
_BUGS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
_LISTED_INPUTS = 8


@dataclass
class Frame:
    """The main graph or one call of a function, with its subgraphs."""

    imports: Mapping[str, int]
    values: dict[ir.Value, Value] = field(default_factory=dict)
    #: What the call passes for each attribute.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    #: The calling nodes, innermost first.
    callers: tuple[Origin, ...] = ()
    #: A body from the standard, whose nodes mean nothing to the user.
    hidden: bool = False


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute, as definitions take it. Each call traces it anew."""

    graph: ir.Graph
    walk: Walk
    frame: Frame

    def __call__(self, *arguments: Value) -> list[Value]:
        # Initializers may be listed as inputs here too.
        inputs = list(self.graph.inputs)
        if len(inputs) != len(arguments):
            inputs = [value for value in inputs if value.const_value is None]
        if len(inputs) != len(arguments):
            counts = f"takes {len(inputs)} inputs, and is given {len(arguments)}"
            raise ModelError(f"the subgraph {self.graph.name!r} {counts}")
        self.frame.values.update(zip(inputs, arguments))
        self.walk.run(self.graph, self.frame)
        return [cases.merged(self.walk.read(value, self.frame)) for value in self.graph.outputs]

    def forget(self) -> None:
        """Drop the traced values, which do not hold for every time that the graph runs."""
        for graph in (self.graph, *self.graph.subgraphs()):
            for value in (*graph.inputs, *(value for node in graph for value in node.outputs)):
                self.frame.values.pop(value, None)


class Walk:
    """Sends the nodes that it traces to the current builder."""

    def __init__(
        self, functions: Functions, *, lenient: bool = False, named: Collection[str] = ()
    ) -> None:
        self.functions, self.lenient, self._named = functions, lenient, named
        #: The nodes that a lenient walk could not follow, and why.
        self.skipped: dict[ir.Node, str] = {}
        self._stored: dict[int, tuple[ir.TensorProtocol, Tensor]] = {}
        self._weight_names: set[str] = set()
        #: The error that lists its node's inputs already; enclosing nodes do not add theirs.
        self._explained: OnnxsmithError | None = None
        #: What definitions learnt when they last traced a subgraph. Without these hints, each level
        #: of nesting would multiply the traces of the levels inside it.
        self.hints: dict[object, Any] = {}
        # Loops are traced again until their sizes settle, so nested ones can multiply.
        self._budget = 4 * MAX_NODES

    def run(self, nodes: Iterable[ir.Node], frame: Frame) -> None:
        for node in nodes:
            inputs = [self._read_input(value, frame) for value in node.inputs]
            frame.values.update(zip(node.outputs, self.trace(node, inputs, frame)))

    def read(self, value: ir.Value, frame: Frame) -> Value:
        found = self._read_input(value, frame)
        if found is None:
            raise ModelError(f"{value.name!r} is needed, but has no value")
        return found

    def trace(self, node: ir.Node, inputs: list[Value | None], frame: Frame) -> list[Value]:
        """The node's outputs."""
        origins = frame.callers if frame.hidden else (origin_of(node), *frame.callers)
        self._budget -= 1
        try:
            with current().origin(*origins):
                if self._budget < 0:
                    raise ResourceError("the loops are nested too deeply to settle their shapes")
                return self._trace(node, inputs, frame)
        except OnnxsmithError as error:
            failure = error
        except MemoryError:
            failure = ResourceError("not enough memory to trace it")
        except _BUGS as error:
            failure = DefinitionError(f"a bug in the operator's definition raised {error!r}")
            failure.__cause__ = error
        if not frame.hidden:
            listed = "" if failure is self._explained else _list_inputs(node, inputs)
            failure.args, self._explained = (f"{origins[0]}: {failure}{listed}",), failure
        raise failure

    def stored(self, tensor: ir.TensorProtocol, name: str) -> Tensor:
        """An initializer or the value of a Constant. What may be trained or is large stays lazy."""
        if id(tensor) not in self._stored:
            dtype = dtype_from_onnx(tensor.dtype.value)
            if dtype.kind == "c":
                raise UnsupportedError(f"{name!r} holds complex numbers, which are not supported")
            shape = tensor.shape.numpy()
            quantised = dtype.itemsize == 1 and dtype.kind in "iu" and len(shape) > 1
            most = 1 if is_float(dtype) or quantised else SMALL
            if math.prod(shape) > most or name in self._named:
                while name in self._weight_names:
                    name += "_"
                self._weight_names.add(name)
                load = partial(to_array, tensor)
                is_view = isinstance(tensor, ir.LazyTensor) and tensor.dtype.bitwidth >= 8
                traced = ops.weight(name, dtype, tuple(shape), load if is_view else cache(load))
            else:
                traced = ops.constant(to_array(tensor))
            self._stored[id(tensor)] = tensor, traced
        return self._stored[id(tensor)][1]

    def _read_input(self, value: ir.Value | None, frame: Frame) -> Value | None:
        if value is None:
            return None
        found = frame.values.get(value)
        if found is None and value.const_value is not None:
            found = frame.values[value] = self.stored(value.const_value, value.name or "")
        return found

    def _trace(self, node: ir.Node, inputs: list[Value | None], frame: Frame) -> list[Value]:
        if node.op_type == "Constant" and not node.domain and len(node.attributes) == 1:
            value = node.attributes.get("value")
            if value and value.type == ir.AttributeType.TENSOR and not value.is_ref():
                return [self.stored(value.value, origin_of(node).output)]
        operation = self._operation(node, inputs, frame)
        opset = opset_of(node, frame.imports)
        if (function := local_function(node, opset, self.functions)) is not None:
            return self._call(function, operation, frame.imports)
        opset = usable_opset(node.domain, node.op_type, opset)
        if schema := signature(node.domain, node.op_type, opset):
            schema.check_form(operation)
        elif definition := DEFINITIONS.get((node.domain, node.op_type)):
            check_by_annotations(definition.function, operation.attributes)
        try:
            if self.lenient and Opaque in map(type, inputs):
                raise NeedsValueError("the rank of an input is not known")
            return self._in_each_case(node, operation, opset, schema, cases.MOST_QUESTIONS)
        except UnsupportedError as error:
            if not self.lenient:
                raise
            self.skipped[node] = str(error)
            for graph in subgraphs(node):
                Subgraph(graph, self, frame).forget()
            return stand_ins(node, operation, schema.schema if schema else None)

    def _in_each_case(
        self, node: ir.Node, given: Operation, opset: int, schema: Signature | None, questions: int
    ) -> list[Value]:
        try:
            operation = given
            if Either in map(type, given.inputs):
                inputs = [x if x is None else cases.chosen(x) for x in given.inputs]
                operation = replace(given, inputs=inputs)
            if schema:
                schema.check_types(operation.inputs)
            elif definition := DEFINITIONS.get((node.domain, node.op_type)):
                check_inputs_by_annotations(definition.function, operation.inputs)
            results = translate(operation, opset, self)
        except Undecided as question:
            if not questions or not all(map(current().sees, symbols_of([question.size]))):
                raise needs_value(as_tensor(question.size).node) from None
            again = partial(self._in_each_case, node, given, opset, schema, questions - 1)
            return cases.fork(question.size, again, self.lenient)
        for index, output in enumerate(node.outputs):
            if output.name and (index >= len(results) or results[index] is None):
                count = operation.outputs
                raise ModelError(f"it has {count} outputs, which is more than it can give")
        return [_settled(value) for value in results[: operation.outputs]]

    def _operation(self, node: ir.Node, inputs: list[Value | None], frame: Frame) -> Operation:
        attributes = {}
        for name, attribute in node.attributes.data.items():
            if attribute.ref_attr_name:
                if attribute.ref_attr_name in frame.attributes:
                    attributes[name] = frame.attributes[attribute.ref_attr_name]
            elif attribute.type == ir.AttributeType.GRAPH:
                attributes[name] = Subgraph(attribute.value, self, frame)
            elif attribute.value is not None and not name.startswith("__"):
                attributes[name] = attribute_value(attribute)
        inputs = list(inputs)
        while inputs and inputs[-1] is None and node.op_type != "Loop":
            inputs.pop()
        outputs = max((i + 1 for i, value in enumerate(node.outputs) if value.name), default=0)
        return Operation(node.domain, node.op_type, inputs, attributes, outputs)

    def _call(
        self,
        function: ir.Function,
        operation: Operation,
        imports: Mapping[str, int],
        hidden: bool = False,
    ) -> list[Value]:
        takes, gives = len(function.inputs), len(function.outputs)
        if len(operation.inputs) > takes or operation.outputs > gives:
            counts = f"{takes} inputs and {gives} outputs"
            raise ModelError(f"function {function.name!r} has only {counts}")
        frame = Frame(
            {**imports, **function.opset_imports},
            {key: x for key, x in zip(function.inputs, operation.inputs) if x is not None},
            callers=current().trace.origins,
            hidden=hidden,
        )
        defaults = {
            name: Subgraph(a.value, self, frame)
            if isinstance(a.value, ir.Graph)
            else attribute_value(a)
            for name, a in function.attributes.items()
            if a.value is not None
        }
        frame.attributes = defaults | operation.attributes
        self.run(function, frame)
        return [self.read(value, frame) for value in function.outputs[: operation.outputs]]

    # What `opsets.translate` asks of its context.

    def apply(self, operation: Operation) -> Sequence[Any]:
        if definition := DEFINITIONS.get((operation.domain, operation.op_type)):
            results = definition.call(operation, defaults_of(operation))
            return results if isinstance(results, list | tuple) else [results]
        schema = signature(operation.domain, operation.op_type)
        if schema is None or not has_body(schema.schema):
            raise UnsupportedError(f"the operator {operation.op_type} is not supported")
        body = standard_body(schema.schema, operation)
        attributes = schema.defaults | operation.attributes
        complete = Operation("", "", operation.inputs, attributes, operation.outputs)
        return self._call(body, complete, {}, hidden=True)

    def dtype(self, value: Value) -> DType | None:
        return value.dtype

    def shape(self, value: Value) -> Shape | None:
        return value.shape if isinstance(value, Tensor) else None

    def contents(self, value: Value) -> Array | None:
        return value.value() if isinstance(value, Tensor) and value.is_constant else None

    def constant(self, array: Array) -> Tensor:
        return ops.constant(array)


def _settled(value: Value) -> Value:
    if not isinstance(value, Tensor):
        return value
    check_rank(value.rank)
    for size in value.shape:
        if isinstance(size, int) and size < 0:
            raise ShapeError(f"its result would be a {value.node.type}")
    return ops.limit_complexity(value)


def _list_inputs(node: ir.Node, inputs: Sequence[Value | None]) -> str:
    lines = [
        f"\n  input {source.name!r}: {describe(value)}"
        for source, value in zip(node.inputs, inputs)
        if source is not None and value is not None
    ]
    return "".join(lines[:_LISTED_INPUTS])
