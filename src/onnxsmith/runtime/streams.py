"""Calls that carry state: some outputs of each become inputs of the next."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from onnxsmith.runtime.ports import Port


class Pair(NamedTuple):
    """An output and the input that it becomes, each by its place among the flat arrays."""

    output: int
    input: int
    #: The shape of the zeros that it starts as: numbers, and symbols of the call's own inputs.
    start: Sequence[int | str]


def left_in_call(
    inputs: Sequence[Port], outputs: Sequence[Port], pairs: Sequence[Pair]
) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
    """The inputs and the outputs that are no part of the state."""

    def without(ports: Sequence[Port], places: set[int]) -> tuple[Port, ...]:
        return tuple(port for place, port in placed(ports).items() if place not in places)

    return without(inputs, {p.input for p in pairs}), without(outputs, {p.output for p in pairs})


def placed(ports: Sequence[Port]) -> dict[int, Port]:
    """Each port by the place of its first flat array. An opaque one counts as one array."""
    places, place = {}, 0
    for port in ports:
        places[place] = port
        place += port.count or 1
    return places


class Holder(Protocol):
    """Wherever the state lies."""

    def run(self, inputs: Mapping[str, Any]) -> list[Any]: ...

    def reset(self) -> None: ...


class Stream:
    """One sequence of calls, with a state of its own. Threads that share it take turns."""

    def __init__(self, holder: Holder) -> None:
        self._holder, self._turn = holder, threading.Lock()

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """The outputs that are not state. A call that fails leaves the state as it was."""
        with self._turn:
            return self._holder.run(inputs)

    def reset(self) -> None:
        """Start again from the empty state. Its memory is kept for the next sequence."""
        with self._turn:
            self._holder.reset()
