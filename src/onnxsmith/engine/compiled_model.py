"""What `compile` and `load` return."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from onnxsmith.engine.pickling import reduced
from onnxsmith.runtime.library import MismatchError
from onnxsmith.runtime.ports import Port, unpack
from onnxsmith.runtime.streams import Stream, StreamRunner, left_in_call

if TYPE_CHECKING:
    from onnxsmith.engine.dispatch import Variants
    from onnxsmith.engine.loaded_library import LoadedLibrary
    from onnxsmith.engine.variant import Executable, Runner, Variant


class Runnable(Protocol):
    """The variants of a model, or an exported library."""

    target: str
    first: Variant
    has_state: bool

    def loaded(self) -> Iterator[Variant]: ...

    def run(self, inputs: Mapping[str, Any], /) -> list[Any]: ...

    def select(self, inputs: Mapping[str, Any], /) -> tuple[Variant, list[Any], str | None]:
        """The variant that runs these inputs, their flat arrays, and any clash of their sizes."""

    def run_selected(
        self, variant: Variant, arrays: list[Any], conflict: str | None
    ) -> list[Any]: ...

    def stream_runner(self) -> StreamRunner:
        """For the state of a new stream."""

    def settle(self) -> None:
        """Prepare for a long life, in which the model's file may go."""

    def to_data(self) -> dict[str, Any]:
        """Its part of a pickle."""


class CompiledModel:
    """A model that is ready to run. It is safe across threads and `fork`, and it pickles."""

    def __init__(self, runnable: Runnable) -> None:
        runnable.settle()
        self._runnable, first = runnable, runnable.first
        self._inputs, self._outputs = left_in_call(first.inputs, first.outputs, first.pairs)
        self._names = [port.name for port in first.inputs]
        self._direct: Runner | None = None
        if first.library and all(port.is_plain for port in first.inputs) and not runnable.has_state:
            self._direct = run = first.library.run
            if not all(port.is_plain for port in first.outputs):
                self._direct = lambda arrays: unpack(first.outputs, run(arrays))

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The name, type and symbolic shape of each input."""
        return self._inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The same for each output, with sizes as formulas over those of the inputs."""
        return self._outputs

    @property
    def interpreted(self) -> list[str]:
        """The nodes that run on NumPy, not as native code, in the variants built so far."""
        variants = self._runnable.loaded()
        return list(dict.fromkeys(node for variant in variants for node in variant.interpreted))

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """The outputs in the graph's order. The caller owns them. Any state starts afresh."""
        # The library makes its own checks, so the usual call pays for no others.
        if self._direct and type(inputs) is dict and len(inputs) == len(self._names):
            try:
                return self._direct([inputs[name] for name in self._names])
            except (KeyError, MismatchError):
                pass
        return (self.stream() if self._runnable.has_state else self._runnable).run(inputs)

    def _run_by(
        self, inputs: Mapping[str, Any], call: Callable[[Executable, list[Any]], list[Any]]
    ) -> list[Any]:
        """`run`, through `call` where one library takes the inputs and gives just the outputs."""
        runnable = self._runnable
        if runnable.has_state:
            return self.run(inputs)
        if self._direct and len(inputs) == len(self._names) and (own := _sole(runnable.first)):
            with suppress(KeyError, MismatchError):
                return call(own, [inputs[name] for name in self._names])
        variant, arrays, conflict = runnable.select(inputs)
        if library := _sole(variant):
            return call(library, arrays)
        return runnable.run_selected(variant, arrays, conflict)

    def stream(self) -> Stream:
        """A new sequence of calls, each of which takes up the state that the last one left."""
        return Stream(self._runnable.stream_runner())

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("CompiledModel", self._runnable.to_data())

    @staticmethod
    def _from_data(data: dict[str, Any]) -> CompiledModel:
        return CompiledModel(runnable_from_data(data))

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<CompiledModel for {self._runnable.target}: ({inputs}) -> ({outputs})>"


def runnable_from_data(data: dict[str, Any]) -> Variants | LoadedLibrary:
    from onnxsmith.engine.loaded_library import LoadedLibrary
    from onnxsmith.engine.preparing import restore

    return LoadedLibrary.from_data(data) if "folder" in data else restore(data)


def _sole(variant: Variant) -> Executable | None:
    return variant.library if all(port.is_plain for port in variant.outputs) else None
