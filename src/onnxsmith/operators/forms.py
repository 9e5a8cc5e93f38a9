"""Carry any value through a branch or a loop, which take only tensors.

Two values that meet, from two branches or two steps, are first brought to one form.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from onnxsmith.core import ops
from onnxsmith.core.dtypes import INT64, DType
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ShapeError
from onnxsmith.operators.packing import pack
from onnxsmith.operators.values import (
    Listed,
    Maybe,
    Opaque,
    Packed,
    Pattern,
    Value,
    common_pattern,
    describe,
)
from onnxsmith.shapes import symbols_of


@dataclass(frozen=True)
class Form:
    """How a value is laid out as tensors. Their sizes are the business of `core.control`."""

    #: "nothing" is an optional that is always empty.
    kind: Literal["tensor", "listed", "packed", "nothing", "opaque"]
    dtype: DType | None
    #: Of the tensor, or of each listed element.
    ranks: tuple[int, ...] = ()
    pattern: Pattern | None = None
    optional: bool = False

    def flatten(self, value: Value) -> list[Tensor]:
        if self.kind in ("nothing", "opaque"):
            return []
        flags = [ops.constant(True)] if self.optional else []
        if isinstance(value, Maybe):
            flags, value = [value.present], self._placeholder() if value.is_empty else value.content
        if isinstance(value, Tensor):
            return [*flags, value]
        assert isinstance(value, Listed | Packed) and self.dtype is not None
        if isinstance(value, Listed) and self.kind == "listed":
            return [*flags, *value.items]
        if value.length == 0:
            width = len(self.pattern or ())
            return [*flags, ops.zeros([0], self.dtype), ops.zeros([0, width], INT64)]
        packed = pack(value)
        return [*flags, packed.data, packed.table]

    def rebuild(self, tensors: Iterator[Tensor]) -> Value:
        if self.kind == "opaque" or self.dtype is None:
            return Opaque(self.dtype)
        if self.kind == "nothing":
            return Maybe(ops.constant(False), self._placeholder())
        present = next(tensors) if self.optional else None
        content: Tensor | Listed | Packed
        if self.kind == "listed":
            content = Listed(self.dtype, tuple(next(tensors) for _ in self.ranks))
        elif self.kind == "packed":
            content = Packed(next(tensors), next(tensors), self.pattern)
        else:
            content = next(tensors)
        return content if present is None else Maybe(present, content)

    def widened(self, other: Form) -> Form:
        """`other`, less what it claims of a sequence's elements and this form does not."""
        if self.kind == other.kind == "packed":
            return replace(other, pattern=common_pattern([self.pattern, other.pattern]))
        return other

    def _placeholder(self) -> Tensor | Listed:
        assert self.dtype is not None
        items = tuple(ops.zeros([0] * rank, self.dtype) for rank in self.ranks)
        return Listed(self.dtype, items) if self.kind != "tensor" else items[0]


def form_of(value: Value) -> Form:
    if isinstance(value, Tensor):
        return Form("tensor", value.dtype, (value.rank,))
    if isinstance(value, Listed):
        return Form("listed", value.dtype, tuple(item.rank for item in value.items))
    if isinstance(value, Packed):
        return Form("packed", value.dtype, pattern=value.pattern)
    if isinstance(value, Opaque):
        return Form("opaque", value.dtype)
    if value.is_empty:
        return Form("nothing", value.dtype, optional=True)
    return replace(form_of(value.content), optional=True)


def common_form(a: Value, b: Value, local: Collection[str]) -> Form:
    """A form that holds both values, and does not mention the `local` symbols.

    It is opaque if either value is, or if they are tensors of different ranks.
    """
    first, second = form_of(a), form_of(b)
    optional = first.optional or second.optional
    if "opaque" in (first.kind, second.kind):
        return Form("opaque", first.dtype if first.dtype is second.dtype else None)
    if first.kind == "nothing":
        a, first = b, second
    elif second.kind == "nothing":
        b, second = a, first
    contents = [value.content if isinstance(value, Maybe) else value for value in (a, b)]
    filled = [x for x in contents if isinstance(x, Listed | Packed) and x.length != 0]
    tensors = [x for x in contents if isinstance(x, Tensor)]
    if len(tensors) == 1 or len({x.dtype for x in [*filled, *tensors]}) > 1:
        raise ShapeError(f"one value cannot be both {describe(a)} and {describe(b)}")
    if first.kind == second.kind != "packed" and first.ranks == second.ranks:
        return replace(first, optional=optional)
    if tensors:
        return Form("opaque", None if optional else first.dtype)
    pattern = common_pattern([x.pattern for x in filled])
    if pattern is not None:
        pattern = tuple(
            n if n is None or symbols_of([n]).isdisjoint(local) else None for n in pattern
        )
    return Form("packed", (filled or contents)[0].dtype, pattern=pattern, optional=optional)
