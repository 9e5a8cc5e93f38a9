"""What `compile` returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnxsmith.runtime.ports import Port
from onnxsmith.runtime.streams import Stream, left_in_call
from onnxsmith.tools.holders import new_holder
from onnxsmith.tools.variants import Variants


class CompiledModel:
    """A model that is ready to run. It is safe across threads and `fork`, and it pickles."""

    def __init__(self, variants: Variants) -> None:
        self._variants = variants
        first = variants.first
        variants.engine.settle(variants.source, first)
        self._inputs, self._outputs = left_in_call(first.inputs, first.outputs, first.pairs)
        self._names = [port.name for port in first.inputs]
        self._direct = None
        plain = all(port.kind == "tensor" for port in first.inputs + first.outputs)
        if first.library and plain and not first.pairs:
            from onnxsmith.runtime.library import MismatchError

            self._direct, self._mismatch = first.library.run, MismatchError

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
        stages = self._variants.stages()
        return list(dict.fromkeys(node for stage in stages for node in stage.interpreted))

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """The outputs in the graph's order. The caller owns them. Any state starts afresh."""
        # The library makes its own checks, so the usual call pays for no others.
        if self._direct and type(inputs) is dict and len(inputs) == len(self._names):
            try:
                return self._direct([inputs[name] for name in self._names])
            except (KeyError, self._mismatch):
                pass
        return (self.stream() if self._variants.first.pairs else self._variants).run(inputs)

    def stream(self) -> Stream:
        """A new sequence of calls, each of which takes up the state that the last one left."""
        return Stream(new_holder(self._variants))

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledModel, (self._variants,)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<CompiledModel for {self._variants.engine.name}: ({inputs}) -> ({outputs})>"
