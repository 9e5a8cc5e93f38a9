"""Finds where a state's next value is its last one with more at the end, to be written in place."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from onnxsmith.core import composites
from onnxsmith.core.graph import Graph, Node, Requirement, ancestors
from onnxsmith.passes.caches import LENGTH_AXIS
from onnxsmith.passes.views import is_respelling
from onnxsmith.runtime.streams import Growth, Pair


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
    #: The branches around it, from the innermost, each with its `if`.
    within: tuple[tuple[Graph, Node], ...]


class Append(NamedTuple):
    pair: Pair
    axis: int
    #: How many respellings of its shape lie between the last value and the node.
    reshapes: int


def endings(
    graph: Graph,
    position: int,
    past: Node | None,
    private: bool = True,
    within: tuple[tuple[Graph, Node], ...] = (),
) -> Iterator[Ending]:
    node = graph.outputs[position]
    passed_on = node.op == "item" and not graph.readers[node] and graph.outputs.count(node) == 1
    branches = passed_on and node.inputs[0].op == "if" and not node.static
    yield Ending(graph, position, past, branches, private, within)
    if branches:
        choice = node.inputs[0]
        private = private and past is not None and _only_reader(graph, past) is choice
        for side in choice.subgraphs:
            captured = dict(zip(choice.inputs[1:], side.inputs))
            inner, path = past and captured.get(past), ((side, choice), *within)
            yield from endings(side, node.params["index"], inner, private, path)


def find_appends(graph: Graph, pairs: Sequence[Pair]) -> Mapping[Node, Append]:
    appends: dict[Node, Append] = {}
    for pair in pairs:
        axis = None
        for ending in endings(graph, pair.output, graph.inputs[pair.input]):
            found = _as_append(ending, pair, {*graph.requirements, *ending.graph.requirements})
            if found and axis in (None, found.axis):
                appends[ending.graph.outputs[ending.position]], axis = found, found.axis
    return appends


def find_growth(graph: Graph, pairs: Sequence[Pair]) -> Growth:
    """A branch may start a state afresh, as that of a merged decoder does for a prompt."""
    appends, growth = find_appends(graph, pairs), {}
    state = {graph.inputs[pair.input] for pair in pairs}
    for pair in pairs:
        axis, is_kept, is_mixed = None, False, False
        for ending in endings(graph, pair.output, graph.inputs[pair.input]):
            node = ending.graph.outputs[ending.position]
            if node is ending.past:
                is_kept = True
            elif node in appends and appends[node].pair == pair:
                axis, is_kept = appends[node].axis, True
            elif not ending.branches:
                is_mixed |= not state.isdisjoint(_sources(ending))
        if is_kept and not is_mixed:
            growth[graph.inputs[pair.input].params["name"]] = axis
    return growth


def _sources(ending: Ending) -> list[Node]:
    """The nodes of the model's own graph whose elements it is made from."""
    nodes = [ending.graph.outputs[ending.position]]
    for side, choice in ending.within:
        used, captured = set(ancestors(nodes)), zip(choice.inputs[1:], side.inputs)
        nodes = [outer for outer, inner in captured if inner in used and 0 not in inner.shape]
    return ancestors(nodes)


def _as_append(ending: Ending, pair: Pair, required: set[Requirement]) -> Append | None:
    node = ending.graph.outputs[ending.position]
    if node.kind not in ("concat", composites.write_cache):
        return None
    source, reshapes = node.inputs[0], 0
    while source.op == "reshape" and is_respelling(source, required):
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
