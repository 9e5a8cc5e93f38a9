"""Inputs and outputs that hold codes: making them so for `--io`, and reading their scales."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnxsmith.core.builder import Builder
from onnxsmith.core.composites import dequantize, quantize
from onnxsmith.core.dtypes import FLOAT32, DType, limits
from onnxsmith.core.graph import Graph, Kind, Node, TensorType
from onnxsmith.core.primitives import VIEWS, viewed
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import InputError
from onnxsmith.operators import TracedModel
from onnxsmith.passes.quantised import BYTES
from onnxsmith.passes.quantisers import Grid, grid_of
from onnxsmith.runtime.ports import Port
from onnxsmith.runtime.streams import Pair, placed

#: For "inputs" and "outputs", the grid of each that holds codes, by its name.
Grids: TypeAlias = dict[str, dict[str, Grid]]


def with_integer_ports(traced: TracedModel, pairs: Sequence[Pair], io: str | None) -> TracedModel:
    """An input that is only quantised takes the codes, and an output that is dequantised gives
    them. Each is wrapped in the opposite quantiser, which the passes then cancel."""
    if io is None:
        return traced
    graph, dtype = traced.graph, np.dtype(io)
    taken, given = (
        {place: _as_type(grid, dtype) for place, grid in side.items()}
        for side in _grids(traced, pairs, quantize, dequantize)
    )
    ports = (port.dtype for port in (*traced.inputs, *traced.outputs))
    if not (taken or given or io in ports):
        raise InputError(
            f"--io {io} needs a quantised model, with an input that only QuantizeLinear reads or"
            " an output that DequantizeLinear writes, by one scale"
        )
    copies: dict[Node, Node] = {}
    with Builder(names=graph.names) as builder:
        for place, old in enumerate(graph.inputs):
            type = TensorType(dtype if place in taken else old.dtype, old.shape)
            new = Tensor(builder.input(type, old.params["name"]))
            copies[old] = (
                dequantize(new, *taken[place].parameters()) if place in taken else new
            ).node
        for requirement in graph.requirements:
            builder.add_requirement(requirement)
        for old in graph.nodes[len(graph.inputs) :]:
            with builder.origin(*old.origins):
                copies[old] = builder.emit(
                    old.primitive, *map(copies.__getitem__, old.inputs), **old.params
                )
        outputs = [copies[old] for old in graph.outputs]
        for place, grid in given.items():
            outputs[place] = quantize(Tensor(outputs[place]), *grid.parameters(), dtype=dtype).node
    return replace(
        traced,
        graph=builder.finish(outputs),
        inputs=_retyped(traced.inputs, taken, io),
        outputs=_retyped(traced.outputs, given, io),
    )


def port_grids(traced: TracedModel, pairs: Sequence[Pair]) -> Grids:
    sides = zip((traced.inputs, traced.outputs), _grids(traced, pairs, dequantize, quantize))
    # Operators such as QLinearConv divide first, and leave a scale of 1 that means nothing.
    inputs, outputs = (
        {placed(ports)[place].name: grid for place, grid in grids.items() if grid.scale != 1}
        for ports, grids in sides
    )
    return {"inputs": inputs, "outputs": outputs}


def as_data(grids: Grids) -> dict[str, dict[str, dict[str, float]]]:
    return {
        side: {name: {"scale": x.scale, "zero_point": int(x.zero)} for name, x in found.items()}
        for side, found in grids.items()
    }


def _grids(
    traced: TracedModel, pairs: Sequence[Pair], reader: Kind, writer: Kind
) -> tuple[dict[int, Grid], dict[int, Grid]]:
    """By place, for the inputs that only `reader` nodes read and the outputs of `writer` nodes."""
    graph = traced.graph

    def grids(
        ports: Sequence[Port], state: set[int], ends: list[list[Node]], kind: Kind
    ) -> dict[int, Grid]:
        plain = (at for at, port in placed(ports).items() if port.is_plain and at not in state)
        return {at: grid for at in plain if (grid := _common_grid(ends[at], kind))}

    readers = [list(_readers(graph, node)) for node in graph.inputs]
    writers = [[viewed(node)] for node in graph.outputs]
    return (
        grids(traced.inputs, {pair.input for pair in pairs}, readers, reader),
        grids(traced.outputs, {pair.output for pair in pairs}, writers, writer),
    )


def _readers(graph: Graph, node: Node) -> Iterator[Node]:
    """Through views. An output counts as its own reader."""
    yield from [node] if node in graph.outputs else ()
    for reader in graph.readers[node]:
        yield from _readers(graph, reader) if reader.op in VIEWS else [reader]


def _common_grid(nodes: Sequence[Node], kind: Kind) -> Grid | None:
    found = {
        grid_of(node) if node.kind is kind and node.inputs[1].dtype == FLOAT32 else None
        for node in nodes
    }
    grid = found.pop() if len(found) == 1 else None
    return grid if grid and grid.dtype in BYTES else None


def _as_type(grid: Grid, dtype: DType) -> Grid:
    return Grid(dtype, grid.scale, grid.zero + limits(dtype)[0] - limits(grid.dtype)[0])


def _retyped(ports: Sequence[Port], places: dict[int, Grid], dtype: str) -> tuple[Port, ...]:
    changed = {placed(ports)[place].name for place in places}
    return tuple(
        replace(
            port, dtype=dtype, type=f"tensor({dtype})", parts=(replace(port.parts[0], dtype=dtype),)
        )
        if port.name in changed
        else port
        for port in ports
    )
