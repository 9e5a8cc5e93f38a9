"""The two places for a stream's state: a library's context, or arrays that Python passes on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxsmith.engine import feeds as checks
from onnxsmith.errors import InputError
from onnxsmith.runtime.ports import Port, numpy_dtype, unpack
from onnxsmith.runtime.streams import Growth, HeldState, StreamRunner, left_in_call, placed

if TYPE_CHECKING:
    from onnxsmith.engine.dispatch import Variants
    from onnxsmith.engine.variant import Executable


def new_runner(variants: Variants) -> StreamRunner:
    first = variants.first
    if first.library and first.pairs:
        ports = left_in_call(first.inputs, first.outputs, first.pairs)
        return InContext(first.library, *ports, take=variants.engine.take)
    return InArrays(variants)


class InContext:
    """For a library that was built with the pairs."""

    def __init__(
        self,
        library: Executable,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        has_state: bool = True,
        take: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda inputs: inputs,
    ) -> None:
        self._has_state, self._take = has_state, take
        self._library, self._context = library, library.own_context()
        self._inputs, self._outputs = inputs, outputs

    def reset(self) -> None:
        self._context.reset()

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        checks.check_names(inputs, self._inputs)
        inputs = self._take(inputs)
        arrays = [x for port in self._inputs for x in checks.flatten(port, inputs.get(port.name))]
        return unpack(self._outputs, self._context.resume(arrays))

    def twin(self) -> StreamRunner:
        return InContext(self._library, self._inputs, self._outputs, self._has_state, self._take)

    def read(self) -> Mapping[str, Any]:
        return self._state.read() if self._has_state else {}

    def write(self, state: Mapping[str, Any]) -> None:
        self._state.write(state)

    @property
    def starts(self) -> Mapping[str, Sequence[int | str]]:
        return self._state.starts

    @property
    def growth(self) -> Growth:
        return self._state.growth

    @cached_property
    def _state(self) -> HeldState:
        return self._library.state_in(self._context)


class InArrays:
    """For the reference target, and for models that need variants or NumPy."""

    def __init__(self, variants: Variants) -> None:
        self._variants, first = variants, variants.first
        self._inputs, self._outputs = left_in_call(first.inputs, first.outputs, first.pairs)
        taken, given = placed(first.inputs), placed(first.outputs)
        self._pairs = [(given[p.output].name, taken[p.input], p.start) for p in first.pairs]
        self.starts = {port.name: start for _, port, start in self._pairs}
        #: As in the variant that ran last.
        self.growth: Growth = {}
        self._state: Mapping[str, Any] = {}

    def reset(self) -> None:
        self._state = {}

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        if not self._pairs:
            return self._variants.run(inputs)
        checks.check_names(inputs, self._inputs)
        inputs = self._variants.engine.take(inputs)
        sizes = _sizes(self._inputs, inputs)
        feeds = {**inputs, **(self._state or self._start(sizes))}
        _sizes(self._variants.first.inputs, feeds, "; reset the stream to change it")
        names = (port.name for port in self._variants.first.outputs)
        variant, arrays, conflict = self._variants.select(feeds)
        results = dict(zip(names, self._variants.run_selected(variant, arrays, conflict)))
        self._keep({port.name: results[output] for output, port, _ in self._pairs})
        self.growth = variant.growth
        return [results[port.name] for port in self._outputs]

    def twin(self) -> StreamRunner:
        twin = InArrays(self._variants)
        twin.growth = self.growth
        return twin

    def read(self) -> Mapping[str, Any]:
        # Two outputs of a call may be one array, and the caller may hold one of them.
        self._state = {name: array.copy() for name, array in self._state.items()}
        return self._state

    def write(self, state: Mapping[str, Any]) -> None:
        self._keep({name: array.copy() for name, array in state.items()})

    def _keep(self, state: Mapping[str, Any]) -> None:
        _sizes([port for _, port, _ in self._pairs], state)
        self._state = state

    def _start(self, sizes: Mapping[str, int]) -> dict[str, Any]:
        state = {}
        for _, port, start in self._pairs:
            shape = [sizes[n] if isinstance(n, str) else n for n in start]
            zero = "" if port.dtype == "string" else 0
            state[port.name] = np.full(shape, zero, numpy_dtype(port.dtype))
        return state


def _sizes(ports: Sequence[Port], values: Mapping[str, Any], advice: str = "") -> dict[str, int]:
    """The size of each symbol, once the values are known to fit their ports and each other."""
    arrays = [array for port in ports for array in checks.flatten(port, values.get(port.name))]
    sizes, conflict = checks.read_sizes((part for port in ports for part in port.parts), arrays)
    if conflict:
        raise InputError(conflict + advice)
    return sizes
