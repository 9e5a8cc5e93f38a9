"""An operation on its way from one version to another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from onnxsmith.core.dtypes import INT64, Array, DType
from onnxsmith.errors import ModelError, UnsupportedError
from onnxsmith.opsets.operation import Context, Operation, Reference
from onnxsmith.opsets.schemas import default_of, find_schema
from onnxsmith.shapes import Shape


def integers(values: Any) -> Array:
    return np.array(values, INT64)


class Draft:
    """What the rows edit. A question that the context cannot answer ends the translation.

    Inputs may be set to arrays, which become constants only if they are still there at the end.
    """

    def __init__(
        self,
        operation: Operation,
        opset: int,
        target: int | None,
        context: Context,
        translate: Callable[[Operation], Sequence[Any]],
    ) -> None:
        self.original, self.opset, self.target, self.context = operation, opset, target, context
        self.domain, self.op_type = operation.domain, operation.op_type
        self.inputs, self.attributes = list(operation.inputs), dict(operation.attributes)
        self.outputs = operation.outputs
        #: Set by a row that has computed the outputs by other means.
        self.results: Sequence[Any] | None = None
        #: Set by a row that cannot be passed, to the version that the operation keeps.
        self.version: int | None = None
        self._translate = translate
        self._afterwards: list[Callable[..., Sequence[Any]]] = []

    def refuse(self, reason: str) -> NoReturn:
        raise UnsupportedError(reason)

    def leave_to_definition(self, reason: str) -> None:
        """For an old form that later versions cannot say, although it can be computed."""
        if self.target is not None:
            self.refuse(reason)

    # Attributes.

    def get(self, name: str) -> Any:
        """An attribute's value, or its default in the version that the draft has now."""
        if name not in self.attributes:
            return default_of(self.domain, self.op_type, self.opset, name)
        if isinstance(value := self.attributes[name], Reference):
            self.refuse(f"its attribute {name} differs from call to call")
        return value

    def pop(self, name: str) -> Any:
        value = self.get(name)
        self.attributes.pop(name, None)
        return value

    def required(self, name: str) -> Any:
        if (value := self.pop(name)) is None:
            raise ModelError(f"the attribute {name} is missing")
        return value

    # Inputs.

    def input(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None

    def set_input(self, position: int, value: Any) -> None:
        self.inputs += [None] * (position + 1 - len(self.inputs))
        self.inputs[position] = value
        while self.inputs and self.inputs[-1] is None:
            self.inputs.pop()

    def input_name(self, position: int) -> str:
        schema = find_schema(self.domain, self.op_type, self.opset)
        return schema.inputs[min(position, len(schema.inputs) - 1)].name if schema else "input"

    def known_shape(self, position: int) -> Shape | None:
        value = self._present(position)
        return value.shape if isinstance(value, np.ndarray) else self.context.shape(value)

    def shape(self, position: int = 0) -> Shape:
        if (shape := self.known_shape(position)) is None:
            self.refuse(f"the rank of its input {self.input_name(position)} is not known")
        return shape

    def rank(self, position: int = 0) -> int:
        return len(self.shape(position))

    def dtype(self, position: int = 0) -> DType:
        value = self._present(position)
        dtype = value.dtype if isinstance(value, np.ndarray) else self.context.dtype(value)
        if dtype is None:
            self.refuse(f"the type of its input {self.input_name(position)} is not known")
        return dtype

    def known(self, position: int) -> Array | None:
        """The numbers of an input, if it is a constant."""
        value = self._present(position)
        if isinstance(value, np.ndarray):
            return value
        if self.context.shape(value) == (0,):
            return np.zeros(0, self.dtype(position))
        return self.context.contents(value)

    def constant(self, position: int) -> Array:
        if (array := self.known(position)) is None:
            self.refuse(f"its input {self.input_name(position)} is not a constant")
        return array

    def is_blank(self, position: int) -> bool:
        """Whether an input is omitted, or a vector without elements."""
        return self.input(position) is None or self.known_shape(position) == (0,)

    def axis(self, axis: int, rank: int | None = None) -> int:
        """An axis counted from the front; by default, one of the first input."""
        if axis >= 0:
            return axis
        rank = self.rank() if rank is None else rank
        if axis < -rank:
            raise ModelError(f"axis {axis} is out of range for rank {rank}")
        return axis + rank

    def result_shape(self, index: int = 0) -> Shape | None:
        shapes = self.original.shapes
        return shapes[index] if index < len(shapes) else None

    def _present(self, position: int) -> Any:
        if (value := self.input(position)) is None:
            raise ModelError(f"the input {self.input_name(position)} is missing")
        return value

    # More operations.

    def emit(self, op_type: str, *inputs: Any, **attributes: Any) -> Any:
        """A helper, written in the newest version and itself translated to the target."""
        return self.emit_all(Operation("", op_type, list(inputs), attributes))[0]

    def emit_all(self, operation: Operation) -> Sequence[Any]:
        operation.inputs = self._values(operation.inputs)
        return self._translate(operation)

    def reshape_input(self, position: int, shape: Sequence[int]) -> None:
        """Small constants are reshaped on the spot."""
        array = self.known(position)
        if array is not None and array.size <= 4096:
            self.inputs[position] = array.reshape(shape)
        else:
            self.inputs[position] = self.emit("Reshape", self.inputs[position], integers(shape))

    def afterwards(self, adapt: Callable[..., Sequence[Any]]) -> None:
        """`adapt` turns the outputs of the edited operation into those of the present one."""
        self._afterwards.append(adapt)

    def finish(self) -> Sequence[Any]:
        results = self.results
        if results is None:
            inputs = self._values(self.inputs)
            shapes = () if self._afterwards else self.original.shapes
            results = self.context.apply(
                Operation(
                    self.domain,
                    self.op_type,
                    inputs,
                    self.attributes,
                    self.outputs,
                    self.version,
                    shapes,
                )
            )[: self.outputs]
        for adapt in reversed(self._afterwards):
            results = adapt(*results)
        return results

    def _values(self, inputs: Sequence[Any]) -> list[Any]:
        return [self.context.constant(x) if isinstance(x, np.ndarray) else x for x in inputs]
