"""Runs rewrite rules over a graph and its subgraphs, to a fixed point."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias

from onnxsmith.core.builder import Builder, current
from onnxsmith.core.graph import Graph, Kind, Node
from onnxsmith.core.tensor import Tensor

#: A node with several results is replaced by a tuple.
Replacement: TypeAlias = Tensor | tuple[Tensor, ...] | None
#: Traces something of the same type to stand for the node, or returns None to keep it.
Rule: TypeAlias = Callable[[Node, "Uses"], Replacement]

#: A sweep sees every pattern whose parts earlier nodes gave, so only what a rule itself traces
#: needs another. Rules that undo each other stop here.
_MAX_SWEEPS = 12


class Uses:
    """Who reads a node, for rules that pay only if something dies."""

    def __init__(self, graph: Graph) -> None:
        #: The graph as it was before this sweep.
        self.graph = graph
        self._outputs = set(graph.outputs)
        self._counts: Counter[Node] = Counter()
        self._previous: dict[Node, Node] = {}

    def count(self, node: Node) -> int:
        """How many nodes and outputs read it. For a node that a rule has just traced, 0."""
        return self._counts[node]

    def previous(self, node: Node) -> Node | None:
        """The node of `graph` that it stands for."""
        return self._previous.get(node)

    def carry(self, old: Node, new: Node) -> None:
        if self._previous.get(new) is not old:
            self._counts[new] += len(self.graph.readers[old]) + (old in self._outputs)
            self._previous[new] = old


def on(*kinds: Kind) -> Callable[[Rule], Rule]:
    """Offer a rule only the nodes of these primitives and composites."""
    wanted = frozenset(kinds)

    def restrict(rule: Rule) -> Rule:
        @wraps(rule)
        def restricted(node: Node, uses: Uses) -> Replacement:
            return rule(node, uses) if node.kind in wanted else None

        return restricted

    return restrict


def rewrite(graph: Graph, rules: Sequence[Rule], *, spare_static: bool = False) -> Graph:
    """The graph after applying the rules until none applies; earlier rules go first.

    Rules that trace what the evaluator cannot run must spare static nodes and their subgraphs.
    """
    for _ in range(_MAX_SWEEPS):
        sweep = _Sweep(rules, spare_static)
        graph = sweep.run(graph, Builder(names=graph.names))
        if not sweep.changed:
            break
    return graph


class _Sweep:
    """Copies a graph in running order, offering each copied node to the rules."""

    def __init__(self, rules: Sequence[Rule], spare_static: bool) -> None:
        self.rules, self.spare_static = rules, spare_static
        self.changed = False

    def run(self, graph: Graph, builder: Builder) -> Graph:
        uses = Uses(graph)
        copies: dict[Node, Any] = {}
        with builder:
            for old in graph.inputs:
                copies[old] = builder.input(old.tensor_type, old.params["name"])
                uses.carry(old, copies[old])
            for requirement in graph.requirements:
                builder.add_requirement(requirement)
            for old in graph.nodes[len(graph.inputs) :]:
                with builder.origin(*old.origins):
                    copies[old] = self._copy(old, [copies[source] for source in old.inputs], uses)
        return builder.finish([copies[node] for node in graph.outputs])

    def _copy(self, old: Node, inputs: list[Any], uses: Uses) -> Node | tuple[Node, ...]:
        builder = current()
        if old.op == "item" and isinstance(inputs[0], tuple):
            node: Node = inputs[0][old.params["index"]]
            uses.carry(old, node)
            return node
        if self._spares(old, inputs):
            node = builder.emit(old.primitive, *inputs, **old.params)
            uses.carry(old, node)
            return node
        params = {
            key: self.run(value, Builder(builder)) if isinstance(value, Graph) else value
            for key, value in old.params.items()
        }
        node = builder.emit(old.primitive, *inputs, **params)
        uses.carry(old, node)
        for rule in self.rules:
            result = rule(node, uses)
            if result is None or (isinstance(result, Tensor) and result.node is node):
                continue
            self.changed = True
            nodes = tuple(x.node for x in (result if isinstance(result, tuple) else [result]))
            found = tuple(item.type for item in nodes)
            assert found == node.result_types, f"{rule} turned {node} into {nodes}"
            if isinstance(result, tuple):
                return nodes
            uses.carry(old, nodes[0])
            return nodes[0]
        return node

    def _spares(self, old: Node, inputs: list[Any]) -> bool:
        if not (self.spare_static and all(source.static for source in inputs)):
            return False
        return old.static or Node(old.primitive, tuple(inputs), old.params).static
