"""Checks what a caller passes, and says exactly what is wrong with it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxsmith.errors import InputError
from onnxsmith.runtime.ports import Part, Port, Resident, numpy_dtype, pack
from onnxsmith.runtime.strings import as_text

_LISTED_NAMES = 12


class Site(NamedTuple):
    """Where a symbol's size was read."""

    input: str
    axis: int
    size: int

    def __str__(self) -> str:
        return f"{self.size} on axis {self.axis} of input {self.input!r}"


def check_names(feeds: object, ports: Sequence[Port], optional: Collection[str] = ()) -> None:
    """Every input must be there, but for optionals and those in `optional`, and nothing else."""
    names = dict.fromkeys(port.name for port in ports)
    if not isinstance(feeds, Mapping):
        found = type(feeds).__name__
        raise InputError(f"pass the inputs ({listed(names)}) in a dict by name, not as {found}")
    missing = [p.name for p in ports if p.name not in feeds and p.kind != "optional"]
    unknown = [name for name in feeds if name not in names and name not in optional]
    problems = [unknown_name("input", name, names, missing) for name in unknown[:1]]
    if len(missing) == 1:
        port = next(port for port in ports if port.name == missing[0])
        problems.append(f"input {port.name!r} ({port.describe()}) is missing")
    elif missing:
        problems.append(f"the inputs {listed(missing)} are missing")
    if problems:
        raise InputError("; ".join(problems))


def unknown_name(
    kind: str, name: object, names: Collection[str], likely: Collection[str] = ()
) -> str:
    """The message for a name that the model lacks."""
    import difflib

    close = difflib.get_close_matches(str(name), list(likely or names), 1)
    hint = f"did you mean {close[0]!r}?" if close else f"it has {listed(names) or 'none'}"
    return f"the model has no {kind} {name!r} ({hint})"


def listed(names: Iterable[str], spell: Callable[[str], str] = repr) -> str:
    shown = list(map(spell, names))
    if len(shown) > _LISTED_NAMES:
        shown[_LISTED_NAMES:] = [f"and {len(shown) - _LISTED_NAMES} more"]
    return ", ".join(shown)


def flatten(port: Port, value: Any) -> list[NDArray[Any]]:
    """The flat arrays of one input."""
    return pack(port, normalise(port, value))


def normalise(port: Port, value: Any) -> Any:
    """The input with ndarrays for its tensors, of the type, rank and sizes that it declares."""
    kind = port.content or port.kind
    if kind == "tensor" and (value is not None or port.kind == "tensor"):
        return as_tensor(port, value)
    if kind == "sequence" and isinstance(value, list | tuple):
        return [as_array(item, port.dtype, port.name) for item in value]
    return value


def as_tensor(port: Port, value: Any) -> NDArray[Any]:
    array = as_array(value, port.dtype, port.name)
    if port.shape is None:
        return array
    wanted = f"the model takes {port.describe()}"
    if array.ndim != len(port.shape):
        shape = list(array.shape)
        raise InputError(f"input {port.name!r} has rank {array.ndim}, shape {shape}, but {wanted}")
    for axis, (size, declared) in enumerate(zip(array.shape, port.shape)):
        if isinstance(declared, int) and size != declared:
            found = f"size {size} on axis {axis} of its shape {list(array.shape)}"
            raise InputError(f"input {port.name!r} has {found}, but {wanted}")
    return array


def as_array(value: Any, dtype_name: str, name: str) -> NDArray[Any]:
    """An ndarray, without a copy where it can be. Only Python's own numbers change their type."""
    dtype = numpy_dtype(dtype_name)
    try:
        array: NDArray[Any] = _view(value, dtype)
    except (TypeError, ValueError, OverflowError, RuntimeError, BufferError) as error:
        raise InputError(f"input {name!r} cannot be read as {dtype_name}: {error}") from None
    if dtype.hasobject and array.dtype.kind in "OSUT":
        return _strings(array, name)
    if array.dtype == dtype:
        return array
    if array.dtype.name == dtype.name:
        return array.astype(dtype)  # The other byte order.
    if array.dtype.type is np.void and (array.itemsize, 2) == (dtype.itemsize, dtype.isbuiltin):
        return array.view(dtype)  # A `.npy` file forgets the types of `ml_dtypes`.
    found = type(value).__name__ if array.dtype.hasobject and not array.ndim else array.dtype.name
    raise InputError(f"input {name!r} has type {found}, but the model takes {dtype_name}")


def read_sizes(
    parts: Iterable[Part], arrays: Iterable[NDArray[Any]]
) -> tuple[dict[str, int], str | None]:
    """The size of each symbol and, if one has two, the sentence that says so."""
    sites: dict[str, Site] = {}
    conflict = None
    for part, array in zip(parts, arrays):
        for axis, (symbol, size) in enumerate(zip(part.shape, array.shape)):
            if isinstance(symbol, str):
                first = sites.setdefault(symbol, site := Site(part.name, axis, size))
                if first.size != size and not conflict:
                    conflict = f"the dimension {symbol!r} is {first}, but {site}"
    return {symbol: site.size for symbol, site in sites.items()}, conflict


def on_host(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Resident) else value


def _view(value: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(value, Resident):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if isinstance(value, list | tuple | int | float | str):
        return _from_python(value, dtype)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        value = value.detach().resolve_neg()  # DLPack would drop a negation that is pending.
        if value._is_zerotensor():  # Autograd's lazy zeros have no memory.
            value = torch.zeros(value.shape, dtype=value.dtype)
    if hasattr(value, "__dlpack__"):
        from onnxsmith.engine.dlpack import from_dlpack

        return from_dlpack(value)
    is_buffer = isinstance(value, bytes) and not dtype.hasobject
    return np.asarray(memoryview(value) if is_buffer else value)


def _from_python(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.hasobject:
        return np.array(value, object)
    array = np.array(value)
    if array.dtype.kind not in "biuf":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if "float" not in dtype.name and not np.array_equal(converted.astype(array.dtype), array):
        raise ValueError("its numbers would change")
    return converted


def _strings(array: NDArray[Any], name: str) -> NDArray[Any]:
    try:
        texts = np.fromiter(map(as_text, array.ravel().tolist()), object, array.size)
    except TypeError as error:
        raise InputError(f"input {name!r} {error}") from None
    return texts.reshape(array.shape)
