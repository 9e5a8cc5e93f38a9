"""A model under one set of choices: ready to run, or waiting for more to be chosen."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onnxsmith.options import CutKeywords, Options
from onnxsmith.runtime import cache
from onnxsmith.runtime.ports import Port
from onnxsmith.runtime.streams import Growth, HeldState, Pair, left_in_call
from onnxsmith.runtime.strings import Tables, Translator

if TYPE_CHECKING:
    from onnxsmith.core.graph import Graph
    from onnxsmith.runtime.library import Buffers, KernelTime

#: From the flat arrays of the inputs to those of the outputs.
Runner: TypeAlias = Callable[[Sequence[NDArray[Any]]], list[NDArray[Any]]]


class Executable(Protocol):
    """Generated code with its weights: a `Library`, or a program on a GPU."""

    translator: Translator | None

    def run(self, arrays: Sequence[Any], /) -> list[Any]:
        """Raises `MismatchError` for inputs that it was not built for."""

    def run_into(self, arrays: Sequence[Any], buffers: Buffers, /) -> list[Any]:
        """An output may be written to its buffer, and is then that."""

    def run_timed(self, arrays: Sequence[Any], kernels: list[KernelTime], /) -> list[Any]:
        """Adds each kernel of the call to `kernels`."""

    def own_context(self) -> Any:
        """For a stream, which calls its `resume` and `reset`."""

    def state_in(self, context: Any, /) -> HeldState: ...

    def profile(self, arrays: Sequence[Any], repeats: int, /) -> list[KernelTime]: ...


class Choices(NamedTuple):
    """The user's options, with the ranks, sizes and values that calls have added."""

    options: Options = Options()
    #: The inputs with a default that the call gives.
    overridden: tuple[str, ...] = ()
    #: The groups of axes, each an input's name and a number, that were parted from their name.
    apart: bool | tuple[tuple[tuple[str, int], ...], ...] = False
    #: If not, the state's inputs and outputs are passed like any others.
    holds_state: bool = True

    def changed(self, **changes: Any) -> Choices:
        """By the name of one of its own fields, or of an option."""
        own = {name: changes.pop(name) for name in self._fields if name in changes}
        return self._replace(options=replace(self.options, **changes), **own)

    def for_trace(self) -> dict[str, Any]:
        """The keywords of `trace_model`."""
        learnt = {"overridden": self.overridden, "apart": self.apart}
        return self.options.keywords(CutKeywords) | learnt

    def digest(self) -> str:
        spelt = {name: spell(value) for name, value in self.options.in_key().items()}
        return cache.digest(repr([spelt, self.overridden, self.apart, self.holds_state]))


class Needs(NamedTuple):
    """What a call must supply before the model can be traced."""

    #: The inputs whose rank, and those whose value, must be known.
    ranks: Sequence[str]
    values: Sequence[str]
    symbols: Sequence[str]
    reason: str


@dataclass(eq=False)
class Variant:
    choices: Choices
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    #: Either this or `run` is set.
    needs: Needs | None = None
    run: Runner | None = None
    #: Set where one library is all that runs.
    library: Executable | None = None
    #: Set where the evaluator is all that runs.
    graph: Graph | None = None
    interpreted: tuple[str, ...] = ()
    #: The ports that are state. A `library` holds them itself, and they are not in its calls.
    pairs: tuple[Pair, ...] = ()
    growth: Growth = field(default_factory=dict)
    #: What a `library` has in place of strings and maps, if there are any.
    tables: Tables | None = None
    #: The variants that calls have led to from here.
    successors: dict[Hashable, Variant] = field(default_factory=dict)

    def to_json(self) -> list[Any]:
        """Plain data, since it goes into pickles too."""
        ports = [[port.to_json() for port in side] for side in (self.inputs, self.outputs)]
        tables = self.tables and asdict(self.tables)
        return list(json.loads(json.dumps([*ports, self.needs, self.pairs, self.growth, tables])))

    @staticmethod
    def from_json(saved: Sequence[Any], choices: Choices) -> Variant:
        *sides, needs, pairs, growth, tables = saved
        inputs, outputs = (tuple(map(Port.from_json, side)) for side in sides)
        pairs = tuple(Pair(*pair) for pair in pairs)
        needs, tables = needs and Needs(*needs), tables and Tables.from_json(tables)
        return Variant(choices, inputs, outputs, needs, pairs=pairs, growth=growth, tables=tables)

    def attach(self, library: Executable) -> None:
        """Make this library all that runs."""
        if self.tables:
            ports = left_in_call(self.inputs, self.outputs, self.pairs)
            library.translator = Translator(self.tables, *ports)
        self.library, self.run = library, library.run


def spell(value: Any) -> Hashable:
    """A short stand-in for a value, equal only for the same type and bits."""
    if isinstance(value, list | tuple):
        return tuple(map(spell, value))
    if isinstance(value, Mapping):
        return "map", *((spell(key), spell(value[key])) for key in sorted(value, key=str))
    if value is None or isinstance(value, int | str):
        return value
    array = np.asarray(value)
    bits = repr(array.tolist()) if array.dtype.hasobject else array.tobytes()
    return str(array.dtype), array.shape, bits if len(bits) <= 64 else cache.digest(bits)
