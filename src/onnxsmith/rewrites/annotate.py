"""Write what a trace knows into the model: a type and a shape for each value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cache

import onnx_ir as ir

from onnxsmith.core.dtypes import STRING, DType
from onnxsmith.core.tensor import Tensor
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.operators import Maybe, Opaque, TracedModel, Value
from onnxsmith.operators.interface import is_symbol
from onnxsmith.operators.ports import holds_maps
from onnxsmith.operators.stand_ins import is_stand_in
from onnxsmith.operators.tracing import contradicts
from onnxsmith.operators.values import Pattern
from onnxsmith.opsets import find_schema
from onnxsmith.rewrites.editor import Editor, Size
from onnxsmith.shapes import Dim, narrowed, substitute, symbol, symbol_name, symbols_of


def annotate(editor: Editor, traced: TracedModel, only: Iterable[ir.Value] | None = None) -> None:
    """Replace the declarations of traced values. Those of the inputs keep their names."""
    speller = _Speller(editor.graph, traced)
    for value in traced.values if only is None else only:
        found = traced.values[value]
        if value.const_value is not None or (found.dtype == STRING and holds_maps(value)):
            continue
        if value.is_graph_input() and value.graph is editor.graph:
            _fix_input(editor, value, found, speller)
        else:
            _declare(editor, value, found, speller)


def correct_declarations(editor: Editor, traced: TracedModel) -> None:
    """A false one may pass unnoticed only while the nodes around it stay as they are."""
    tensors = ((value, x) for value, x in traced.values.items() if isinstance(x, Tensor))
    if stale := [value for value, x in tensors if contradicts(value, x)]:
        annotate(editor, traced, stale)


class _Speller:
    """Turns dimensions into what a file holds."""

    def __init__(self, graph: ir.Graph, traced: TracedModel) -> None:
        self._traced = traced
        uses = Counter(traced.symbols.values())
        #: The model's own names that are no identifiers, where they stand for one size.
        self._odd = {
            symbol: name
            for symbol, name in traced.symbols.items()
            if name and name != "?" and uses[name] == 1 and not is_symbol(name)
        }
        tensors = [x for x in map(traced.values.get, graph.inputs) if isinstance(x, Tensor)]
        #: The axes that the trace set apart, each with the name that it shares in the file.
        self._shared: dict[str, Dim] = {
            own: symbol(name)
            for own in symbols_of(dim for x in tensors for dim in x.shape)
            if (name := traced.symbols[own]) and name != own and is_symbol(name)
        }
        self._ranges = self._shared_ranges() if self._shared else traced.ranges
        foreign = any(find_schema(node.domain, node.op_type) is None for node in traced.skipped)
        #: The sizes that only the model's author can know: those behind an unknown operator.
        self._hidden = {
            name
            for name, binder in traced.builder.trace.binders.items()
            if foreign and is_stand_in(binder)
        }
        self._spelt: dict[Dim, int | ir.SymbolicDim] = {}

    def spell(self, dim: Dim | None, declared: Size) -> Size:
        if dim is None or isinstance(dim, int):
            return dim
        if not self._hidden.isdisjoint(dim.symbols) and declared not in (None, _UNNAMED):
            return declared
        if (spelt := self._spelt.get(dim)) is None:
            short = self._shortest(dim)
            odd = self._odd.get(symbol_name(short) or "")
            spelt = short if isinstance(short, int) else ir.SymbolicDim(odd or str(short))
            self._spelt[dim] = spelt
        return spelt

    def given_name(self, dim: Dim | None) -> str | None:
        return None if dim is None else self._traced.symbols.get(symbol_name(dim) or "")

    def _shortest(self, dim: Dim) -> Dim:
        """Engines compute with a number, so that must hold even if axes of one name differ."""
        short = substitute(self._rename(dim), self._ranges)
        return substitute(dim, self._traced.ranges) if isinstance(short, int) else short

    def _rename(self, dim: Dim) -> Dim:
        return substitute(dim, self._shared)

    def _shared_ranges(self) -> dict[str, Dim]:
        names = symbols_of(self._rename(symbol(own)) for own in self._traced.symbols)
        conditions = (item.condition.map(self._rename) for item in self._traced.graph.requirements)
        return narrowed({name: symbol(name) for name in names}, conditions)


_UNNAMED = ir.SymbolicDim(None)


def _fix_input(editor: Editor, value: ir.Value, found: Value, speller: _Speller) -> None:
    """Only options change an input: they fix its sizes, or free them."""
    pattern = _pattern(found)
    if pattern is None:
        return
    sizes: list[Size] = []
    for dim, old in zip(pattern, _declared(value, len(pattern))):
        freed = isinstance(old, int) and old >= 0
        sizes.append(
            dim if isinstance(dim, int) else speller.given_name(dim) or (None if freed else old)
        )
    editor.declare_shape(value, sizes)


def _declare(editor: Editor, value: ir.Value, found: Value, speller: _Speller) -> None:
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
        declared = _declared(value, len(pattern))
        editor.declare_shape(value, list(map(speller.spell, pattern, declared)))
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


def _declared(value: ir.Value, rank: int) -> list[Size]:
    shape = value.shape
    return list(shape) if shape is not None and len(shape) == rank else [None] * rank
