"""Checks on attributes and inputs that several families share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from onnxsmith.core.tensor import Tensor, normalise_axes
from onnxsmith.errors import ModelError, ShapeError

Meaning = TypeVar("Meaning")


def pick(attribute: str, value: str, /, **meanings: Meaning) -> Meaning:
    """The meaning of an attribute that takes one of a few words."""
    if value not in meanings:
        raise ModelError(f"{attribute} must be one of {', '.join(meanings)}, not {value!r}")
    return meanings[value]


def expect_rank(x: Tensor, rank: int, what: str) -> None:
    if x.rank != rank:
        raise ShapeError(f"{what} must have rank {rank}, but is {x.node.type}")


def expect_count(items: Sequence[object], count: int, what: str) -> None:
    if len(items) != count:
        raise ShapeError(f"{what} must have {count} elements, not {len(items)}")


def distinct_axes(x: Tensor, axes: Sequence[int]) -> list[int]:
    """The axes counted from the front, in the order given."""
    normalise_axes(axes, x.rank)
    return [x.axis(axis) for axis in axes]


def expect_word(attribute: str, value: str, *words: str) -> None:
    pick(attribute, value, **dict.fromkeys(words))
