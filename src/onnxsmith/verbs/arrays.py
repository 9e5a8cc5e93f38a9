"""Inputs from `.npy`, `.npz` and `.pb` files, and outputs to them."""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxsmith.errors import InputError
from onnxsmith.runtime.ports import numpy_dtype
from onnxsmith.runtime.replacing import check_suffix, replacing

#: The suffixes of files that hold one array.
_SINGLE_SUFFIXES = ".npy", ".pb"
#: How `np.save` describes float8_e5m2, although `np.load` knows no such type.
_BYTE_FLOAT = b"{'descr': '<f1'"


class _Single(NamedTuple):
    array: NDArray[Any]
    name: str = ""


def read_array(path: Path) -> NDArray[Any]:
    found = _read(path)
    if isinstance(found, dict):
        raise InputError(f"{path} holds several arrays, where one was expected")
    return found.array


def read_inputs(arguments: Sequence[str], types: Mapping[str, str]) -> dict[str, NDArray[Any]]:
    """Read `NAME=FILE`, files by the names in them, and any other for the next input free.

    `types` has the element type of each of the model's inputs, in their order.
    """
    feeds: dict[str, NDArray[Any]] = {}
    unnamed = []
    for argument in arguments:
        name = max((n for n in types if argument.startswith(f"{n}=")), key=len, default=None)
        if name is None and "=" in argument and not os.path.exists(argument):
            name = argument.partition("=")[0]
        if name is not None:
            found: Any = {name: read_array(Path(argument[len(name) + 1 :]).expanduser())}
        elif isinstance(found := _read(Path(argument)), _Single):
            if found.name not in types:
                unnamed.append(found.array)
                continue
            found = {found.name: found.array}
        elif list(found) == [f"arr_{index}" for index in range(len(found))]:  # Saved without names.
            unnamed += found.values()
            continue
        if twice := feeds.keys() & found.keys():
            raise InputError(f"input {min(twice)!r} is given twice")
        feeds |= found
    free = [name for name in types if name not in feeds]
    if len(unnamed) > len(free):
        given = len(unnamed) + len(feeds)
        raise InputError(f"{given} inputs are given, and the model takes {len(types)}")
    feeds |= zip(free, unnamed)
    return {name: _narrowed(array, types.get(name)) for name, array in feeds.items()}


def write_outputs(path: Path, outputs: Mapping[str, Any]) -> None:
    """One tensor to a `.npy` or `.pb` file, or any values to `.npz`. It appears only when whole."""
    check_suffix(path, ".npz", *_SINGLE_SUFFIXES)
    arrays, suffix = _named_arrays(outputs), path.suffix.lower()
    if suffix in _SINGLE_SUFFIXES and len(arrays) != 1:
        raise InputError(f"{path} can hold one array, and there are {len(arrays)}: use .npz")
    with replacing(path) as file:
        if suffix == ".pb":
            from onnxsmith.files.tensors import encode_tensor

            file.write(encode_tensor(*arrays.popitem()))
        elif suffix == ".npy":
            np.save(content := io.BytesIO(), _portable(*arrays.values()))  # A pipe cannot seek.
            file.write(content.getbuffer())
        else:
            with zipfile.ZipFile(file, "w") as archive:  # `np.savez` would mistake some names.
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, _portable(array))


def _read(path: Path) -> _Single | dict[str, NDArray[Any]]:
    try:
        with path.open("rb") as file:
            if (head := file.read(6)) == b"\x93NUMPY":
                return _Single(_decode_npy(head + file.read()))
            if head.startswith(b"PK"):
                with zipfile.ZipFile(io.BytesIO(head + file.read())) as archive:
                    members = archive.namelist()
                    return {x.removesuffix(".npy"): _decode_npy(archive.read(x)) for x in members}
            if path.suffix.lower() == ".pb":
                from onnxsmith.files.tensors import decode_tensor

                name, array = decode_tensor(head + file.read())
                return _Single(array, name)
    except Exception as error:  # zipfile, its codecs and NumPy's header each fail in their own way.
        reason = getattr(error, "strerror", None) or str(error) or "not enough memory"
        raise InputError(f"cannot read {path}: {reason}") from None
    raise InputError(f"{path} is not a .npy, .npz or .pb file")


def _decode_npy(content: bytes) -> NDArray[Any]:
    if _BYTE_FLOAT in content[:32]:
        as_bytes = content.replace(_BYTE_FLOAT, _BYTE_FLOAT.replace(b"<f1", b"|u1"), 1)
        return _decode_npy(as_bytes).view(numpy_dtype("float8_e5m2"))
    array: NDArray[Any] = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    return array


def _named_arrays(outputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """A tensor keeps its name, and the part of another output gives way to it."""
    arrays: dict[str, NDArray[Any]] = {}
    for output, value in outputs.items():
        for name, array in _flatten(output, value):
            while name != output and (name in outputs or name in arrays):
                name += "_"
            arrays[name] = array
    return arrays


def _flatten(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _flatten(f"{name}.{index}", item)
    elif isinstance(value, dict):
        yield f"{name}.keys", np.array(list(value))
        yield f"{name}.values", np.array(list(value.values()))
    elif value is not None:
        yield name, value


def _portable(array: NDArray[Any]) -> NDArray[Any]:
    """In a type that NumPy can read back without pickle and without `ml_dtypes`."""
    if array.dtype.hasobject:
        return array.astype(str)
    if array.dtype.isbuiltin == 2:
        return array.astype(np.float32 if "float" in array.dtype.name else np.int8)
    return array


def _narrowed(array: NDArray[Any], type_name: str | None) -> NDArray[Any]:
    """The reverse, where the model takes a type that NumPy lacks and no number changes."""
    if not type_name or array.dtype.kind not in "iuf" or numpy_dtype(type_name).isbuiltin != 2:
        return array
    with np.errstate(all="ignore"):
        wide = array.astype(np.float64)
        narrow = wide.astype(numpy_dtype(type_name))
        return narrow if np.array_equal(narrow.astype(np.float64), wide, equal_nan=True) else array
