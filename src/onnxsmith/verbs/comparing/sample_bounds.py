"""What a graph tells about the sizes and the values that its inputs may have."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from onnxsmith.core.composite import Composite
from onnxsmith.core.contents import is_small
from onnxsmith.core.dtypes import BOOL, Array, is_integer
from onnxsmith.core.evaluator import Evaluator, static_value
from onnxsmith.core.graph import Graph, Node, ancestors
from onnxsmith.core.primitives import VIEWS, viewed
from onnxsmith.errors import InputError
from onnxsmith.shapes import Condition, Dim, evaluate, gt, symbols_of

#: Each element of their result is an element of an operand, or little more than one.
_PASS_VALUES = VIEWS | {"cast", "concat", "pad", "where", "min", "max", "add", "sub", "gather"}
#: Sizes that strided and windowed layers are likely to accept.
_ROUND_SIZES = (*range(32, 1025, 32), 2048, 4096, 16_000, 16_384)
_MOST_SETTINGS = 6


def choose_sizes(
    graph: Graph, preferred: Mapping[str, int], fixed: Mapping[str, int]
) -> dict[str, int]:
    """Sizes near the preferred ones that meet the requirements, as far as a greedy search gets."""
    conditions = [item.condition for item in graph.guards.get(None, ())]
    sizes = _meet(conditions, {**preferred, **fixed}, fixed)
    conditions += _room_for_positions(graph, sizes)
    sizes = _meet(conditions, sizes, fixed)
    held = {name: 1 for name, size in preferred.items() if size == sizes[name] == 1} | dict(fixed)
    for wishes in _of_branches(graph, sizes), _room_for_work(graph, sizes, held):
        wished = _meet([*conditions, *wishes], sizes, held)
        if all(item.evaluate(wished) for item in conditions if item.evaluate(sizes)):
            sizes = wished
            conditions += (item for item in wishes if item.evaluate(sizes))
    # Two sizes that were both too small should not end up as one.
    apart = {name: sizes[name] + size for name, size in preferred.items() if sizes[name] > size}
    further = {**sizes, **apart, **fixed}
    return further if all(item.evaluate(further) for item in conditions) else sizes


def _of_branches(graph: Graph, sizes: Mapping[str, int]) -> list[Condition]:
    """What subgraphs require of the inputs' sizes. A call may not have to meet all of it."""
    bodies = (body for node in graph.walk() for body in node.subgraphs)
    conditions = (item.condition for body in bodies for item in body.requirements)
    return [item for item in dict.fromkeys(conditions) if item.symbols <= sizes.keys()]


def _room_for_work(
    graph: Graph, sizes: Mapping[str, int], held: Mapping[str, int]
) -> list[Condition]:
    """An axis that strides shrink to one element or none would hide the layers after it."""
    dims = {dim for node in graph.walk() for type in node.result_types for dim in type.shape}
    large = {**dict.fromkeys(sizes, _ROUND_SIZES[-1]), **held}
    known = (dim for dim in dims if frozenset() < symbols_of([dim]) <= sizes.keys())
    return [gt(dim, 1) for dim in known if evaluate(dim, large) > 1]


def _room_for_positions(graph: Graph, sizes: dict[str, int]) -> Iterator[Condition]:
    """An axis that is read at positions computed from sizes alone must be long enough."""
    computed: set[Node] = set()
    for node in graph.nodes:
        known = node.op not in ("input", "random") and not node.binds
        if known and node.symbols <= sizes.keys() and computed.issuperset(node.inputs):
            computed.add(node)
        for index, size in _indexed_axes(node):
            if index in computed and frozenset() < symbols_of([size]) <= sizes.keys():
                values: dict[Node, Array] = {}
                with suppress(InputError), np.errstate(all="ignore"):
                    for step in ancestors([index]):
                        operands = [values[source] for source in step.inputs]
                        values[step] = Evaluator(0).compute(step, operands, dict(sizes))
                    yield gt(size, int(values[index].max(initial=-1)))


def _indexed_axes(node: Node) -> Iterable[tuple[Node, Dim]]:
    """Each index of a gather or a scatter, with the size of its axis."""
    if node.op not in ("gather", "scatter"):
        return ()
    indices = node.inputs[1 if node.op == "gather" else 2 :]
    return zip(indices, node.inputs[0].shape[node.params.get("axis", 0) :])


def _meet(
    conditions: Sequence[Condition], sizes: dict[str, int], fixed: Mapping[str, int]
) -> dict[str, int]:
    def broken(trial: Mapping[str, int]) -> list[Condition]:
        return [condition for condition in conditions if not condition.evaluate(trial)]

    while unmet := broken(sizes):
        best, fewest = sizes, len(unmet)
        for move in _moves(unmet, sizes, fixed):
            if (count := len(broken(trial := sizes | move))) < fewest:
                best, fewest = trial, count
            if not fewest:
                break
        if best is sizes:
            break  # Running the model will say which requirement is left.
        sizes = best
    return sizes


def _moves(
    unmet: Sequence[Condition], sizes: Mapping[str, int], fixed: Mapping[str, int]
) -> Iterator[dict[str, int]]:
    """Changes of one size or of several together. Sizes of 1 come last: they hide faults."""
    names = sorted(frozenset[str]().union(*(item.symbols for item in unmet)).difference(fixed))
    roots = [
        {name: root}
        for relation in (relation for item in unmet[:8] for relation in item.alternatives)
        for name in reversed(names)
        if (root := _root(relation.right - relation.left, name, sizes))
    ]
    yield from (move for move in roots if 1 not in move.values())
    start = max((sizes[name] for name in names), default=0)
    for size in (*range(start + 1, start + 33), *_ROUND_SIZES, *range(start - 1, 0, -1)):
        yield from ({name: size} for name in names)
        yield {name: size for name in names if sizes[name] == start}
    yield from roots


def _root(gap: Dim, name: str, sizes: Mapping[str, int]) -> int | None:
    """The size at which the gap closes, if it is linear in that size."""
    here = evaluate(gap, sizes)
    slope = evaluate(gap, {**sizes, name: sizes[name] + 1}) - here
    root = sizes[name] - here // slope if slope else 0
    return root if 0 < root <= 1 << 20 else None


def index_limits(graph: Graph, sizes: Mapping[str, int]) -> dict[str, int]:
    """For each input that is used as an index, the size of the smallest axis that it indexes."""
    limits = _limits(graph, sizes)
    return {node.params["name"]: max(limits[node], 1) for node in graph.inputs if node in limits}


def size_deciders(graph: Graph, through_tests: bool = True) -> set[str]:
    """The inputs on whose values a size depends. One that is only tested cannot make it large."""
    sources = {node for node in graph.nodes if node.op == "size"}
    for node in reversed(graph.nodes):
        if node in sources:
            sources.update(
                x for x in node.inputs if through_tests or x.result_types[0].dtype != BOOL
            )
    return {node.params["name"] for node in sources if node.op == "input"}


def switches(graph: Graph) -> dict[str, list[int]]:
    """For each input of one flag or integer that picks a branch, values that may pick each."""
    found: dict[str, dict[int, None]] = {}
    binders = {name: node for node in graph.nodes if node.op != "input" for name in node.binds}
    for branching in (node for node in graph.nodes if node.op == "if"):
        sources = ancestors(branching.inputs[:1], binders)
        scalars = [x for x in sources if x.op in ("input", "constant") and x.tensor_type.size == 1]
        numbers = [_greatest(x) for x in scalars if x.static and is_integer(x.dtype)]
        for x in scalars:
            if x.op == "input" and (x.dtype == BOOL or is_integer(x.dtype)):
                values = [0, 1] if x.dtype == BOOL else [*numbers, *(n + 1 for n in numbers), 0]
                found.setdefault(x.params["name"], {}).update(dict.fromkeys(values))
    return {name: list(values)[:_MOST_SETTINGS] for name, values in found.items()}


def _limits(graph: Graph, sizes: Mapping[str, int]) -> dict[Node, int]:
    limits: dict[Node, int] = {}
    for node in reversed(graph.nodes):
        for source, limit in _operand_limits(node, limits.get(node), sizes):
            limits[source] = min(limit, limits.get(source, limit))
    return limits


def _operand_limits(
    node: Node, limit: int | None, sizes: Mapping[str, int]
) -> Iterator[tuple[Node, int]]:
    for index, size in _indexed_axes(node):
        if symbols_of([size]) <= sizes.keys():
            yield index, evaluate(size, sizes)
    for body in [node.primitive.body] if isinstance(node.primitive, Composite) else node.subgraphs:
        inner = _limits(body, sizes)
        pairs = zip(reversed(node.inputs), reversed(body.inputs))
        yield from ((outer, inner[stand_in]) for outer, stand_in in pairs if stand_in in inner)
    if limit is not None and node.op in _PASS_VALUES:
        operands = {"gather": node.inputs[:1], "where": node.inputs[1:]}.get(node.op, node.inputs)
        offset = sum(map(_greatest, operands)) if node.op == "add" else 0
        yield from ((source, limit - offset) for source in operands if not source.static)


def _greatest(node: Node) -> int:
    """The greatest element of a small constant, or 0."""
    node = viewed(node)
    known = node.static and is_small(node) and is_integer(node.dtype)
    return int(static_value(node).max(initial=0)) if known else 0
