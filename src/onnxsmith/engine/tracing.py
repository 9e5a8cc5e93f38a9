"""From a model to its core graph: the part of `compile` that a warm start never imports."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxsmith.core.composite import Composite
from onnxsmith.core.dtypes import Array, dtype_name
from onnxsmith.core.evaluator import Evaluator
from onnxsmith.core.graph import Graph, Literal, Weight
from onnxsmith.core.tensor import NeedsValueError
from onnxsmith.engine.source import Source
from onnxsmith.engine.state_pairs import find_pairs, growth_of, trace_with_state
from onnxsmith.engine.unchanged_state import pass_on_unchanged_state
from onnxsmith.engine.variant import Choices, Needs, Runner, Variant, spell
from onnxsmith.errors import ResourceError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators import NeedsShapeError, TracedModel, trace_model
from onnxsmith.operators.interface import declared_shape
from onnxsmith.passes.compression import compress_weights
from onnxsmith.runtime import cache
from onnxsmith.runtime.ports import Kind, Port
from onnxsmith.runtime.streams import Pair


def trace_as_chosen(
    model: ir.Model, choices: Choices, **more: Any
) -> tuple[TracedModel, tuple[Pair, ...]]:
    """The graph that every target starts from, and the pairs of its state."""
    options, state = choices.options, choices.options.state
    model = pass_on_unchanged_state(model, state)
    # A stream starts its caches with the right sizes, and can then append to them in place.
    chosen = partial(trace_model, model, **choices.for_trace() | more, parts_fit=bool(state))
    traced, pairs = trace_with_state(chosen, state if choices.holds_state else {})
    return replace(traced, graph=compress_weights(traced.graph, options.weights)), pairs


def trace(source: Source, choices: Choices) -> tuple[Variant, Graph | None]:
    """The variant, not yet able to run, and its graph; no graph if it needs more choices."""
    model = source.load()
    try:
        traced, pairs = trace_as_chosen(model, choices)
        growth = growth_of(choices.options.state, traced)
        variant = Variant(choices, traced.inputs, traced.outputs, pairs=pairs, growth=growth)
        return variant, traced.graph
    except NeedsValueError as error:
        ranks = error.unranked if isinstance(error, NeedsShapeError) else ()
        if not (ranks or error.inputs or error.symbols):
            raise
        state = choices.options.state
        model = pass_on_unchanged_state(model, state)
        outline = trace_model(model, **choices.for_trace(), lenient=True)
        declared = {value.name: value for value in (*model.graph.outputs, *model.graph.inputs)}
        inputs, outputs = (
            tuple(_as_declared(port, declared.get(port.name)) for port in side)
            for side in (outline.inputs, outline.outputs)
        )
        values = [p.name for p in inputs if any(part.name in error.inputs for part in p.parts)]
        if not (ranks or values or error.symbols):
            raise
        needs = Needs(ranks, values, error.symbols, str(error))
        pairs = find_pairs(state if choices.holds_state else {}, inputs, outputs, None)
        return Variant(choices, inputs, outputs, needs, pairs=pairs), None


def interpreter(graph: Graph, seed: int | None = None) -> Runner:
    """Runs the graph with NumPy. The results share memory with nothing.

    With a `seed`, every call makes the same random draws.
    """
    shared = Evaluator()

    def run(arrays: Sequence[Array]) -> list[Array]:
        evaluator = shared if seed is None else Evaluator(seed)
        try:
            return [_owned(result) for result in evaluator.run(graph, arrays)]
        except MemoryError as error:  # A broadcast takes no memory until it is an output.
            raise ResourceError(f"not enough memory for the outputs: {error}") from None

    return run


def graph_digest(graph: Graph) -> str:
    """Covers all that the graph computes, but for the numbers of the model's own weights."""
    return cache.digest(*_spell_graph(graph))


def _spell_graph(graph: Graph) -> Iterator[str]:
    numbers = {node: index for index, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        yield f"{node.op} {node.type} {[numbers[source] for source in node.inputs]} {node.origins}"
        for name, value in sorted(node.params.items()):
            if isinstance(value, Graph):
                yield from (name, *_spell_graph(value))
            elif isinstance(value, Literal):
                yield f"{name}={spell(value.array)}"
            else:
                yield f"{name}={value.name if isinstance(value, Weight) else value!r}"
        if isinstance(node.primitive, Composite):
            yield from _spell_graph(node.primitive.body)
    yield from map(str, graph.requirements)
    yield str([numbers[node] for node in graph.outputs])


def _owned(array: Array) -> Array:
    owned = np.array(array, order="C")
    if owned.dtype.hasobject and owned.size and not isinstance(owned.flat[0], str):
        return np.fromiter(map(copy.copy, owned.flat), object, owned.size).reshape(owned.shape)
    return owned


def _as_declared(port: Port, value: ir.Value | None) -> Port:
    """For what the trace could not follow, the file's own word is all there is."""
    if port.kind != "opaque" or value is None or value.type is None:
        return port
    type: Any = value.type
    kinds: list[Kind] = []
    while isinstance(type, ir.SequenceType | ir.OptionalType):
        kinds.append("sequence" if isinstance(type, ir.SequenceType) else "optional")
        type = type.elem_type
    if not isinstance(type, ir.TensorType) or type.dtype == ir.DataType.UNDEFINED:
        return port
    text = f"tensor({type.dtype.name.lower()})"
    for kind in reversed(kinds):
        text = f"{'seq' if kind == 'sequence' else kind}({text})"
    kinds.append("tensor")
    shape = declared_shape(value)
    return replace(
        port,
        kind=kinds[0],
        dtype=dtype_name(dtype_from_onnx(type.dtype.value)),
        shape=None if shape is None else tuple(shape),
        type=text,
        content=kinds[1] if kinds[0] == "optional" else None,
    )
