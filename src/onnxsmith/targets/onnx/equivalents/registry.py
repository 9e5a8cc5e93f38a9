"""The table of equivalents, and what they ask of their operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from onnxsmith.core.dtypes import Array, is_float
from onnxsmith.errors import UnsupportedError
from onnxsmith.shapes import Dim
from onnxsmith.targets.onnx.pending import Value
from onnxsmith.targets.onnx.substitutes.registry import only_if

Equivalent: TypeAlias = Callable[..., Value]
_F = TypeVar("_F", bound=Equivalent)

#: By domain and operator. Of two that cost the same, the first is taken.
EQUIVALENTS: dict[tuple[str, str], list[Equivalent]] = {}


def equivalent(*op_types: str, domain: str = "") -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        for op_type in op_types:
            EQUIVALENTS.setdefault((domain, op_type), []).append(function)
        return function

    return register


def real(x: Value) -> Value:
    only_if(x.dtype is not None and is_float(x.dtype))
    return x


def numbers(value: Value | None) -> Array:
    if value is None or not value.is_constant:
        raise UnsupportedError("an operand is not a constant")
    return value.numbers()


def number(value: Value | None) -> float:
    only_if((array := numbers(value)).size == 1)
    return float(array.item())


def fixed(sizes: Sequence[Dim]) -> tuple[int, ...]:
    """Sizes that are known, and not 0."""
    known = tuple(size for size in sizes if isinstance(size, int) and size > 0)
    only_if(len(known) == len(sizes))
    return known
