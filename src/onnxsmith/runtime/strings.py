"""Strings and maps at the edge of compiled code, which has only numbers for them."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from onnxsmith.runtime.ports import Port

#: The code of every string that is not in the vocabulary.
UNKNOWN = -1


@dataclass(frozen=True)
class Labels:
    """What stands for an output of strings or maps in C."""

    #: An index into the values for each string, or a column of scores for each value.
    form: Literal["index", "scores"]
    values: list[str | int]


@dataclass(frozen=True)
class Tables:
    #: An input's string is passed as its code: its index here, as an int32.
    vocabulary: Sequence[str] = ()
    #: By the name of the output.
    labels: Mapping[str, Labels] = field(default_factory=dict)

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> Tables:
        labels = {name: Labels(**table) for name, table in fields["labels"].items()}
        return Tables(fields["vocabulary"], labels)


def as_text(item: object) -> str:
    """An element of a string input. As in onnxruntime, a number or a missing one is spelt out."""
    if isinstance(item, str):
        return item
    if isinstance(item, bytes):
        return item.decode(errors="surrogateescape")
    is_missing = item is None or item is getattr(sys.modules.get("pandas"), "NA", None)
    if is_missing or isinstance(item, Real | np.bool_):
        return str(item)
    raise TypeError(f"must hold strings, not {type(item).__name__}")


class _Codes(dict[object, int]):
    def __missing__(self, item: object) -> int:
        return self.get(as_text(item), UNKNOWN)


class Translator:
    """Between the flat arrays of these ports and those that a library takes and gives."""

    def __init__(self, tables: Tables, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        self.codes: Mapping[object, int] = _Codes(
            zip(tables.vocabulary, range(len(tables.vocabulary)))
        )
        #: For each input, whether it holds strings.
        self.coded = [part.dtype == "string" for port in inputs for part in port.parts]
        names = (part.name for port in outputs for part in port.parts)
        self._labelled = [
            (place, np.array(labels.values, object) if labels.form == "index" else labels.values)
            for place, labels in enumerate(map(tables.labels.get, names))
            if labels
        ]

    def as_objects(self, arrays: Sequence[Any]) -> list[Any]:
        """With dense arrays of objects for NumPy's own string types and for strided columns."""
        return [
            np.asarray(x, object, order="C")
            if coded and isinstance(x, np.ndarray) and x.dtype.kind in "OSUT"
            else x
            for x, coded in zip(arrays, self.coded)
        ]

    def encode(self, strings: NDArray[Any]) -> NDArray[np.int32]:
        """Raises `TypeError` for an element that is no string."""
        codes = map(self.codes.__getitem__, strings.ravel().tolist())
        return np.fromiter(codes, np.int32, strings.size).reshape(strings.shape)

    def decode(self, outputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        for place, labels in self._labelled:
            numbers = outputs[place]
            if isinstance(labels, np.ndarray):
                outputs[place] = labels[numbers, ...]
            else:
                maps = map(dict, map(zip, repeat(labels), numbers.tolist()))
                outputs[place] = np.fromiter(maps, object, len(numbers))
        return outputs
