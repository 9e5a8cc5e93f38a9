"""Between maps and tensors. A map is a dict, held in a tensor of objects."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, INT64, STRING, Array, DType, dtype_name
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import InputError, ShapeError
from onnxsmith.operators.arguments import choice
from onnxsmith.operators.ml.attributes import Ints, Strings, as_rows, one_of, operator
from onnxsmith.operators.values import map_values


@dataclass(frozen=True)
class ZipMap:
    """The host function that turns each row of scores into a map from these labels."""

    labels: tuple[str, ...] | tuple[int, ...]

    def __call__(self, scores: Array) -> list[Array]:
        maps = (dict(zip(self.labels, row)) for row in scores.tolist())
        return [np.fromiter(maps, object, len(scores))]


@operator("ZipMap")
def zip_map(
    x: Tensor, *, classlabels_int64s: Ints = (), classlabels_strings: Strings = ()
) -> Tensor:
    labels = one_of("labels", ints=classlabels_int64s, strings=classlabels_strings)
    scores = as_rows(x, len(labels))
    return ops.host(ZipMap(tuple(labels.tolist())), [scores], [(STRING, scores.shape[:1])])[0]


@operator("CastMap")
def cast_map(x: Tensor, *, cast_to: str, map_form: str, max_map: int) -> Tensor:
    dtype = choice(
        "cast_to", cast_to, {"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": STRING}
    )
    sparse = choice("map_form", map_form, {"DENSE": False, "SPARSE": True})

    def cast(holder: Array) -> list[Array]:
        entries = _entries(holder, int)
        if sparse and not all(0 <= key < max_map for key in entries):
            raise InputError(f"the keys of the map must be from 0 to {max_map - 1}")
        keys = range(max_map) if sparse else sorted(entries)
        values = [entries.get(key, "0") for key in keys]
        if dtype == STRING:
            values = [value if isinstance(value, str) else f"{value:f}" for value in values]
        return [_row(values, dtype)]

    return ops.host(cast, [_one_map(x)], [(dtype, [1, max_map if sparse else None])])[0]


@operator("DictVectorizer")
def dict_vectorizer(
    x: Tensor, *, int64_vocabulary: Ints = (), string_vocabulary: Strings = ()
) -> Tensor:
    keys = one_of("vocabulary", ints=int64_vocabulary, strings=string_vocabulary).tolist()
    dtype = map_values(_one_map(x))

    def vectorise(holder: Array) -> list[Array]:
        entries = _entries(holder, type(keys[0]))
        return [_row([entries.get(key, "" if dtype == STRING else 0) for key in keys], dtype)]

    return ops.host(vectorise, [x], [(dtype, [1, len(keys)])])[0]


def _one_map(x: Tensor) -> Tensor:
    if x.rank:
        raise ShapeError("the input must be one map")
    return x


def _entries(holder: Array, key_type: type) -> Mapping[Any, Any]:
    entries, accepted = holder.item(), str if key_type is str else (int, np.integer)
    if not isinstance(entries, Mapping) or not all(isinstance(key, accepted) for key in entries):
        raise InputError(f"the input must be a map with keys of type {key_type.__name__}")
    return entries


def _row(values: list[Any], dtype: DType) -> Array:
    try:
        return np.array(values, dtype).reshape(1, len(values))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"a value of the map is no {dtype_name(dtype)}: {error}") from None
