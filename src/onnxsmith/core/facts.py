"""What is known of sizes in one graph and its subgraphs only, beyond their bounds."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from onnxsmith import shapes
from onnxsmith.core.builder import Builder, current
from onnxsmith.shapes import Condition, Dim


class Undecided(Exception):
    """A rank depends on whether this size is 1. The node must be traced for both answers."""

    def __init__(self, size: Dim) -> None:
        self.size = size


def is_one(size: Dim) -> bool:
    """Whether the size is 1, where that decides a rank."""
    if (answer := known_to_be_one(size)) is None:
        raise Undecided(size)
    return answer


def known_to_be_one(size: Dim) -> bool | None:
    if (answer := shapes.eq(size, 1).holds) is not None:
        return answer
    return next(_recalled(("one", one_flag(size))), None)


def assume_one(size: Dim, answer: bool | None) -> None:
    """Settle the question for the current graph, or with None, open it again."""
    flag = one_flag(size)
    current().memo["one", flag] = answer
    current().memo["one", 1 - flag] = None if answer is None else not answer


@lru_cache(maxsize=1 << 10)
def one_flag(size: Dim) -> Dim:
    """1 where the size is 1, and 0 elsewhere. A size and its own flag have the same one."""
    low, high = shapes.bounds(size)
    return size if low >= 0 and high <= 1 else shapes.indicator(shapes.eq(size, 1))


def assume_below(name: str, limit: Dim) -> None:
    """In the current graph, this symbol is less than `limit`."""
    current().memo["below", name] = limit


def proves(condition: Condition) -> bool:
    """Whether the condition holds in the current graph."""
    if condition.holds is not None:
        return condition.holds
    # The counter of an inner loop may end at a formula of an outer loop's, so this repeats.
    while limits := {
        name: limit - 1 - shapes.symbol(f"{name} to go", 0, max(shapes.bounds(limit)[1], 0))
        for name in condition.symbols
        for limit in _recalled(("below", name))
    }:
        condition = condition.map(lambda dim: shapes.substitute(dim, limits))
    return condition.holds is True


def assume_parts_fit() -> None:
    """In the current graph, even the empty parts of a concatenation have the others' sizes."""
    current().memo["parts fit"] = True


def parts_fit() -> bool:
    return any(_recalled("parts fit"))


def _recalled(key: object) -> Iterator[Any]:
    builder: Builder | None = current()
    while builder is not None:
        if builder.memo.get(key) is not None:
            yield builder.memo[key]
        builder = builder.parent
