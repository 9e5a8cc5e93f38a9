"""Writes operations at one opset, whatever version they are given in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from onnxsmith import opsets
from onnxsmith.core.dtypes import INT64, Array, DType, convert
from onnxsmith.core.graph import Literal
from onnxsmith.errors import UnsupportedError
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.operators.signatures import defaults_of
from onnxsmith.opsets import Operation
from onnxsmith.shapes import Shape
from onnxsmith.targets.onnx import constants, element_types
from onnxsmith.targets.onnx.equivalents import EQUIVALENTS, is_quantised
from onnxsmith.targets.onnx.inference import infer_shapes
from onnxsmith.targets.onnx.limits import Limits, cost, is_dear
from onnxsmith.targets.onnx.onnxruntime_kernels import types_lost, types_without_kernel
from onnxsmith.targets.onnx.pending import Body, PendingNode, Value, nodes_behind, now

_T = TypeVar("_T")

#: Before it, both branches of an If had to give one shape.
UNEQUAL_BRANCHES_SINCE = 11
#: Larger constants are not compared with others.
_SMALL = 4096
#: How often an equivalent's own operators may be replaced in turn.
_DEEPEST = 6
_UNSHARED = ("Bernoulli", "Dropout", "Identity", "Multinomial")


class Writer:
    """The `opsets.Context` whose operations become nodes. What it cannot write, it refuses."""

    def __init__(self, opset: int, limits: Limits | None = None) -> None:
        self.opset, self.limits = opset, limits or Limits()
        #: Whether the node being converted reads a DequantizeLinear, which may stay.
        self.is_in_qdq = False
        self._scopes: list[Body | None] = [None]
        self._known: dict[object, Sequence[Value]] = {}
        self._helping = 0
        self._strict = False
        #: The operators that are being written as their equivalents, outermost first.
        self._replacing: list[tuple[str, str]] = []
        #: The types with which the node being converted would no longer load.
        self._lost: frozenset[DType] = frozenset()

    def __call__(self, op_type: str, *inputs: Any, **attributes: Any) -> Value:
        """One result of an operator, given in its newest version.

        An input may be an array; a list, for int64; or a number, of the last value's type.
        """
        like = next((x.dtype for x in reversed(inputs) if isinstance(x, Value)), None)

        def as_value(x: Any) -> Value | None:
            if x is None or isinstance(x, Value):
                return x
            if isinstance(x, np.ndarray):
                return self.constant(x)
            return self.constant(np.array(x, INT64 if isinstance(x, list) else like))

        return self.write(Operation("", op_type, list(map(as_value, inputs)), attributes))[0]

    def write(self, operation: Operation) -> Sequence[Value]:
        """A helper, given in its newest version."""
        if operation.op_type == "Identity":
            return operation.inputs
        with self.helping():
            return self._folded(operation) or self._cheapest(operation)

    def equivalent(self, operation: Operation, opset: int) -> Sequence[Value]:
        """An operation of any opset, by way of its newest version and the equivalents of that."""
        return opsets.translate(operation, opset, _Newest(self))

    def _folded(self, operation: Operation) -> Sequence[Value] | None:
        """Each step of an unrolled loop asks for the same weights."""
        if operation.op_type != "Shape" and not self.limits:
            return None
        if (identity := _identity(operation)) is None:
            return None
        key = "folded", identity
        if key not in self._known and (results := constants.fold(self, operation)):
            self._known[key] = results
        return self._known.get(key)

    def _cheapest(self, operation: Operation) -> Sequence[Value]:
        start = now()
        try:
            found = [self.convert(operation, opsets.newest_opset())]
        except UnsupportedError:
            if not (found := self._equivalents(operation)):
                raise
        else:
            found += self._equivalents(operation) if is_dear(operation.op_type) else ()
        if len(found) == 1:
            return found[0]
        return min(found, key=lambda results: cost(nodes_behind(results, start)))

    def _equivalents(self, operation: Operation) -> list[Sequence[Value]]:
        key, found = (operation.domain, operation.op_type), list[Sequence[Value]]()
        is_wanted = self.limits or is_quantised(operation.op_type)
        if not is_wanted or key in self._replacing or len(self._replacing) == _DEEPEST:
            return found
        inputs = list(operation.inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        self._replacing.append(key)
        for function in EQUIVALENTS.get(key, ()) if operation.outputs == 1 else ():
            with suppress(UnsupportedError):
                attributes = {**defaults_of(operation), **operation.attributes}
                found.append([function(self, *inputs, **attributes)])
        self._replacing.pop()
        return found

    @contextmanager
    def helping(self) -> Iterator[None]:
        """Nodes made inside are helpers: equal ones are shared, and engines' habits are heeded."""
        self._helping += 1
        try:
            yield
        finally:
            self._helping -= 1

    def preferring_kernels(self, attempt: Callable[[], _T]) -> _T:
        """Write what onnxruntime can run; failing that, what the standard allows."""
        self._strict = True
        try:
            with suppress(UnsupportedError):
                return attempt()
        finally:
            self._strict = False
        return attempt()

    def copy(self, value: Value) -> Value:
        """A value of its own, which can take a name."""
        with self.helping():
            return self.apply(Operation("", "Identity", [value]))[0]

    def copy_otherwise(self, value: Value) -> Value:
        """The same without Identity."""
        with self.helping():
            opaque = replace(value, array=None, load=None, codes=None)
            if not (found := self._equivalents(Operation("", "Identity", [opaque]))):
                raise UnsupportedError("no allowed operator can copy a tensor")
        return found[0][0]

    def reuse(self, values: Iterable[Value]) -> None:
        """Let these constants serve wherever their numbers are needed."""
        for value in values:
            if value.array is not None and value.existing is not None:
                self._known.setdefault(Literal(value.array), [value])

    def declare(self, results: Sequence[Value], expected: Sequence[Value]) -> None:
        """Give results the types that they are known to have, if their nodes allow that."""
        for result, wanted in zip(results, expected):
            if result.dtype is None:
                result.dtype, result.container = wanted.dtype, wanted.container
            if wanted.dtype is not None and result.dtype != wanted.dtype:
                raise UnsupportedError(f"its result would be {result.dtype} at opset {self.opset}")
        for node in dict.fromkeys(
            result.producer for result in results if result.producer is not None
        ):
            schema = element_types.schema_at(node.operation, self.opset)
            element_types.check_results(schema, node.results, self.opset)

    def convert(self, operation: Operation, opset: int) -> Sequence[Value]:
        """An operation of any opset."""
        if not self._helping:
            self._lost = types_lost(operation.op_type, opset, self.opset)
        return opsets.translate(operation, opset, self, self.opset, self.write)

    def check_branches(self, *branches: Sequence[Value]) -> None:
        """Engines let symbolic sizes pass, but no numbers or ranks that differ."""
        for values in zip(*branches) if self.opset < UNEQUAL_BRANCHES_SINCE else ():
            shapes = [value.shape for value in values if value.shape is not None]
            sizes = ({n for n in column if isinstance(n, int)} for column in zip(*shapes))
            if len(set(map(len, shapes))) > 1 or any(len(column) > 1 for column in sizes):
                raise UnsupportedError("branches that give different shapes need opset 11")

    def has(self, op_type: str) -> bool:
        return self.limits.allow(op_type) and bool(opsets.find_schema("", op_type, self.opset))

    def has_type(self, dtype: DType) -> bool:
        schema = opsets.find_schema("", "Cast", self.opset)
        return schema is not None and element_types.spelling(dtype) in schema.inputs[0].types

    def cast(self, value: Value, dtype: DType) -> Value:
        if value.dtype == dtype:
            return value
        if value.array is not None and value.is_foldable:
            return self.constant(convert(value.array, dtype))
        result = self("Cast", value, to=dtype_to_onnx(dtype))
        result.dtype, result.shape = dtype, value.shape
        return result

    @contextmanager
    def body(self, inputs: Sequence[Value] = ()) -> Iterator[Body]:
        """Nodes made inside run in a subgraph. The caller sets its outputs."""
        known = dict(self._known)
        self._scopes.append(body := Body(inputs))
        try:
            yield body
        finally:
            self._scopes.pop()
            self._known = known

    # The context of `opsets`.

    def dtype(self, value: Value) -> DType | None:
        return value.dtype

    def shape(self, value: Value) -> Shape | None:
        if value.shape is None and value.producer is not None:
            infer_shapes(value.producer, self.opset)
            value.shape = value.root.shape
        return value.shape

    def contents(self, value: Value) -> Array | None:
        return value.array

    def constant(self, array: Array) -> Value:
        value = Value(array.dtype, array.shape, array)
        if array.size > _SMALL:
            return value
        return self._known.setdefault(Literal(array), [value])[0]

    def apply(self, operation: Operation) -> Sequence[Value]:
        # Copies only carry names, and can be taken out afterwards.
        if operation.op_type != "Identity" and (reason := self.limits.objection(operation.op_type)):
            raise UnsupportedError(reason)
        opset = self.opset
        if operation.op_type == "Identity" and opset < 14:
            (value,) = operation.inputs
            if (dtype := element_types.sequence_element(value)) is not None:
                # Identity takes no sequences yet.
                longer = self("SequenceInsert", value, np.zeros([0], dtype))
                longer.container = value.container
                return [self("SequenceErase", longer)]
        schema = element_types.schema_at(operation, opset)
        avoided = types_without_kernel(schema.name, opset) if self._helping else self._lost
        casts, casts_back = element_types.widenings(schema, operation, opset, avoided, self._strict)
        inputs = [
            self.cast(x, casts[i]) if i in casts else x for i, x in enumerate(operation.inputs)
        ]
        operation = replace(operation, inputs=inputs)
        key = _identity(operation) if self._helping else None
        results = self._known.get(key)
        if results is None:
            node = PendingNode(operation, self._scopes[-1], principal=not self._helping)
            dtypes = element_types.result_dtypes(schema, operation)
            results = node.results = [Value(dtype, producer=node) for dtype in dtypes]
            element_types.check_results(schema, results, opset)
            if key is not None:
                self._known[key] = results
        else:
            # Callers note shapes on their results, each in the symbols that it knows.
            results = [replace(y, shape=None, original=y) for y in results]
        for value, shape in zip(results, operation.shapes):
            value.shape = shape
        return [
            self.cast(y, casts_back[i]) if i in casts_back else y for i, y in enumerate(results)
        ]


class _Newest:
    """The `opsets.Context` that hands operations to a writer in their newest version."""

    def __init__(self, write: Writer) -> None:
        self.dtype, self.shape, self.contents = write.dtype, write.shape, write.contents
        self.constant, self.apply = write.constant, write.write


def _identity(operation: Operation) -> object:
    """What two nodes share if one can stand for the other; None if none can."""
    if operation.op_type.startswith("Random") or operation.op_type in _UNSHARED:
        return None
    inputs = [value and value.root for value in operation.inputs]
    attributes = [
        (name, Literal(value) if isinstance(value, np.ndarray) else value)
        for name, value in sorted(operation.attributes.items())
    ]
    return operation.op_type, operation.outputs, *inputs, *attributes
