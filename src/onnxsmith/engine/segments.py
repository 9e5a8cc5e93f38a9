"""Cuts a graph into native and interpreted segments, and runs them in turn."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from onnxsmith.core.builder import Builder
from onnxsmith.core.dtypes import INT64, Array
from onnxsmith.core.graph import Graph, Node, Requirement, TensorType, ancestors
from onnxsmith.core.tensor import as_tensor
from onnxsmith.engine.variant import Runner
from onnxsmith.shapes import Dim, bounds, symbol, symbol_name, symbols_of

#: What passes between segments: the value of a node of the whole graph, or that of a symbol.
Wire: TypeAlias = Node | str


@dataclass(frozen=True)
class Segment:
    graph: Graph
    native: bool
    takes: tuple[Wire, ...]
    gives: tuple[Wire, ...]


def cut(graph: Graph, is_native: Callable[[Node], bool]) -> list[Segment]:
    """As few segments as the dependencies allow. The first, interpreted, takes every input."""
    places = _place(graph, is_native)
    binders = {name: node for node in graph.nodes for name in node.binds}
    members: dict[int, list[Node]] = defaultdict(list)
    for node, place in places.items():
        members[place].append(node)
    guards: dict[int, list[Requirement]] = defaultdict(list)
    for binder, requirements in graph.guards.items():
        guards[0 if binder is None else places[binder]] += requirements

    def home(wire: Wire) -> int:
        return places.get(binders[wire] if isinstance(wire, str) else wire, 0)

    segments: list[Segment] = []
    wanted: dict[int, dict[Wire, None]] = defaultdict(dict)
    for node in graph.outputs:
        wanted[home(node)][node] = None
    for place in sorted({0, *members}, reverse=True):
        gives = tuple(wanted[place])
        nodes = [*members[place], *(wire for wire in gives if isinstance(wire, Node))]
        part, takes = _extract(graph, _with_constants(nodes, places), guards[place], gives, binders)
        segments.append(Segment(part, place % 2 == 1, takes, gives))
        for wire in takes:
            wanted[home(wire)][wire] = None
    return segments[::-1]


def chain(graph: Graph, segments: Sequence[Segment], runners: Sequence[Runner]) -> Runner:
    """One runner for the whole graph, from one for each of its segments."""
    last_reader = {wire: segment for segment in segments for wire in segment.takes}
    outputs = set(graph.outputs)

    def run(arrays: Sequence[Array]) -> list[Array]:
        values: dict[Wire, Array] = dict(zip(graph.inputs, arrays))
        for segment, runner in zip(segments, runners):
            results = runner([values[wire] for wire in segment.takes])
            for wire in segment.takes:
                if last_reader[wire] is segment and wire not in outputs:
                    del values[wire]
            values.update(zip(segment.gives, results))
        return [values[node] for node in graph.outputs]

    return run


def _place(graph: Graph, is_native: Callable[[Node], bool]) -> dict[Node, int]:
    """Each node's segment: even if interpreted, odd if native. Constants are left out."""
    places = dict.fromkeys(graph.inputs, 0)
    bound = {name: 0 for node in graph.inputs for name in node.binds}
    guarded = 0  # Nothing runs before a requirement that was to be tested ahead of it.
    for node in graph.nodes[len(graph.inputs) :]:
        earlier = [places[source] for source in node.inputs if source in places]
        if node.op == "item":
            places.update((node, place) for place in earlier)
            continue
        if node.static and not earlier and (not node.inputs or is_native(node)):
            continue
        place = max([guarded, *earlier, *(bound[name] for name in node.symbols)])
        places[node] = place = place + (place % 2 != is_native(node))
        bound |= dict.fromkeys(node.binds, place)
        if node in graph.guards:
            guarded = place
    return places


def _with_constants(members: Iterable[Node], places: dict[Node, int]) -> list[Node]:
    """Each segment gets its own copy of the constants that it reads."""
    nodes = set(members)
    constants = {
        source for node in nodes for source in (node, *node.inputs) if source not in places
    }
    return sorted(nodes.union(ancestors(constants)), key=lambda node: node.serial)


def _extract(
    whole: Graph,
    nodes: Sequence[Node],
    requirements: Sequence[Requirement],
    gives: Sequence[Wire],
    binders: Mapping[str, Node],
) -> tuple[Graph, tuple[Wire, ...]]:
    """The graph of these nodes, and what it takes: tensors, then sizes that they do not show."""
    inside = set(nodes)
    tensors = [node for node in whole.inputs if node in inside]
    tensors += dict.fromkeys(x for node in nodes for x in node.inputs if x not in inside)
    dims = [dim for node in tensors for dim in node.shape]
    used = symbols_of(dims).union(
        *(node.symbols for node in nodes), *(item.condition.symbols for item in requirements)
    )
    sizes = sorted(used.difference(map(symbol_name, dims), *(node.binds for node in nodes)))

    with Builder(names=whole.names) as builder:
        copies: dict[Node, Node] = {}
        for node in tensors:
            shape = tuple(_bare(dim, builder) for dim in node.shape)
            name = node.params["name"] if node.op == "input" else f"value {len(copies)}"
            copies[node] = builder.input(TensorType(node.dtype, shape), name)
        for name in sizes:
            size = builder.input(TensorType(INT64, ()), f"size {name}")
            low, high = bounds(_symbol(name, binders[name]))
            builder.emit("size", size, binds=(name,), low=low, high=high)
        for node in tensors:
            if copies[node].shape != node.shape:
                copies[node] = builder.emit("reshape", copies[node], shape=node.shape)
        for requirement in requirements:
            builder.add_requirement(requirement)
        for node in nodes:
            if node not in copies:
                with builder.origin(*node.origins):
                    operands = [copies[source] for source in node.inputs]
                    copies[node] = builder.emit(node.primitive, *operands, **node.params)
        results = [
            as_tensor(_symbol(wire, binders[wire])).node if isinstance(wire, str) else copies[wire]
            for wire in gives
        ]
    return builder.finish(results), (*tensors, *sizes)


def _bare(dim: Dim, builder: Builder) -> Dim:
    """The size of an input cannot be a formula."""
    return dim if isinstance(dim, int) or symbol_name(dim) else builder.fresh_symbol()


def _symbol(name: str, binder: Node) -> Dim:
    """The symbol of this name, with its bounds."""
    if binder.op == "size":
        return symbol(name, binder.params["low"], binder.params["high"])
    index, axis = binder.binding_sites()[name]
    return binder.result_types[index].shape[axis]
