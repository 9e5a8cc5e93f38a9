"""What conditions say about the range of each symbol."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping

from onnxsmith.shapes.bounds import bounds
from onnxsmith.shapes.conditions import Condition
from onnxsmith.shapes.dims import Dim, symbol
from onnxsmith.shapes.substitution import substitute

#: How many of the least values are tried one by one. Proofs alone miss some.
_TRIED = 64


def narrowed(symbols: Mapping[str, Dim], conditions: Iterable[Condition]) -> dict[str, Dim]:
    """Symbols with tighter bounds, to `substitute` wherever all the conditions hold."""
    about: dict[str, list[Condition]] = {name: [] for name in symbols}
    for condition in conditions:
        if len(names := condition.symbols) == 1 and (name := min(names)) in about:
            about[name].append(condition)
    result = {}
    for name, facts in about.items():
        low, high = limits = bounds(symbols[name])
        for fact in facts:
            low, high = _range(name, low, high, fact)
        if low <= high and (low, high) != limits:
            result[name] = low if low == high else symbol(name, low, high)
    return result


def _range(name: str, low: int, high: int, fact: Condition) -> tuple[int, int]:
    def excluded(first: int, last: int) -> bool:
        values = {name: symbol(name, first, last)}
        return fact.map(lambda dim: substitute(dim, values)).holds is False

    if low <= high and not fact.evaluate({name: high}):
        high = low - 1 + bisect_left(range(low, high + 1), True, key=lambda n: excluded(n, high))
    if low <= high and not fact.evaluate({name: low}):
        low += bisect_left(range(low, high + 1), True, key=lambda n: not excluded(low, n))
        tried = range(low, min(low + _TRIED, high + 1))
        low = next((n for n in tried if fact.evaluate({name: n})), tried.stop)
    return low, high
