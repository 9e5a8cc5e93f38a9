"""Write what a trace knows into the model: a type and a shape for each value."""

from __future__ import annotations

from collections import Counter
from functools import cache

import onnx_ir as ir

from onnxsmith.core.dtypes import STRING, DType
from onnxsmith.core.tensor import Tensor
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.operators import Maybe, Opaque, TracedModel, Value
from onnxsmith.operators.interface import is_symbol
from onnxsmith.operators.ports import holds_maps
from onnxsmith.operators.stand_ins import is_stand_in
from onnxsmith.operators.values import Pattern
from onnxsmith.opsets import find_schema
from onnxsmith.shapes import Dim, substitute, symbol_name

_Size = int | str | ir.SymbolicDim | None


def annotate(model: ir.Model, traced: TracedModel) -> None:
    """Replace the declarations of all traced values. Those of the inputs keep their names."""
    speller = _Speller(traced)
    for value, found in traced.values.items():
        if value.const_value is not None or (found.dtype == STRING and holds_maps(value)):
            continue
        if value.is_graph_input() and value.graph is model.graph:
            _fix_input(value, found, speller)
        else:
            _declare(value, found, speller)


class _Speller:
    """Turns dimensions into what a file holds."""

    def __init__(self, traced: TracedModel) -> None:
        self._symbols, self._ranges = traced.symbols, traced.ranges
        uses = Counter(traced.symbols.values())
        #: The model's own names that are no identifiers, where they stand for one size.
        self._odd = {
            symbol: name
            for symbol, name in traced.symbols.items()
            if name and name != "?" and uses[name] == 1 and not is_symbol(name)
        }
        foreign = any(find_schema(node.domain, node.op_type) is None for node in traced.skipped)
        #: The sizes that only the model's author can know: those behind an unknown operator.
        self._hidden = {
            name
            for name, binder in traced.builder.trace.binders.items()
            if foreign and is_stand_in(binder)
        }
        self._spelt: dict[Dim, int | ir.SymbolicDim] = {}

    def spell(self, dim: Dim | None, declared: _Size) -> _Size:
        if dim is None or isinstance(dim, int):
            return dim
        if not self._hidden.isdisjoint(dim.symbols) and declared not in (None, _UNNAMED):
            return declared
        if (spelt := self._spelt.get(dim)) is None:
            short = substitute(dim, self._ranges)
            odd = self._odd.get(symbol_name(short) or "")
            spelt = short if isinstance(short, int) else ir.SymbolicDim(odd or str(short))
            self._spelt[dim] = spelt
        return spelt

    def given_name(self, dim: Dim | None) -> str | None:
        return None if dim is None else self._symbols.get(symbol_name(dim) or "")


_UNNAMED = ir.SymbolicDim(None)


def _fix_input(value: ir.Value, found: Value, speller: _Speller) -> None:
    """Only options change an input: they fix its sizes, or free them."""
    pattern = _pattern(found)
    if pattern is None:
        return
    sizes: list[_Size] = []
    for dim, old in zip(pattern, _declared(value, len(pattern))):
        freed = isinstance(old, int) and old >= 0
        sizes.append(
            dim if isinstance(dim, int) else speller.given_name(dim) or (None if freed else old)
        )
    _set_shape(value, sizes)


def _declare(value: ir.Value, found: Value, speller: _Speller) -> None:
    if found.dtype is None:
        return
    content = found.content if isinstance(found, Maybe) else found
    type: ir.TypeProtocol = ir.TensorType(_element_type(found.dtype))
    if not isinstance(content, Tensor | Opaque):
        type = ir.SequenceType(type)
    # What a loop carries may be optional on one side of the body only.
    if isinstance(value.type, ir.OptionalType) or (isinstance(found, Maybe) and not value.type):
        type = ir.OptionalType(type)
    if isinstance(found, Maybe) and found.is_empty:
        value.type = value.type or type
        return
    if value.type is None or value.type != type:
        value.type = type
    if (pattern := _pattern(found)) is not None:
        _set_shape(value, list(map(speller.spell, pattern, _declared(value, len(pattern)))))
    elif not (value.is_graph_output() and isinstance(found, Opaque)):  # An output needs one.
        value.shape = None


@cache
def _element_type(dtype: DType) -> ir.DataType:
    return ir.DataType(dtype_to_onnx(dtype))


def _pattern(value: Value) -> Pattern | None:
    if isinstance(value, Maybe):
        return _pattern(value.content)
    if isinstance(value, Opaque):
        return None
    return value.shape if isinstance(value, Tensor) else value.pattern


def _declared(value: ir.Value, rank: int) -> list[_Size]:
    shape = value.shape
    return list(shape) if shape is not None and len(shape) == rank else [None] * rank


def _set_shape(value: ir.Value, sizes: list[_Size]) -> None:
    old = value.shape
    same_rank = old is not None and len(old) == len(sizes)
    if old is not None and same_rank and old.dims == tuple(sizes):
        return
    notes = [old.get_denotation(axis) for axis in range(len(old))] if old and same_rank else None
    value.shape = ir.Shape(sizes, denotations=notes)
