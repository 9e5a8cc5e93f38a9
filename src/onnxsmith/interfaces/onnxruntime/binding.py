"""`IOBinding`: native code reads the inputs, and writes the outputs, where the caller has them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from onnxsmith.engine.feeds import unknown_name
from onnxsmith.interfaces.onnxruntime.exceptions import misuse
from onnxsmith.interfaces.onnxruntime.values import (
    OrtValue,
    at_address,
    check_device,
    spell,
    unwrapped,
)

if TYPE_CHECKING:
    from onnxsmith.interfaces.onnxruntime.session import InferenceSession


class IOBinding:
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        #: None where each call makes a new one.
        self._buffers: dict[str, NDArray[Any] | None] = {}
        self._outputs: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in (names := self._session._input_names):
            raise misuse(unknown_name("input", name, names), RuntimeError)
        self._inputs[name] = unwrapped(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self.bind_cpu_input(name, at_address(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_device(device_type)
        if buffer_ptr is None:
            self.bind_ortvalue_output(name, OrtValue(None))
        elif element_type is None or shape is None:
            raise misuse(f"the buffer of output {name!r} needs a type and a shape", ValueError)
        else:
            self.bind_ortvalue_output(name, OrtValue(at_address(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        buffer = unwrapped(ortvalue)
        self._buffers[name] = buffer if isinstance(buffer, np.ndarray) else None
        self._outputs[name] = OrtValue(buffer)

    def get_outputs(self) -> list[OrtValue]:
        """In the order that they were bound."""
        return list(self._outputs.values())

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        values = map(unwrapped, self._outputs.values())
        return [value.copy() if isinstance(value, np.ndarray) else value for value in values]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """There is no device to wait for."""

    synchronize_outputs = synchronize_inputs

    def _receive(self, results: Sequence[Any]) -> None:
        """Copies those that could not be written in place."""
        pairs = list(zip(self._buffers.items(), results))
        for (name, buffer), result in pairs:
            if buffer is None or result is buffer:
                continue
            found = spell(result) if isinstance(result, np.ndarray) else "no tensor"
            if found != spell(buffer) or not buffer.flags.writeable:
                bound = "read-only " * (not buffer.flags.writeable) + spell(buffer)
                raise misuse(f"output {name!r} is {found}, but is bound to {bound}", RuntimeError)
        for (name, buffer), result in pairs:
            if buffer is None:
                self._outputs[name] = OrtValue(result)
            elif result is not buffer:
                buffer[...] = result
