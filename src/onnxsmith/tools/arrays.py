"""Inputs from `.npy` and `.npz` files, and outputs to them."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxsmith.errors import InputError
from onnxsmith.runtime.replacing import check_suffix, replacing


def read_array(path: Path) -> NDArray[Any]:
    found = _read(path)
    if isinstance(found, dict):
        raise InputError(f"{path} holds several arrays, where one was expected")
    return found


def read_inputs(arguments: Sequence[str], names: Sequence[str]) -> dict[str, NDArray[Any]]:
    """Read `NAME=FILE.npy`, `FILE.npz` by its names, and `FILE.npy` for the next input free."""
    feeds: dict[str, NDArray[Any]] = {}
    unnamed = []
    for argument in arguments:
        name = max((n for n in names if argument.startswith(f"{n}=")), key=len, default=None)
        if name is None and "=" in argument and not os.path.exists(argument):
            name = argument.partition("=")[0]
        if name is not None:
            found: Any = {name: read_array(Path(argument[len(name) + 1 :]).expanduser())}
        elif not isinstance(found := _read(Path(argument)), dict):
            unnamed.append(found)
            continue
        elif list(found) == [f"arr_{index}" for index in range(len(found))]:  # Saved without names.
            unnamed += found.values()
            continue
        if twice := feeds.keys() & found.keys():
            raise InputError(f"input {min(twice)!r} is given twice")
        feeds |= found
    free = [name for name in names if name not in feeds]
    if len(unnamed) > len(free):
        given = len(unnamed) + len(feeds)
        raise InputError(f"{given} inputs are given, and the model takes {len(names)}")
    return feeds | dict(zip(free, unnamed))


def write_outputs(path: Path, outputs: Mapping[str, Any]) -> None:
    """One tensor to a `.npy` file, or any values to a `.npz` file. It appears only when whole."""
    check_suffix(path, ".npz", ".npy")
    arrays = dict(item for name, value in outputs.items() for item in _flatten(name, value))
    if path.suffix.lower() == ".npy" and len(arrays) != 1:
        raise InputError(f"{path} can hold one array, and there are {len(arrays)}: use .npz")
    with replacing(path) as file:
        if path.suffix.lower() == ".npy":
            np.save(file, next(iter(arrays.values())))
            return
        with zipfile.ZipFile(file, "w") as archive:  # `np.savez` would mistake some names.
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def _read(path: Path) -> NDArray[Any] | dict[str, NDArray[Any]]:
    try:
        with path.open("rb") as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise InputError(f"{path} is not a .npy or .npz file")
            file.seek(0)
            found = np.load(file, allow_pickle=False)
            return found if isinstance(found, np.ndarray) else dict(found)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _flatten(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """Arrays that NumPy can read back without pickle and without `ml_dtypes`."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _flatten(f"{name}.{index}", item)
    elif isinstance(value, dict):
        yield f"{name}.keys", np.array(list(value))
        yield f"{name}.values", np.array(list(value.values()))
    elif value is None:
        return
    elif value.dtype.hasobject:
        yield name, value.astype(str)
    elif value.dtype.isbuiltin == 2:
        yield name, value.astype(np.float32 if "float" in value.dtype.name else np.int8)
    else:
        yield name, value
