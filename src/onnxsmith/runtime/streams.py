"""Calls that carry state: some outputs of each become inputs of the next."""

from __future__ import annotations

import operator
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from onnxsmith.errors import InputError
from onnxsmith.runtime.ports import Port

#: By the name of its input, each state whose old positions a call leaves as they are: the axis
#: along which it appends, or None if it never does.
Growth: TypeAlias = Mapping[str, int | None]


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


class HeldState(Protocol):
    """A state between calls."""

    def read(self) -> Mapping[str, Any]:
        """Its own arrays by their inputs' names, to be changed in place; none before a call."""

    def write(self, state: Mapping[str, Any]) -> None:
        """Copy these arrays, which may be views of its own. If it refuses, it stays as it was."""

    @property
    def starts(self) -> Mapping[str, Sequence[int | str]]:
        """Each `Pair.start`."""

    @property
    def growth(self) -> Growth: ...


class StreamRunner(HeldState, Protocol):
    """Makes the calls of one stream, wherever its state lies."""

    def run(self, inputs: Mapping[str, Any]) -> list[Any]: ...

    def reset(self) -> None: ...

    def twin(self) -> StreamRunner:
        """An empty one for the same model."""


class Stream:
    """One sequence of calls, with a state of its own. Threads that share it take turns."""

    def __init__(self, runner: StreamRunner) -> None:
        self._runner, self._turn = runner, threading.Lock()

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """The outputs that are not state. A call that fails leaves the state as it was."""
        with self._turn:
            return self._runner.run(inputs)

    def reset(self) -> None:
        """Start again from the empty state. Its memory is kept for the next sequence."""
        with self._turn:
            self._runner.reset()

    def fork(self) -> Stream:
        """A new stream with a copy of this one's state, such as that after a shared prompt."""
        with self._turn:
            twin = self._runner.twin()
            if state := self._runner.read():
                twin.write(state)
            return Stream(twin)

    def rewind(self, count: int) -> None:
        """Drop the last `count` positions of each cache, such as a draft's rejected tokens."""
        if not isinstance(count, int | np.integer) or count < 0:
            raise InputError(f"rewind takes a number of positions, not {count!r}")
        with self._turn:
            if count:
                self._runner.write(_rewound(self._runner, int(count)))

    def reorder(self, rows: Sequence[int], axis: int | None = None) -> None:
        """Go on with these rows of the batch, as beam search does. Rows may repeat or be left out.

        The batch is each state's first axis whose size the calls' inputs tell, or else `axis`.
        """
        try:
            picked = np.array(list(map(operator.index, rows)), np.intp)
            axis = axis if axis is None else operator.index(axis)
        except (TypeError, OverflowError) as error:
            raise InputError(f"reorder takes a list of rows and an axis: {error}") from None
        with self._turn:
            _reorder(self._runner, picked, axis)


def _current(runner: StreamRunner) -> dict[str, Any]:
    if not (state := dict(runner.read())):
        raise InputError("the stream holds no state yet")
    return state


def _rewound(runner: StreamRunner, count: int) -> dict[str, Any]:
    state = _current(runner)
    for name in state:
        if name not in runner.growth:
            raise InputError(
                f"the state {name!r} cannot be rewound, since calls do not just append to it:"
                " `fork` the stream beforehand"
            )
    caches = {name: axis for name, axis in runner.growth.items() if axis is not None}
    if not caches:
        raise InputError("no state grows, so there is nothing to rewind")
    # A cache of fixed size is told by the next call where to write.
    starts = {name: runner.starts[name][axis] for name, axis in caches.items()}
    caches = {name: caches[name] for name, n in starts.items() if isinstance(n, str) or n == 0}
    if (length := _common_size(state, caches, "lengths", count)) < count:
        raise InputError(f"cannot rewind by {count}: the state holds {length} positions")
    kept = slice(length - count)
    return state | {name: state[name][_along(axis, kept)] for name, axis in caches.items()}


def _reorder(runner: StreamRunner, rows: Any, given: int | None) -> None:
    state = _current(runner)
    axes = _batch_axes(runner, len(rows)) if given is None else dict.fromkeys(state, given)
    for name, axis in axes.items():
        if not 0 <= axis < state[name].ndim:
            raise InputError(f"the state {name!r} has no axis {axis}")
    batch = _common_size(state, axes, "batch sizes", 0)
    if (outside := (rows < 0) | (rows >= batch)).any():
        raise InputError(f"the state's batch of {batch} has no row {rows[outside][0]}")
    if len(rows) != batch:
        runner.write(state | {name: state[name][_along(axis, rows)] for name, axis in axes.items()})
        return
    moved = np.flatnonzero(rows != np.arange(batch))  # Most steps leave some beams where they are.
    try:
        for name, axis in axes.items():
            state[name][_along(axis, moved)] = state[name][_along(axis, rows[moved])]
    except BaseException:
        runner.reset()  # No call may take up a state that is half moved.
        raise


def _batch_axes(runner: StreamRunner, count: int) -> dict[str, int]:
    """Beside states that have a batch by name, one of a fixed shape is common to all rows."""
    axes = {
        name: next(axis for axis, size in enumerate(start) if isinstance(size, str))
        for name, start in runner.starts.items()
        if any(isinstance(size, str) for size in start)
    }
    is_named = bool(axes)
    for name, start in runner.starts.items():
        if name in axes or (is_named and 0 not in start):
            continue
        if is_named or start.count(count) != 1:
            raise InputError(
                f"the state {name!r} does not show which axis is its batch: pass `axis`"
            )
        axes[name] = start.index(count)
    return axes


def _common_size(state: Mapping[str, Any], axes: Mapping[str, int], what: str, default: int) -> int:
    sizes = {state[name].shape[axis]: name for name, axis in axes.items()}
    if len(sizes) > 1:
        found = " and ".join(f"{size} in {name!r}" for size, name in sizes.items())
        raise InputError(f"the states have different {what}: {found}")
    return int(next(iter(sizes), default))


def _along(axis: int, key: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, key)
