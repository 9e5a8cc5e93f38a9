"""Loads a built library and calls it. The C side of this is `library.h`."""

from __future__ import annotations

import bisect
import ctypes
import json
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import c_char_p, c_double, c_int64, c_uint64, c_void_p
from functools import partial
from itertools import accumulate, compress, count, pairwise
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onnxsmith.errors import BuildError, InputError, ResourceError, UnsupportedError
from onnxsmith.runtime import interrupts
from onnxsmith.runtime.code import CODE, Code
from onnxsmith.runtime.ports import numpy_dtype
from onnxsmith.runtime.repeats import Blank, Repeat, Repeater
from onnxsmith.runtime.state import ContextState
from onnxsmith.runtime.strings import Translator
from onnxsmith.runtime.threads import ThreadPool, close_with
from onnxsmith.runtime.weights import PackedWeights

_FUNCTIONS = "describe", "shapes", "run", "open", "close", "message", "watch", "reset"
#: The first libraries of format 1 lack these, and give each context threads of its own.
_SHARING = "call", "listen", "seed", "open_pool", "close_pool", "use_pool"
_MISMATCH, _NO_MEMORY = 1, 4
_MOST_MARKS = 1 << 18
_OBJECT = np.dtype(object)

#: For outputs, by their position.
Buffers: TypeAlias = Mapping[int, NDArray[Any] | None]

_seeds: Iterator[int] | None = None


class MismatchError(InputError):
    """An input is not an array of the type and shape that this library was built for."""


class KernelTime(NamedTuple):
    """One execution of one kernel."""

    name: str
    nodes: tuple[str, ...]
    seconds: float
    #: Seconds after the call began.
    start: float
    flops: float
    bytes: float


class Library:
    """Any number of threads may call it at once, and a forked child may go on calling it."""

    def __init__(
        self,
        built: Code,
        weights: Sequence[PackedWeights],
        threads: ThreadPool | int,
        *,
        places: Sequence[tuple[int, int]] | None = None,
        prefix: str = "",
    ) -> None:
        """Code that reads a table of addresses needs `places`: for each of its weights, a number
        in `weights` and an offset. An export may have a `prefix` on its functions."""
        self._code = code = built.load()
        self._shares = hasattr(code, f"{prefix}smith_open_pool")
        for name in _FUNCTIONS + _SHARING * self._shares:
            if not (function := getattr(code, f"{prefix}smith_{name}", None)):
                raise BuildError(f"{built.path} has no function {prefix}smith_{name}")
            setattr(code, f"smith_{name}", function)
        code.smith_describe.restype = code.smith_message.restype = c_char_p
        code.smith_open.restype, code.smith_watch.restype = c_void_p, c_int64
        if self._shares:
            code.smith_open_pool.restype = c_void_p
            code.smith_listen(ctypes.byref(interrupts.LISTENERS))
        description = json.loads(code.smith_describe())
        self._inputs, self._outputs = (
            [(numpy_dtype(name), rank) for name, rank in description[side]]
            for side in ("inputs", "outputs")
        )
        self._steps, self._prefix = description["steps"], prefix
        #: None if it has no state, or was built before libraries described theirs.
        self._state: dict[str, Any] | None = description.get("state")
        self._packs = weights
        if places is None:
            if weights[0].data.size < description["weights"]:
                raise BuildError(f"{built.path} reads more weights than there are")
            self._weights: NDArray[Any] = weights[0].data
        else:
            starts = [pack.data.ctypes.data for pack in weights]
            self._weights = np.array([starts[pack] + offset for pack, offset in places], np.uintp)
        self._threads = threads if isinstance(threads, ThreadPool) else ThreadPool(threads)
        #: For a model with strings or maps. Set it before the first call.
        self.translator: Translator | None = None
        #: Contexts that no call is using. Taking and returning one is atomic.
        self._idle: list[Context] = []
        _libraries.add(self)

    def run(self, arrays: Sequence[Any]) -> list[NDArray[Any]]:
        try:  # For a tiny model, `_borrowed` would take longer than the call.
            context = self._idle.pop()
        except IndexError:
            context = self.own_context()
        try:
            return context.run(arrays)
        finally:
            self._idle.append(context)

    def run_into(self, arrays: Sequence[Any], buffers: Buffers) -> list[NDArray[Any]]:
        """An output is its buffer if that fits it and overlaps no input, and else a new array."""
        with self._borrowed() as context:
            return context.run_into(arrays, buffers)

    def run_timed(self, arrays: Sequence[Any], kernels: list[KernelTime]) -> list[NDArray[Any]]:
        """Adds each kernel of the call to `kernels`."""
        marks, watch = np.empty((_MOST_MARKS, 4)), self._code.smith_watch
        with self._borrowed() as context:
            watch(context.handle, c_void_p(marks.ctypes.data), c_int64(len(marks)))
            try:
                outputs = context.run(arrays)
            finally:
                made = watch(context.handle, None, c_int64(0))
        rows = marks[1:made].tolist()  # The first mark is from before the call.
        kernels += [
            KernelTime(name, tuple(nodes), end - start, start - rows[0][0], flops, size)
            for (start, *_), (end, step, flops, size) in pairwise(rows)
            for name, nodes in [self._steps[int(step)]]
        ]
        return outputs

    def own_context(self) -> Context:
        """A context that no other call uses, as the state of a stream needs."""
        is_mapped = any(pack.file for pack in self._packs)
        return _WatchfulContext(self) if is_mapped else Context(self)

    def state_in(self, context: Context) -> ContextState:
        if self._state is None:
            raise UnsupportedError("the library does not describe its state: export it again")
        memory, flag = (self._code[f"{self._prefix}smith_{name}"] for name in ("memory", "resumed"))
        return ContextState(memory, flag, context.handle, self._state)

    def profile(self, arrays: Sequence[Any], repeats: int) -> list[KernelTime]:
        """Every kernel of the call whose total time is the median of `repeats`."""
        self.run(arrays)
        runs: list[list[KernelTime]] = [[] for _ in range(repeats)]
        for kernels in runs:
            self.run_timed(arrays, kernels)
        return sorted(runs, key=lambda run: sum(x.seconds for x in run))[len(runs) // 2]

    @contextmanager
    def _borrowed(self) -> Iterator[Context]:
        try:
            context = self._idle.pop()
        except IndexError:
            context = self.own_context()
        try:
            yield context
        finally:
            self._idle.append(context)


class Context:
    """One caller's memory, and what it worked out for the last shapes."""

    def __init__(self, library: Library) -> None:
        self._code, self._weights, self._packs = library._code, library._weights, library._packs
        self._inputs, self._outputs = library._inputs, library._outputs
        self._translator = translator = library.translator
        if translator:
            ports = zip(self._inputs, translator.coded, strict=True)
            self._inputs = [(_OBJECT if coded else dtype, rank) for (dtype, rank), coded in ports]
        self._interruptions: list[BaseException] = []
        self._poll, self._threads = interrupts.new_poll(self._interruptions), library._threads
        weights = c_void_p(self._weights.ctypes.data)
        self.handle = c_void_p(self._code.smith_open(weights, self._threads.size, self._poll))
        if not self.handle:
            raise ResourceError("not enough memory for the model's intermediate values")
        close_with(self, self._code.smith_close, self.handle, keeping=self._threads)
        if library._shares:
            self._threads.serve(self._code, self.handle)
            if (seed := next_seed()) is not None:
                self._code.smith_seed(self.handle, c_uint64(seed))

        self._owner = os.getpid()
        self._last = last = Repeater(
            self._code, self.handle, self._inputs, self._outputs, translator
        )
        self._repeat: Repeat = last.in_c or last.in_python
        if translator:
            self._repeat = partial(_repeat_with_strings, self._repeat, translator)
        #: The last call's outputs, if the sizes of its inputs decided their shapes.
        self._blanks: list[Blank] | None = None

    def run(self, arrays: Sequence[Any]) -> list[NDArray[Any]]:
        if self._blanks is None or type(arrays) is not list:
            return self._run_any(arrays)
        try:
            result = self._repeat(arrays, self._blanks)
        except MemoryError:
            result = 0
        if isinstance(result, list):
            return result
        return self._fail(result) if result else self._run_any(arrays)

    def run_into(self, arrays: Sequence[Any], buffers: Buffers) -> list[NDArray[Any]]:
        return self._run_any(arrays, None if self._translator else buffers)

    def resume(self, arrays: Sequence[Any]) -> list[NDArray[Any]]:
        if os.getpid() != self._owner:  # Its threads did not come along.
            raise InputError("a stream cannot be used after a fork: make a new one")
        return self.run(arrays)

    def reset(self) -> None:
        self._code.smith_reset(self.handle)

    def _run_any(self, arrays: Sequence[Any], buffers: Buffers | None = None) -> list[NDArray[Any]]:
        self._blanks, data, sizes = None, self._last.data, self._last.sizes
        translator = self._translator
        arrays = translator.as_objects(arrays) if translator else arrays
        inputs = [_dense(array, *port) for array, port in zip(arrays, self._inputs, strict=True)]
        taken = [(x.shape, x.dtype) for x in inputs]
        if translator:
            inputs = [_coded(x, translator) for x in inputs]
            self._last.codes = list(compress(inputs, translator.coded))
        given = [size for array in inputs for size in array.shape]
        sizes[: len(given)] = given
        if status := self._code.smith_shapes(self.handle, sizes):
            self._fail(status)
        planned = self._output_blanks(len(given))
        usable = _usable(buffers, planned, inputs) if buffers else {}
        outputs = [
            usable[index] if index in usable else None if -1 in shape else _allocate(shape, dtype)
            for index, (shape, dtype) in enumerate(planned)
        ]
        data[:] = [array if array is None else array.ctypes.data for array in inputs + outputs]
        if status := self._last.run():
            self._fail(status)
        if all(array is not None for array in outputs):
            self._last.inputs, self._blanks = taken, planned
        results = []
        for index, (array, blank) in enumerate(zip(outputs, self._output_blanks(len(given)))):
            if array is None:
                array = _allocate(*blank)
                ctypes.memmove(array.ctypes.data, c_void_p(data[len(inputs) + index]), array.nbytes)
            results.append(array)
        return translator.decode(results) if translator else results

    def _output_blanks(self, start: int) -> list[Blank]:
        sizes = iter(self._last.sizes[start:])
        return [(tuple(next(sizes) for _ in range(rank)), dtype) for dtype, rank in self._outputs]

    def _fail(self, status: int) -> NoReturn:
        if self._interruptions:
            raise self._interruptions.pop()
        kind = {_MISMATCH: MismatchError, _NO_MEMORY: ResourceError}.get(status, InputError)
        raise kind(self._code.smith_message(self.handle).decode(errors="replace"))


class _WatchfulContext(Context):
    """Gives no result from weights whose file has been written to."""

    def run(self, arrays: Sequence[Any]) -> list[NDArray[Any]]:
        self._check()
        results = super().run(arrays)
        self._check()
        return results

    def run_into(self, arrays: Sequence[Any], buffers: Buffers) -> list[NDArray[Any]]:
        self._check()
        results = super().run_into(arrays, buffers)
        self._check()
        return results

    def _check(self) -> None:
        for pack in self._packs:
            pack.check()


def seed_new_contexts(seed: int) -> None:
    """Each gets the next number, so that callers side by side do not draw alike."""
    global _seeds
    _seeds = count(seed << 32 ^ seed)


def next_seed() -> int | None:
    """For a new context, if the user has set one."""
    return next(_seeds) if _seeds else None


def read_limits(folder: Path, threads: int) -> tuple[float, float]:
    """Run a build of `limits.c`."""
    rates = (c_double * 2)()
    if Code.read(folder / CODE).load().smith_limits(threads, rates):
        raise ResourceError("not enough memory to measure the machine's bandwidth")
    return rates[0], rates[1]


def _usable(
    buffers: Buffers, planned: Sequence[Blank], inputs: Sequence[NDArray[Any]]
) -> dict[int, NDArray[Any]]:
    """Generated code takes for granted that it writes to nothing that it reads."""
    fitting = {
        index: buffer
        for index, buffer in buffers.items()
        if buffer is not None
        and (buffer.shape, buffer.dtype) == planned[index]
        and buffer.flags.carray
    }
    spans = sorted((x.ctypes.data, x.nbytes) for x in inputs if x.size) if fitting else []
    starts = [start for start, _ in spans]
    reach = list(accumulate((start + size for start, size in spans), max, initial=0))
    return {
        index: buffer
        for index, buffer in fitting.items()
        if reach[bisect.bisect_left(starts, buffer.ctypes.data + buffer.nbytes)]
        <= buffer.ctypes.data
    }


def _dense(array: Any, dtype: np.dtype[Any], rank: int) -> NDArray[Any]:
    if not isinstance(array, np.ndarray) or array.ndim != rank:
        raise MismatchError(f"an input is not an array of rank {rank}")
    if array.dtype != dtype and array.dtype.newbyteorder() != dtype:
        raise MismatchError(f"an input has type {array.dtype}, not {dtype}")
    try:
        return np.require(array, dtype, ("C", "A", "E"))
    except MemoryError:
        raise ResourceError(f"not enough memory to copy an input of shape {array.shape}") from None


def _coded(array: NDArray[Any], translator: Translator) -> NDArray[Any]:
    try:
        return translator.encode(array) if array.dtype.hasobject else array
    except TypeError as error:
        raise MismatchError(f"an input {error}") from None


def _repeat_with_strings(
    repeat: Repeat, translator: Translator, arrays: list[Any], blanks: list[Blank]
) -> list[NDArray[Any]] | int:
    try:
        if (result := repeat(arrays, blanks)) == 0:
            result = repeat(translator.as_objects(arrays), blanks)
    except TypeError:  # An element is no string.
        return 0
    return translator.decode(result) if isinstance(result, list) else result


def _allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise ResourceError(f"not enough memory for an output of shape {list(shape)}") from None


_libraries: weakref.WeakSet[Library] = weakref.WeakSet()


def _forget_contexts() -> None:
    for library in _libraries:
        library._idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_contexts)
