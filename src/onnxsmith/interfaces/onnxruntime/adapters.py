"""LoRA adapters: values for inputs that have defaults, in onnxruntime's `.onnx_adapter` file.

The file is a FlatBuffer. Field 3 of its root lists the parameters, whose fields are a name, the
sizes, an ONNX type and the bytes.
"""

from __future__ import annotations

import os
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxsmith.errors import ModelError
from onnxsmith.interfaces.onnxruntime.exceptions import Fail, also
from onnxsmith.interfaces.onnxruntime.values import element_dtype

_IDENTIFIER = b"TORT"
_FORMAT_VERSION = 1


class LoraAdapter:
    def __init__(self) -> None:
        self._parameters: dict[str, NDArray[Any]] = {}

    def Load(self, file_path: str | os.PathLike[str]) -> None:
        try:
            self._parameters = _read(Path(file_path).read_bytes())
        except (OSError, ValueError, struct.error) as error:
            problem = ModelError(f"{file_path} cannot be read as an adapter: {error}")
            raise also(problem, Fail, RuntimeError) from None


def _read(data: bytes) -> dict[str, NDArray[Any]]:
    def number(format: str, place: int | None) -> int:
        return 0 if place is None else int(struct.unpack_from(format, data, place)[0])

    def follow(place: int) -> int:
        return place + number("<I", place)

    def field(table: int, index: int) -> int | None:
        """Its place, by the table's vtable. A field that has its default is left out."""
        vtable, entry = table - number("<i", table), 4 + 2 * index
        offset = number("<H", vtable + entry) if entry < number("<H", vtable) else 0
        return table + offset if offset else None

    def vector(place: int | None, dtype: str) -> NDArray[Any]:
        if place is None:
            return np.empty(0, dtype)
        return np.frombuffer(data, dtype, number("<I", follow(place)), follow(place) + 4)

    if data[4:8] != _IDENTIFIER or number("<i", field(root := follow(0), 0)) != _FORMAT_VERSION:
        raise ValueError(f"it is not in version {_FORMAT_VERSION} of onnxruntime's format")
    parameters, listed = {}, field(root, 3)
    for index in range(len(vector(listed, "<u4"))):
        assert listed is not None
        table = follow(follow(listed) + 4 + 4 * index)
        name, sizes, kind, content = (field(table, n) for n in range(4))
        array = vector(content, "u1").view(element_dtype(number("<i", kind)))
        parameters[vector(name, "u1").tobytes().decode()] = array.reshape(vector(sizes, "<i8"))
    return parameters
