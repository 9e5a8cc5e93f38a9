"""The domain's habits: tables as flat lists, and one attribute for each element type."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, INT64, STRING, Array
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError, ShapeError
from onnxsmith.operators import registry

Floats: TypeAlias = Sequence[float]
Ints: TypeAlias = Sequence[int]
Strings: TypeAlias = Sequence[str]

operator = partial(registry.operator, domain="ai.onnx.ml")


def one_of(
    what: str,
    *,
    ints: Ints = (),
    floats: Floats = (),
    strings: Strings = (),
    tensor: Array | None = None,
) -> Array:
    """The only one of these alternative attributes that is set, as a vector."""
    lists = (ints, INT64), (floats, FLOAT32), (strings, STRING)
    given = [np.array(items, dtype) for items, dtype in lists if len(items)]
    given += [] if tensor is None else [tensor.ravel()]
    if len(given) != 1:
        raise ModelError(f"exactly one attribute must give the {what}, not {len(given)}")
    return given[0]


def matrix(name: str, values: Floats, rows: int) -> Array:
    if rows < 1 or not values or len(values) % rows:
        raise ModelError(f"the {len(values)} values of {name} do not make {rows} rows")
    return np.array(values, FLOAT32).reshape(rows, -1)


def vector(name: str, values: Floats | Array, size: int) -> Tensor:
    if len(values) != size:
        raise ModelError(f"{name} has {len(values)} values, not {size}")
    return ops.constant(values, FLOAT32)


def as_rows(x: Tensor, features: int | None = None) -> Tensor:
    """`x` as [rows, features]. A vector is one row."""
    if x.rank not in (1, 2):
        raise ShapeError(f"the input must be [rows, features] or one row, not {x.node.type}")
    x = x[None] if x.rank == 1 else x
    return x if features is None else ops.with_shape(x, [x.shape[0], features], "the input")
