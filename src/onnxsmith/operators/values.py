"""What an ONNX value is while it is traced: a tensor, or a Python structure over tensors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from onnxsmith.core.dtypes import FLOAT32, DType, dtype_name
from onnxsmith.core.tensor import Tensor
from onnxsmith.shapes import Dim, Shape

#: The shape of each element of a sequence, with None where they may differ.
Pattern: TypeAlias = "tuple[Dim | None, ...]"


@dataclass(frozen=True, eq=False)
class Listed:
    """A sequence whose length is known."""

    dtype: DType
    items: tuple[Tensor, ...] = ()

    @property
    def length(self) -> int:
        return len(self.items)

    @property
    def pattern(self) -> Pattern | None:
        return common_pattern([item.shape for item in self.items])


@dataclass(frozen=True, eq=False)
class Packed:
    """A sequence of any length, laid out as `runtime.ports` describes."""

    data: Tensor
    table: Tensor
    #: None if the elements' rank is not known, or differs.
    pattern: Pattern | None

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def length(self) -> Dim:
        return self.table.shape[0]


@dataclass(frozen=True, eq=False)
class Maybe:
    """An optional. Where it is empty, its content is a placeholder."""

    present: Tensor
    content: Tensor | Listed | Packed

    @property
    def dtype(self) -> DType:
        return self.content.dtype

    @property
    def is_empty(self) -> bool:
        """Whether it is empty in every call."""
        return self.present.is_constant and not self.present.value()


@dataclass(frozen=True, eq=False)
class Opaque:
    """A value that a lenient trace could not follow, and whose rank it does not know."""

    #: Set only if it is known to be a tensor.
    dtype: DType | None = None


@dataclass(frozen=True, eq=False)
class Reshaped:
    """The elements of `data` in a shape that fits them only where its case holds."""

    data: Tensor
    shape: Shape


@dataclass(frozen=True, eq=False, kw_only=True)
class Either(Opaque):
    """A tensor whose rank depends on whether a size is 1. Only `cases` looks into it."""

    size: Dim
    if_one: Case
    otherwise: Case

    def leaves(self) -> Iterator[Reshaped]:
        for case in self.if_one, self.otherwise:
            yield from case.leaves() if isinstance(case, Either) else [case]

    @property
    def ranks(self) -> set[int]:
        return {len(leaf.shape) for leaf in self.leaves()}


Case: TypeAlias = Reshaped | Either
TensorSequence: TypeAlias = Listed | Packed
Value: TypeAlias = Tensor | Listed | Packed | Maybe | Opaque


def map_dtype(values: DType) -> DType:
    """The element type of a tensor of maps: `object`, with a note of what the maps hold."""
    return np.dtype(object, metadata={"values": values})


def map_values(maps: Tensor) -> DType:
    metadata = maps.dtype.metadata
    return np.dtype(metadata["values"]) if metadata and "values" in metadata else FLOAT32


def common_pattern(patterns: list[Pattern | None]) -> Pattern | None:
    """What all of these have in common."""
    known = [pattern for pattern in patterns if pattern is not None]
    if len(known) < len(patterns) or len({len(pattern) for pattern in known}) != 1:
        return None
    return tuple(column[0] if len(set(column)) == 1 else None for column in zip(*known))


def describe(value: Value) -> str:
    """The value's type, for people."""
    if isinstance(value, Tensor):
        return str(value.node.type)
    if isinstance(value, Maybe):
        return f"optional {describe(value.content)}"
    if isinstance(value, Opaque):
        return "?" if value.dtype is None else f"{dtype_name(value.dtype)} of unknown rank"
    text, pattern = f"sequence of {dtype_name(value.dtype)}", value.pattern
    if pattern is None:
        return text
    return f"{text}[{', '.join('?' if size is None else str(size) for size in pattern)}]"
