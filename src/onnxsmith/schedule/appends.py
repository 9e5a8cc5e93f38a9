"""Finds where a state's next value is its last one with more at the end, to be written in place."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from onnxsmith import shapes
from onnxsmith.core import composites
from onnxsmith.core.graph import Graph, Node, Requirement
from onnxsmith.passes.caches import LENGTH_AXIS
from onnxsmith.runtime.streams import Pair


class Ending(NamedTuple):
    """An output of the model, or of one of its branches, that is a state's next value."""

    graph: Graph
    position: int
    #: The input of `graph` that is the state's last value, if it has one.
    past: Node | None
    #: Whether this output only passes on those of further branches.
    branches: bool
    #: Whether nothing outside `graph` reads the last value.
    private: bool


class Append(NamedTuple):
    pair: Pair
    axis: int
    #: How many respellings of its shape lie between the last value and the node.
    reshapes: int


def endings(
    graph: Graph, position: int, past: Node | None, private: bool = True
) -> Iterator[Ending]:
    node = graph.outputs[position]
    passed_on = node.op == "item" and not graph.readers[node] and graph.outputs.count(node) == 1
    branches = passed_on and node.inputs[0].op == "if" and not node.static
    yield Ending(graph, position, past, branches, private)
    if branches:
        choice = node.inputs[0]
        private = private and past is not None and _only_reader(graph, past) is choice
        for side in choice.subgraphs:
            captured = dict(zip(choice.inputs[1:], side.inputs))
            yield from endings(side, node.params["index"], past and captured.get(past), private)


def find_appends(graph: Graph, pairs: Sequence[Pair]) -> Mapping[Node, Append]:
    appends: dict[Node, Append] = {}
    for pair in pairs:
        axis = None
        for ending in endings(graph, pair.output, graph.inputs[pair.input]):
            found = _as_append(ending, pair, {*graph.requirements, *ending.graph.requirements})
            if found and axis in (None, found.axis):
                appends[ending.graph.outputs[ending.position]], axis = found, found.axis
    return appends


def _as_append(ending: Ending, pair: Pair, required: set[Requirement]) -> Append | None:
    node = ending.graph.outputs[ending.position]
    if node.kind not in ("concat", composites.write_cache):
        return None
    source, reshapes = node.inputs[0], 0
    while source.op == "reshape" and _is_respelling(source, required):
        source, reshapes = source.inputs[0], reshapes + 1
    if source is not ending.past:
        return None
    if node.op == "concat":
        return Append(pair, node.params["axis"], reshapes)
    # It may overwrite rows, which another reader would miss.
    alone = ending.private and _only_reader(ending.graph, source) is node
    return Append(pair, LENGTH_AXIS, 0) if alone else None


def _only_reader(graph: Graph, node: Node) -> Node | None:
    readers = graph.readers[node]
    return readers[0] if len(readers) == 1 and node not in graph.outputs else None


def _is_respelling(reshape: Node, required: set[Requirement]) -> bool:
    before, after = reshape.inputs[0].shape, reshape.shape
    return len(before) == len(after) and all(
        a == b or any(Requirement(shapes.eq(*sides), "") in required for sides in [(a, b), (b, a)])
        for a, b in zip(before, after)
    )
