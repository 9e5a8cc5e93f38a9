"""Loads a built library and calls it. The C side of this is `library.h`."""

from __future__ import annotations

import ctypes
import json
import mmap
import os
import struct
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from ctypes import addressof, c_char, c_char_p, c_double, c_int, c_int64, c_void_p
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from onnxsmith.errors import BuildError, InputError, ResourceError
from onnxsmith.runtime.ports import numpy_dtype

CODE = {"win32": "model.dll", "darwin": "model.dylib"}.get(sys.platform, "model.so")
WEIGHTS = "model.weights"

_FUNCTIONS = "describe", "shapes", "run", "open", "close", "message", "watch", "reset"
_MISMATCH, _NO_MEMORY = 1, 4
_MOST_MARKS = 1 << 18
_Poll = ctypes.CFUNCTYPE(c_int)
_ndarray, _empty = np.ndarray, np.empty
_writable: Callable[[Any], c_char] = c_char.from_buffer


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
        self, folder: Path, threads: int, file: Path | None = None, prefix: str = ""
    ) -> None:
        """An export has its own name for the `file`, and may have a `prefix` on its functions."""
        self._code = code = _open(file or folder / CODE)
        for name in _FUNCTIONS:
            if function := getattr(code, f"{prefix}smith_{name}", None):  # Old exports have fewer.
                setattr(code, f"smith_{name}", function)
        if not hasattr(code, "smith_run"):
            raise BuildError(f"the library in {folder} has no function {prefix}smith_run")
        code.smith_describe.restype = code.smith_message.restype = c_char_p
        code.smith_open.restype, code.smith_watch.restype = c_void_p, c_int64
        description = json.loads(code.smith_describe())
        self._inputs, self._outputs = (
            [(numpy_dtype(name), rank) for name, rank in description[side]]
            for side in ("inputs", "outputs")
        )
        self._steps = description["steps"]
        self._weights = _map_weights(folder / WEIGHTS, description["weights"])
        self._threads = threads
        #: Contexts that no call is using. Taking and returning one is atomic.
        self._idle: list[Context] = []
        _libraries.add(self)

    def run(self, arrays: Sequence[Any]) -> list[NDArray[Any]]:
        try:
            context = self._idle.pop()
        except IndexError:
            context = Context(self)
        try:
            return context.run(arrays)
        finally:
            self._idle.append(context)

    def own_context(self) -> Context:
        """A context that no other call uses, as the state of a stream needs."""
        return Context(self)

    def profile(self, arrays: Sequence[Any], repeats: int) -> list[KernelTime]:
        """Every kernel of the call whose total time is the median of `repeats`."""
        context = Context(self)
        context.run(arrays)
        marks, runs = np.empty((_MOST_MARKS, 4)), []
        for _ in range(repeats):
            self._code.smith_watch(context.handle, c_void_p(marks.ctypes.data), c_int64(len(marks)))
            context.run(arrays)
            runs.append(marks[: self._code.smith_watch(context.handle, None, c_int64(0))].tolist())
        median = sorted(runs, key=lambda run: run[-1][0] - run[0][0])[len(runs) // 2]
        return [
            KernelTime(name, tuple(nodes), end - start, start - median[0][0], flops, size)
            for (start, *_), (end, step, flops, size) in pairwise(median)
            for name, nodes in [self._steps[int(step)]]
        ]


class Context:
    """One caller's memory and threads, and what it worked out for the last shapes."""

    def __init__(self, library: Library) -> None:
        self._code, self._weights = library._code, library._weights
        self._inputs, self._outputs = library._inputs, library._outputs
        self._interruptions: list[BaseException] = []
        watcher = _watch(self._interruptions)
        next(watcher)
        self._poll = _Poll(watcher.__next__)
        weights = c_void_p(self._weights.ctypes.data)
        self.handle = c_void_p(self._code.smith_open(weights, library._threads, self._poll))
        if not self.handle:
            raise ResourceError("not enough memory for the model's intermediate values")
        weakref.finalize(self, _close, self._code, self.handle, os.getpid()).atexit = False

        count = len(self._inputs) + len(self._outputs)
        self._data = (c_void_p * count)()
        self._sizes = (c_int64 * sum(rank for _, rank in self._inputs + self._outputs))()
        self._pack = struct.Struct(f"{count}P").pack_into
        self._call, self._owner = self._code.smith_run, os.getpid()
        #: The type and shape of each input and output last time. An output's shape may be None.
        self._expected: list[tuple[Any, Any]] = [(None, None)] * len(self._inputs)
        self._results: list[tuple[Any, Any]] | None = None

    def run(self, arrays: Sequence[Any]) -> list[NDArray[Any]]:
        # The common call, with as little Python as possible. A buffer export finds an array's
        # address soonest, but refuses one that is strided, read-only, empty or of a narrow type.
        try:
            pointers, outputs = [], []
            for array, (dtype, shape) in zip(arrays, self._expected):
                if type(array) is not _ndarray or array.shape != shape:
                    raise TypeError
                if array.dtype is not dtype and array.dtype != dtype:  # Pickling copies a dtype.
                    raise TypeError
                try:
                    pointers.append(addressof(_writable(array)))
                except (TypeError, ValueError):
                    if not array.flags.c_contiguous:
                        raise
                    pointers.append(array.ctypes.data)
            for dtype, shape in self._results:  # type: ignore[union-attr]
                outputs.append(array := _empty(shape, dtype))
                pointers.append(addressof(_writable(array)))
        except (TypeError, ValueError, BufferError, MemoryError):
            return self._run_any(arrays)
        self._pack(self._data, 0, *pointers)
        if status := self._call(self.handle, self._data, self._sizes):
            self._fail(status)
        return outputs

    def resume(self, arrays: Sequence[Any]) -> list[NDArray[Any]]:
        if os.getpid() != self._owner:  # Its threads did not come along.
            raise InputError("a stream cannot be used after a fork: make a new one")
        return self.run(arrays)

    def reset(self) -> None:
        self._code.smith_reset(self.handle)

    def _run_any(self, arrays: Sequence[Any]) -> list[NDArray[Any]]:
        self._results = None
        inputs = [_dense(array, *port) for array, port in zip(arrays, self._inputs, strict=True)]
        sizes = [size for array in inputs for size in array.shape]
        self._sizes[: len(sizes)] = sizes
        if status := self._code.smith_shapes(self.handle, self._sizes):
            self._fail(status)
        planned = self._output_types(len(sizes))
        outputs = [None if -1 in shape else _allocate(dtype, shape) for dtype, shape in planned]
        self._data[:] = [
            array if array is None else array.ctypes.data for array in inputs + outputs
        ]
        if status := self._call(self.handle, self._data, self._sizes):
            self._fail(status)
        if all(array is not None for array in outputs):
            self._expected, self._results = [(x.dtype, x.shape) for x in inputs], planned
        results = []
        for index, (array, type) in enumerate(zip(outputs, self._output_types(len(sizes)))):
            if array is None:
                array = _allocate(*type)
                source = c_void_p(self._data[len(inputs) + index])
                ctypes.memmove(array.ctypes.data, source, array.nbytes)
            results.append(array)
        return results

    def _output_types(self, start: int) -> list[tuple[Any, tuple[int, ...]]]:
        sizes = iter(self._sizes[start:])
        return [(dtype, tuple(next(sizes) for _ in range(rank))) for dtype, rank in self._outputs]

    def _fail(self, status: int) -> NoReturn:
        if self._interruptions:
            raise self._interruptions.pop()
        kind = {_MISMATCH: MismatchError, _NO_MEMORY: ResourceError}.get(status, InputError)
        raise kind(self._code.smith_message(self.handle).decode(errors="replace"))


def read_limits(folder: Path, threads: int) -> tuple[float, float]:
    """Run a build of `limits.c`."""
    rates = (c_double * 2)()
    if _open(folder / CODE).smith_limits(threads, rates):
        raise ResourceError("not enough memory to measure the machine's bandwidth")
    return rates[0], rates[1]


def _open(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path.absolute()))
    except OSError as error:
        raise BuildError(f"cannot load {path}: {error}") from error


def _close(code: ctypes.CDLL, handle: c_void_p, owner: int) -> None:
    if os.getpid() == owner:  # In a forked child, the threads to wait for do not exist.
        code.smith_close(handle)


def _map_weights(path: Path, size: int) -> NDArray[np.uint8]:
    try:
        with open(path, "rb") as file:
            if (found := os.fstat(file.fileno()).st_size) < size:
                raise BuildError(f"{path} is cut short: it has {found} bytes of {size}")
            if not size:
                return np.zeros(1, np.uint8)
            mapped = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
    except OSError as error:
        raise BuildError(f"cannot map {path}: {error}") from error
    return np.frombuffer(mapped, np.uint8)


def _dense(array: Any, dtype: np.dtype[Any], rank: int) -> NDArray[Any]:
    if not isinstance(array, np.ndarray) or array.ndim != rank:
        raise MismatchError(f"an input is not an array of rank {rank}")
    if array.dtype != dtype and array.dtype.newbyteorder() != dtype:
        raise MismatchError(f"an input has type {array.dtype}, not {dtype}")
    try:
        return np.require(array, dtype, ("C", "A", "E"))
    except MemoryError:
        raise ResourceError(f"not enough memory to copy an input of shape {array.shape}") from None


def _allocate(dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise ResourceError(f"not enough memory for an output of shape {list(shape)}") from None


def _watch(caught: list[BaseException]) -> Iterator[int]:
    """Yields 1 after a signal's handler has raised, as for Ctrl-C.

    Python runs handlers as soon as it is re-entered. A generator resumes inside its `try`; a
    function would be interrupted before it, and ctypes would swallow the exception.
    """
    interrupted = 0
    while True:
        try:
            while True:
                answer, interrupted = interrupted, 0
                yield answer
        except GeneratorExit:
            return
        except BaseException as error:
            caught.append(error)
            interrupted = 1


_libraries: weakref.WeakSet[Library] = weakref.WeakSet()


def _forget_contexts() -> None:
    for library in _libraries:
        library._idle.clear()


_register: Callable[..., None] | None = getattr(os, "register_at_fork", None)
if _register:
    _register(after_in_child=_forget_contexts)
