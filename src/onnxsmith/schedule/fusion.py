"""Decides which nodes are folded at compile time, which are fused, and which are stored."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from onnxsmith.core.graph import Graph, Node, TensorType
from onnxsmith.core.primitives import VIEWS
from onnxsmith.schedule.windows import WINDOWS
from onnxsmith.shapes import typical

#: The most operations in one generated loop, which bounds a compiler's time.
_MOST_FUSED = 48
#: A constant is computed now unless that makes it this much larger than what it is made from.
_MOST_INFLATION, _ALWAYS_FOLDED = 16, 1 << 16
#: What can make a large tensor out of small ones, and is cheap enough to do in each call.
_INFLATING = VIEWS | {"iota", "gather", "pad", "concat"}


@dataclass(frozen=True)
class Plan:
    #: Constants, whose values go to the weights file if anything reads them.
    folded: set[Node]
    #: The other nodes that the outputs need, in running order.
    computed: list[Node]
    #: Formulas with several uses, which get a loop of their own. All others join their reader's.
    stored: set[Node]


class _Use(NamedTuple):
    """The node whose loop would compute a value, and the view through which it would read it."""

    root: Node | None
    view: Node | None = None
    repeats: bool = False


def is_formula(node: Node) -> bool:
    return node.primitive.elementwise or node.op in ("gather", "random")


def plan(graph: Graph) -> Plan:
    folded = _foldable(graph)
    uses: dict[Node, set[_Use]] = {node: {_Use(None, node)} for node in graph.outputs}
    sizes: Counter[Node | None] = Counter()
    computed, stored = [], set()
    for node in reversed(graph.nodes[len(graph.inputs) :]):
        if node in folded or not (node in uses or node.binds):
            continue
        computed.append(node)
        own, passed = uses.get(node, set()), {_Use(node)}
        if node.op in VIEWS or node.primitive is WINDOWS:
            repeats = node.op == "broadcast" or node.primitive is WINDOWS
            passed = {_Use(use.root, node, use.repeats or repeats) for use in own}
            if len(passed) < len(own):
                passed = {_Use(node, node, repeats=True)}
        elif is_formula(node):
            use = next(iter(own))
            if len(own) > 1 or use.repeats or sizes[use.root] >= _MOST_FUSED:
                stored.add(node)
            else:
                sizes[use.root] += 1
                passed = own
        for position, source in enumerate(node.inputs):
            # A gather's table has to lie in memory, and is no part of the gather's formula.
            table = node.op == "gather" and position == 0
            found = uses.setdefault(source, set())
            if len(found) < 2:
                found |= {_Use(node, node)} if table else passed
    return Plan(folded, computed[::-1], stored)


def _foldable(graph: Graph) -> set[Node]:
    made_from: dict[Node, int] = {}
    folded = set()
    for node in graph.nodes:
        if not node.static:
            continue
        size = typical(node.type.size) if isinstance(node.type, TensorType) else 0
        sources = sum(made_from[source] for source in set(node.inputs))
        made_from[node] = (
            size if node.op in ("constant", "weight") else min(sources, size or sources)
        )
        cheap = node.op in _INFLATING or node.primitive.elementwise
        if node.op in ("broadcast", "iota") and size != 1:
            continue
        if not cheap or size <= max(_ALWAYS_FOLDED, _MOST_INFLATION * sources):
            folded.add(node)
    return folded
