"""A model's inputs and outputs, and the flat arrays that stand for them in compiled code.

tensor     the array itself. An output whose rank varies has leading axes of size 1 up to its
           greatest rank, and is followed by its true rank as an int64 scalar
sequence   all elements in one vector, then an int64 table with a row of sizes for each element;
           the rows of elements of lower rank end in -1
optional   a boolean scalar, then the arrays of its content (zeros where it is empty)
map        an `object` array of dicts: rank 0 for one map, rank 1 for a sequence of them
opaque     nothing; only in a trace that stepped over what it could not follow
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onnxsmith.errors import InputError

Kind: TypeAlias = Literal["tensor", "sequence", "optional", "map", "opaque"]
#: A number, a formula in Python's syntax, or None where a sequence's elements differ.
Size: TypeAlias = int | str | None


@dataclass(frozen=True)
class Part:
    """One flat array. Each size of an input's part is a number or the name of a symbol."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]


@dataclass(frozen=True)
class Port:
    """An input or an output of a model."""

    name: str
    kind: Kind
    #: NumPy's name for the element type, or "string". For a map, that of its values.
    dtype: str
    #: Of the tensor, or of each element of a sequence. None where the rank is not known.
    shape: tuple[Size, ...] | None
    parts: tuple[Part, ...]
    #: The type as ONNX writes it, such as "seq(tensor(float))".
    type: str = ""
    #: What an optional holds.
    content: Kind | None = None

    @property
    def count(self) -> int:
        """How many flat arrays stand for it."""
        return len(self.parts)

    @property
    def is_plain(self) -> bool:
        """Whether its flat array is the value itself."""
        return self.kind == "tensor" and self.count == 1

    @property
    def has_rank_part(self) -> bool:
        return self.kind == "tensor" and self.count == 2

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> Port:
        parts = tuple(Part(p["name"], p["dtype"], tuple(p["shape"])) for p in fields["parts"])
        shape = None if fields["shape"] is None else tuple(fields["shape"])
        return Port(**{**fields, "shape": shape, "parts": parts})

    def describe(self) -> str:
        """The type for people: `float32[batch, 3]`, `sequence of int64[?]`."""
        if self.kind == "map":
            return self.type
        text = self.dtype or "?"
        if self.shape is not None:
            text += f"[{', '.join('?' if size is None else str(size) for size in self.shape)}]"
        if "sequence" in (self.kind, self.content):
            text = f"sequence of {text}"
        return f"optional {text}" if self.kind == "optional" else text

    def __str__(self) -> str:
        return f"{self.name}: {self.describe()}"


class Resident:
    """An input that lies on a device. It is checked like an ndarray; `np.asarray` fetches it."""

    shape: tuple[int, ...]
    ndim: int
    dtype: np.dtype[Any]


def numpy_dtype(name: str) -> np.dtype[Any]:
    """The element type that a port or a part names."""
    if name == "string":
        return np.dtype(object)
    if name in np.sctypeDict:
        return np.dtype(name)
    import ml_dtypes

    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


def pack(port: Port, value: Any) -> list[Any]:
    """The flat arrays of an input. A tensor is passed on as it is, for the caller to check."""
    if port.kind != "optional":
        return _pack(port, port.kind, value)
    if value is not None:
        return [np.array(True), *_pack(port, port.content, value)]
    return [
        np.zeros([n if isinstance(n, int) else 0 for n in part.shape], numpy_dtype(part.dtype))
        for part in port.parts
    ]


def unpack(ports: Sequence[Port], arrays: Iterable[NDArray[Any]]) -> list[Any]:
    """The values of these outputs, from all their flat arrays in order."""
    remaining = iter(arrays)
    values = []
    for port in ports:
        present = bool(next(remaining)) if port.kind == "optional" else True
        value = _unpack(port.content or port.kind, remaining)
        if port.has_rank_part:
            value = value.reshape(value.shape[value.ndim - int(next(remaining)) :])
        values.append(value if present else None)
    return values


def _pack(port: Port, kind: Kind | None, value: Any) -> list[Any]:
    if kind == "sequence":
        return _pack_sequence(port, value)
    if kind != "map":
        return [value]
    many = bool(port.parts[-1].shape)
    maps = value if many and isinstance(value, list | tuple) else [value]
    if (many and maps is not value) or not all(isinstance(item, Mapping) for item in maps):
        wanted = "a list of dicts" if many else "a dict"
        raise InputError(f"input {port.name!r} must be {wanted}, not {type(value).__name__}")
    return [np.fromiter(maps, object, len(maps)).reshape([len(maps)] if many else [])]


def _pack_sequence(port: Port, value: Any) -> list[NDArray[Any]]:
    if not isinstance(value, list | tuple):
        found = type(value).__name__
        raise InputError(f"input {port.name!r} is a sequence: pass a list of arrays, not {found}")
    items = [_element(port, index, item) for index, item in enumerate(value)]
    width = port.parts[-1].shape[1]
    width = max([width if isinstance(width, int) else 0, *(item.ndim for item in items)])
    table = np.full([len(items), width], -1, np.int64)
    for row, item in zip(table, items):
        row[: item.ndim] = item.shape
    empty = np.empty(0, numpy_dtype(port.dtype))
    return [np.concatenate([empty, *(item.ravel() for item in items)]), table]


def _element(port: Port, index: int, item: Any) -> NDArray[Any]:
    place, dtype = f"element {index} of input {port.name!r}", numpy_dtype(port.dtype)
    try:
        array = np.asarray(item)
    except (TypeError, ValueError) as error:
        raise InputError(f"{place} is no array: {error}") from None
    if array.dtype.name != dtype.name and not (dtype.hasobject and array.dtype.kind == "U"):
        raise InputError(f"{place} has type {array.dtype.name}, not {port.dtype}")
    if port.shape is not None and (
        array.ndim != len(port.shape)
        or any(isinstance(n, int) and n != size for n, size in zip(port.shape, array.shape))
    ):
        raise InputError(f"{place} has shape {list(array.shape)}, but it is a {port.describe()}")
    return array.astype(dtype, copy=False)


def _unpack(kind: Kind, arrays: Iterator[NDArray[Any]]) -> Any:
    first = next(arrays)
    if kind != "sequence":
        return first.tolist() if kind == "map" else first
    items, start = [], 0
    for row in next(arrays).tolist():
        shape = [size for size in row if size >= 0]
        stop = start + math.prod(shape)
        items.append(first[start:stop].reshape(shape))
        start = stop
    return items
