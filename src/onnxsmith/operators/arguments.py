"""Reading and checking the attributes and inputs that several families have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from onnxsmith.core import ops
from onnxsmith.core.tensor import Tensor, list_length, normalise_axes
from onnxsmith.errors import ModelError, ShapeError, UnsupportedError
from onnxsmith.files.limits import MAX_RANK

Meaning = TypeVar("Meaning")


def choice(attribute: str, value: str | int, meanings: Mapping[Any, Meaning]) -> Meaning:
    """The meaning of an attribute that takes one of a few values."""
    if value not in meanings:
        listed = ", ".join(map(str, meanings))
        raise ModelError(f"{attribute} must be one of {listed}, not {value!r}")
    return meanings[value]


def expect_word(attribute: str, value: str, *words: str) -> None:
    choice(attribute, value, dict.fromkeys(words))


def expect_rank(x: Tensor, rank: int, what: str) -> None:
    if x.rank != rank:
        raise ShapeError(f"{what} must have rank {rank}, but is {x.node.type}")


def expect_count(items: Sequence[object], count: int, what: str) -> None:
    if len(items) != count:
        raise ShapeError(f"{what} must have {count} elements, not {len(items)}")


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise UnsupportedError(f"its result has rank {rank}; the limit is {MAX_RANK}")


def per_axis(entries: Tensor, each: int = 1) -> Tensor:
    """A list with this many entries for each axis, as a vector, unless it is too long for that."""
    count = list_length(entries.size)
    check_rank(count // each)
    return entries.reshape([count])


def distinct_axes(x: Tensor, axes: Sequence[int]) -> list[int]:
    """The axes counted from the front, in the order given."""
    normalise_axes(axes, x.rank)
    return [x.axis(axis) for axis in axes]


def scalars(vector: Tensor) -> list[Tensor]:
    """The elements. Exporters join constants to computed ones; the constants stay constants."""
    if vector.is_constant:
        return [ops.constant(element) for element in vector.value()]
    if vector.node.op == "concat":
        return [element for part in vector.node.inputs for element in scalars(Tensor(part))]
    return list(vector)
