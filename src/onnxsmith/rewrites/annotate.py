"""Write what a trace knows into the model: a type and a shape for each value."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import onnx_ir as ir

from onnxsmith.core.dtypes import STRING, DType
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import OnnxsmithError, OnnxsmithWarning
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.operators import Maybe, Opaque, TracedModel, Value, trace_model
from onnxsmith.operators.interface import is_symbol
from onnxsmith.operators.ports import holds_maps
from onnxsmith.operators.stand_ins import is_stand_in
from onnxsmith.operators.tracing import contradicts
from onnxsmith.operators.values import Pattern
from onnxsmith.opsets import find_schema
from onnxsmith.rewrites.batches import rebatch
from onnxsmith.rewrites.defaults import overridable
from onnxsmith.rewrites.editor import Editor, Size
from onnxsmith.rewrites.inlining import inline_functions
from onnxsmith.shapes import Dim, Expr, narrowed, substitute, symbol, symbol_name, symbols_of


def annotate(editor: Editor, among: Container[ir.Value] | None = None, **options: Any) -> None:
    """Trace with these options, and replace the declarations: all, or those `among` some values.

    Inputs keep their names. A batch that the options change is written into the model.
    """
    apart = editor.trace(**options)
    if apart.batch and any(callers for callers, _ in apart.batch.fixes):
        inline_functions(editor)  # Each call may need another correction.
        apart = editor.trace(**options)
    named = _by_declared_names(editor.model, apart, options)
    speller = _Speller(editor.graph, named)
    for value, found in apart.values.items():
        if among is not None and value not in among:
            continue
        if value.const_value is not None or (found.dtype == STRING and holds_maps(value)):
            continue
        if value.is_graph_input() and value.graph is editor.graph:
            _fix_input(editor, value, named.values[value], speller)
        else:
            sizes = _sizes(value, found, named.values.get(value), speller, apart.ranges)
            _declare(editor, value, found, sizes)
    if apart.batch:
        rebatch(editor, apart.batch)


def correct_declarations(editor: Editor, traced: TracedModel) -> None:
    """A false one may pass unnoticed only while the nodes around it stay as they are."""
    for value, found in traced.values.items():
        if isinstance(found, Tensor) and value.const_value is None and contradicts(value, found):
            sizes = [size if isinstance(size, int) else None for size in found.shape]
            _declare(editor, value, found, sizes)


def _by_declared_names(model: ir.Model, apart: TracedModel, options: dict[str, Any]) -> TracedModel:
    """In a file's formulas, axes of one name are one size. Renaming `apart` mostly gives those.

    But where it lost track of a size, as in a loop that adds such axes, a second trace may not.
    """
    lost = any(binder.op != "input" for binder in apart.builder.trace.binders.values())
    lost |= not all(isinstance(found, Tensor) for found in apart.values.values())
    names = list(filter(is_symbol, apart.symbols.values()))
    if lost and len(set(names)) < len(names):
        with suppress(OnnxsmithError), warnings.catch_warnings():
            warnings.simplefilter("ignore", OnnxsmithWarning)  # They were given once.
            options = {"overridden": overridable(model), **options}
            return trace_model(model, lenient=True, **options)
    return apart


def _sizes(
    value: ir.Value, found: Value, named: Value | None, speller: _Speller, ranges: Mapping[str, Dim]
) -> list[Size] | None:
    """Engines compute with a rank or a number, so those must hold if axes of one name differ."""
    if (certain := _pattern(found)) is None:
        return None
    pattern = None if named is None else _pattern(named)
    if pattern is None or len(pattern) != len(certain):
        pattern = (None,) * len(certain)
    sizes: list[Size] = []
    for dim, formula, declared in zip(certain, pattern, _declared(value, len(certain))):
        size = dim if isinstance(dim, int) else speller.spell(formula, declared)
        if isinstance(size, int) and not speller.is_hidden(formula):
            size = size if dim is not None and substitute(dim, ranges) == size else None
        sizes.append(size)
    return sizes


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
        if self.is_hidden(dim) and declared not in (None, _UNNAMED):
            return declared
        if (spelt := self._spelt.get(dim)) is None:
            short = substitute(self._rename(dim), self._ranges)
            odd = self._odd.get(symbol_name(short) or "")
            spelt = short if isinstance(short, int) else ir.SymbolicDim(odd or str(short))
            self._spelt[dim] = spelt
        return spelt

    def given_name(self, dim: Dim | None) -> str | None:
        return None if dim is None else self._traced.symbols.get(symbol_name(dim) or "")

    def is_hidden(self, dim: Dim | None) -> bool:
        return isinstance(dim, Expr) and not self._hidden.isdisjoint(dim.symbols)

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


def _declare(editor: Editor, value: ir.Value, found: Value, sizes: Sequence[Size] | None) -> None:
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
    if sizes is not None:
        editor.declare_shape(value, sizes)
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
