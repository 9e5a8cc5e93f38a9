"""Patterns over nodes, written as arithmetic: `x * 0.5 * (1 + Op("erf", x * 0.7071))`.

Broadcasts are looked through, sums and products match in either order, and a product with a
number also matches the division by its reciprocal.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from onnxsmith.core.contents import uncarried
from onnxsmith.core.dtypes import BOOL, is_float
from onnxsmith.core.graph import Node

Bindings: TypeAlias = dict["Pattern", Node]

#: How far a float32 or float64 constant such as 1.41421 may be from the number that it stands for.
_TOLERANCE = 1e-5
_COMMUTATIVE = frozenset(["add", "mul", "and", "or", "xor"])


def unbroadcast(node: Node) -> Node:
    return node.inputs[0] if node.op == "broadcast" else node


def number(node: Node) -> float | None:
    """The value of every element, if the node is one number. A weight never counts as one."""
    node = uncarried(unbroadcast(node))
    if node.op != "constant" or node.dtype.hasobject or 0 in node.shape:
        return None
    values = node.params["value"].array.ravel()
    if values.size > 1 and values.tobytes() != values[:1].tobytes() * values.size:
        return None
    if node.dtype == BOOL:
        return bool(values[0])
    return float(values[0]) if is_float(node.dtype) else int(values[0])


def operand_orders(node: Node) -> list[tuple[Node, ...]]:
    """The operands as they stand, and swapped too if their order means nothing."""
    return [node.inputs, node.inputs[::-1]] if node.op in _COMMUTATIVE else [node.inputs]


def along(node: Node, axis: int, shape: Sequence[object]) -> Node | None:
    """The constant that an operand of this shape broadcasts, if only `axis` makes it vary."""
    source = unbroadcast(node)
    sizes = (1,) * (len(shape) - len(source.shape)) + source.shape
    constant_elsewhere = all(size == 1 for at, size in enumerate(sizes) if at != axis)
    return source if source.static and constant_elsewhere else None


class Pattern:
    """Matches any node, and the same one wherever it stands. Subclasses ask for more."""

    def match(self, node: Node) -> Iterator[Bindings]:
        """Each way in which the node matches, as the node found for each part."""
        return self._bind(node, {})

    def _bind(self, node: Node, found: Bindings) -> Iterator[Bindings]:
        if self not in found:
            yield from self._test(node, {**found, self: node})
        elif found[self] is node:
            yield found

    def _test(self, node: Node, found: Bindings) -> Iterator[Bindings]:
        yield found

    def __add__(self, other: Pattern | float) -> Pattern:
        return Op("add", self, other)

    def __sub__(self, other: Pattern | float) -> Pattern:
        return Op("sub", self, other)

    def __mul__(self, other: Pattern | float) -> Pattern:
        product = Op("mul", self, other)
        return product if isinstance(other, Pattern) else product | Op("div", self, 1 / other)

    def __truediv__(self, other: Pattern) -> Pattern:
        return Op("div", self, other)

    def __rtruediv__(self, other: float) -> Pattern:
        return Op("div", other, self)

    def __pow__(self, other: float) -> Pattern:
        return Op("pow", self, other)

    def __or__(self, other: Pattern) -> Pattern:
        return Either(self, other)

    __radd__, __rmul__ = __add__, __mul__


class Op(Pattern):
    """A node of one primitive, with these operands and at least these parameters."""

    def __init__(self, op: str, *operands: Pattern | float, **params: object) -> None:
        self.op, self.params = op, params
        self.operands = [x if isinstance(x, Pattern) else Number(x) for x in operands]

    def _test(self, node: Node, found: Bindings) -> Iterator[Bindings]:
        if node.op != self.op or len(node.inputs) != len(self.operands):
            return
        if all(node.params[key] == value for key, value in self.params.items()):
            for inputs in operand_orders(node):
                yield from _bind_all(self.operands, list(map(unbroadcast, inputs)), found)


class Either(Pattern):
    def __init__(self, *choices: Pattern) -> None:
        self.choices = choices

    def _test(self, node: Node, found: Bindings) -> Iterator[Bindings]:
        for choice in self.choices:
            yield from choice._bind(node, found)


class Number(Pattern):
    """A constant that is this number, as nearly as exporters write it."""

    def __init__(self, value: float) -> None:
        self.value = value

    def _test(self, node: Node, found: Bindings) -> Iterator[Bindings]:
        if (actual := number(node)) is not None and _is_near(actual, self.value, node):
            yield found


def _is_near(actual: float, wanted: float, node: Node) -> bool:
    """Short fractions must be exact; others may be rounded, to the node's type or in print."""
    if actual == wanted or not is_float(node.dtype) or float(wanted * 16).is_integer():
        return actual == wanted
    rounded = float(np.array(wanted).astype(node.dtype))
    return actual == rounded or math.isclose(actual, wanted, rel_tol=_TOLERANCE)


def _bind_all(
    patterns: Sequence[Pattern], nodes: Sequence[Node], found: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield found
        return
    for partial in patterns[0]._bind(nodes[0], found):
        yield from _bind_all(patterns[1:], nodes[1:], partial)
