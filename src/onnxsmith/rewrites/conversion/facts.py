"""What is known about the values of a graph, in the form that the writer of ONNX takes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

import onnx_ir as ir

from onnxsmith import operators
from onnxsmith.core import ops
from onnxsmith.core.builder import Builder
from onnxsmith.core.dtypes import Array
from onnxsmith.core.graph import TensorType
from onnxsmith.core.tensor import SIZE_LIMIT, Tensor
from onnxsmith.errors import OnnxsmithError
from onnxsmith.files import to_array
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators import Maybe, Opaque, TracedModel
from onnxsmith.operators.signatures import type_string
from onnxsmith.operators.survey import Functions
from onnxsmith.operators.walk import Frame, Walk
from onnxsmith.opsets import Operation
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import attribute, writer
from onnxsmith.shapes import Dim, bounds, symbol_name, symbols_of
from onnxsmith.targets.onnx import Value

Traced = Mapping[ir.Value, operators.Value]

#: The numbers of a larger constant are not read.
_READABLE = 4096


class Facts:
    """The trace of a graph and its subgraphs. It is made only once somebody asks."""

    def __init__(self, trace: Callable[[], Traced]) -> None:
        self._trace = trace
        #: The trace of the whole model, if that is what was asked for.
        self.model: TracedModel | None = None

    @classmethod
    def of_model(cls, editor: Editor, overridden: Collection[str] | None = None) -> Facts:
        """By default, a call may override any default."""
        options = {} if overridden is None else {"overridden": overridden}

        def trace() -> Traced:
            facts.model = editor.trace(**options)
            return facts.model.values

        facts = cls(trace)
        return facts

    @classmethod
    def of_call(
        cls,
        body: ir.Graph,
        inputs: Sequence[Value | None],
        imports: Mapping[str, int],
        functions: Functions,
    ) -> Facts:
        """For a function's body, whose attributes are already those of the call."""

        def trace() -> Traced:
            with isolated(inputs, every_constant=True) as (_, arguments, _):
                given = {key: x for key, x in zip(body.inputs, arguments) if x is not None}
                frame = Frame(imports, given)
                Walk(functions, lenient=True).run(body, frame)
            return frame.values

        return cls(trace)

    @cached_property
    def traced(self) -> Traced:
        return self._trace()

    @property
    def is_traced(self) -> bool:
        return "traced" in self.__dict__

    def describe(self, value: ir.Value) -> Value:
        """Code that the trace did not enter has only its constants and its declared types."""
        found = self.traced.get(value)
        if isinstance(found, Tensor):
            load, codes = (found.value, self._codes(value)) if found.is_constant else (None, None)
            array = _contents(found)
            return Value(found.dtype, found.shape, array, existing=value, load=load, codes=codes)
        if isinstance(found, Opaque) and found.dtype is not None:
            return Value(found.dtype, existing=value)
        if found is not None and not isinstance(found, Opaque):
            loose = isinstance(found, Maybe) and found.is_empty
            return Value(existing=value, container="optional(" if loose else type_string(found))
        if (tensor := ir.convenience.get_const_tensor(value)) is not None:
            array = to_array(tensor) if tensor.size <= _READABLE else None
            dtype = dtype_from_onnx(tensor.dtype.value)
            return Value(dtype, tuple(tensor.shape.numpy()), array, existing=value)
        if isinstance(value.type, ir.TensorType) and value.type.dtype.value:
            return Value(dtype_from_onnx(value.type.dtype.value), existing=value)
        containers = {ir.SequenceType: "seq(", ir.OptionalType: "optional("}
        return Value(existing=value, container=containers.get(type(value.type)))  # type: ignore[arg-type]

    def _codes(self, value: ir.Value) -> Operation | None:
        if (node := writer(value, "DequantizeLinear")) is None:
            return None
        inputs = [self.describe(x) for x in node.inputs if x is not None]
        attributes = {name: attribute(node, name) for name in node.attributes}
        return Operation("", node.op_type, inputs, attributes)


def _contents(tensor: Tensor) -> Array | None:
    if tensor.is_constant and isinstance(tensor.size, int) and tensor.size <= _READABLE:
        with suppress(OnnxsmithError):  # A constant may be an error in a branch that never runs.
            return tensor.value()
    return None


@contextmanager
def isolated(
    values: Sequence[Value | None], every_constant: bool = False
) -> Iterator[tuple[Builder, list[operators.Value | None], list[Value]]]:
    """A trace of its own: the builder, a stand-in for each value, and the values that are inputs.

    Each symbol in it is the size of an axis of one of those, so Shape can read it.
    """
    dims = [dim for value in values if value is not None for dim in value.shape or ()]
    readable = {symbol_name(dim) for dim in dims}
    fed: list[Value] = []
    renamed: dict[Dim, Dim] = {}

    def size(dim: Dim) -> Dim:
        if isinstance(dim, int) or dim.symbols <= readable:
            return dim
        if dim not in renamed:
            low, high = bounds(dim)
            renamed[dim] = builder.fresh_symbol(max(low, 0), min(high, SIZE_LIMIT))
        return renamed[dim]

    def stand_in(value: Value) -> operators.Value:
        if value.dtype is None or value.shape is None:
            return Opaque(value.dtype)
        if value.array is not None and (every_constant or value.is_foldable):
            return ops.constant(value.array)
        shape = tuple(map(size, value.shape))
        fed.append(value if shape == value.shape else value.with_shape(shape))
        return Tensor(builder.input(TensorType(value.dtype, shape)))

    with Builder(names=symbols_of(dims)) as builder:
        made = {value: stand_in(value) for value in dict.fromkeys(values) if value is not None}
        yield builder, [None if value is None else made[value] for value in values], fed
