"""The usual call of a library: on arrays of the same types and shapes as the last ones.

Its outputs' shapes are known and its sizes were checked, so little is left to do. For a tiny model
even that takes longer than the model, so a build for this machine does it in C, in `python.c`.
"""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Callable, Sequence
from ctypes import addressof, byref, c_char, c_double, c_int64, c_void_p, py_object
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onnxsmith.runtime.strings import Translator

#: The shape and type of an array, as `np.empty` takes them.
Blank: TypeAlias = tuple[tuple[int, ...], np.dtype[Any]]
#: From the inputs and the blanks of the outputs to the outputs, or to a status that is 0 if the
#: inputs are unlike the last ones.
Repeat: TypeAlias = Callable[[list[Any], list[Blank]], list[NDArray[Any]] | int]

#: In the order of `python.c`.
_PYTHON_FUNCTIONS = (
    "PyDict_GetItem",
    "PyList_GetItem",
    "PyList_New",
    "PyList_SetItem",
    "PyList_Size",
    "PyLong_AsLong",
    "PyLong_FromLong",
    "PyObject_CallObject",
    "PyObject_GetItem",
    "PyObject_RichCompareBool",
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
    "Py_DecRef",
)
_WORD = struct.calcsize("P")
_ndarray, _empty = np.ndarray, np.empty
_writable: Callable[[Any], c_char] = c_char.from_buffer


class Repeater:
    """Holds the arguments of `smith_run` for one context, as its last call left them."""

    def __init__(
        self,
        code: ctypes.CDLL,
        handle: c_void_p,
        inputs: Sequence[tuple[np.dtype[Any], int]],
        outputs: Sequence[tuple[np.dtype[Any], int]],
        translator: Translator | None,
    ) -> None:
        self._handle, self._translator = handle, translator
        self._seconds = c_double()
        self.data = (c_void_p * (len(inputs) + len(outputs)))()
        self.sizes = (c_int64 * sum(rank for _, rank in (*inputs, *outputs)))()
        #: Calls the library on `data` and `sizes`, and returns its status.
        self.run: Callable[[], int] = partial(code.smith_run, handle, self.data, self.sizes)
        if hasattr(code, "smith_call"):
            self.run = partial(code.smith_call, handle, self.data, self.sizes, byref(self._seconds))
        #: Set by whoever made the last call.
        self.inputs: list[Blank] = []
        #: The codes of its strings. `data` points at them, and `python.c` writes the next there.
        self.codes: list[NDArray[Any]] = []
        self._pack = struct.Struct(f"{len(self.data)}P").pack_into
        self._ranks = (c_int64 * len(inputs))(*(rank for _, rank in inputs))
        self._types = [dtype for dtype, _ in inputs]  # Keeps them alive.
        self._dtypes = (c_void_p * len(inputs))(*map(id, self._types))
        #: None where `in_python` has to serve.
        self.in_c: Repeat | None = None
        if hasattr(code, "smith_python_method") and _knows_arrays():
            self.in_c = self._bind(code.smith_python_method)

    def in_python(self, arrays: list[Any], blanks: list[Blank]) -> list[NDArray[Any]] | int:
        # A buffer export finds an array's address soonest, but refuses one that is strided,
        # read-only, empty or of a narrow type.
        try:
            pointers, outputs, codes = [], [], []
            for array, (shape, dtype) in zip(arrays, self.inputs):
                if type(array) is not _ndarray or array.shape != shape:
                    return 0
                if array.dtype is not dtype and array.dtype != dtype:  # Pickling copies a dtype.
                    return 0
                if self._translator and dtype.hasobject:
                    codes.append(array := self._translator.encode(array))
                try:
                    pointers.append(addressof(_writable(array)))
                except (TypeError, ValueError):
                    if not array.flags.c_contiguous:
                        return 0
                    pointers.append(array.ctypes.data)
            for shape, dtype in blanks:
                outputs.append(array := _empty(shape, dtype))
                pointers.append(addressof(_writable(array)))
        except (TypeError, ValueError, BufferError):
            return 0
        self._pack(self.data, 0, *pointers)
        return self.run() or outputs

    def _bind(self, describe_method: Any) -> Any:
        python = ctypes.pythonapi
        words = [
            self._handle.value,
            addressof(self.data),
            addressof(self.sizes),
            addressof(self._seconds),
            addressof(self._ranks),
            addressof(self._dtypes),
            len(self._ranks),
            object.__basicsize__ - _WORD,
            id(_ndarray),
            id(_empty),
            id(self._translator.codes) if self._translator else 0,
            id(np.dtype(object)),
            id(str),
            *(ctypes.cast(python[name], c_void_p).value for name in _PYTHON_FUNCTIONS),
        ]
        describe_method.restype = c_void_p
        signature = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)
        new_function = signature(("PyCFunction_NewEx", python))
        caller = struct.pack(f"{len(words)}P", *words)
        return new_function(describe_method(python.PyBytes_AsString), caller, None)


@cache
def _knows_arrays() -> bool:
    """Whether this interpreter and this NumPy lay out an array as `python.c` reads it."""
    if sys.implementation.name != "cpython" or not hasattr(ctypes.pythonapi, "PyCFunction_NewEx"):
        return False
    array, fields = np.empty((2, 3), np.int16), struct.Struct("PPiPPPPi")
    found = fields.unpack(ctypes.string_at(id(array) + object.__basicsize__ - _WORD, fields.size))
    kind, data, rank, _, _, _, dtype, flags = found
    expected = id(_ndarray), array.ctypes.data, 2, id(array.dtype), array.flags.num
    return (kind, data, rank, dtype, flags) == expected
