"""What one call of a graph costs, as formulas in its sizes."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from onnxsmith import shapes
from onnxsmith.core import composites
from onnxsmith.core.composite import Composite
from onnxsmith.core.graph import Graph, Node
from onnxsmith.core.primitives import VIEWS
from onnxsmith.shapes import Dim

#: The sizes at which the moments of a call are compared, to find those that need most memory.
_TYPICAL_SIZES = (1, 32, 1024)


class Work(NamedTuple):
    operations: Dim = 0
    #: False where data decides how much there is to do. It is then at least `operations`.
    complete: bool = True


def total_work(works: Iterable[Work]) -> Work:
    operations, complete = zip(Work(), *works)
    return Work(shapes.total(operations), all(complete))


def work_of_graph(graph: Graph) -> Work:
    return total_work(map(work_of_node, graph.nodes))


def work_of_node(node: Node) -> Work:
    """Arithmetic operations; a multiply-add is two. Copies and constants count for nothing."""
    if node.static or not node.inputs:
        return Work()
    if node.kind in (composites.conv, composites.conv_transpose):
        x, weights = node.inputs[:2]
        each = node if node.kind is composites.conv else x
        bias = node.tensor_type.size * (len(node.inputs) > 2)
        return Work(2 * each.tensor_type.size * shapes.product(weights.shape[1:]) + bias)
    if isinstance(node.primitive, Composite):
        return work_of_graph(node.primitive.body)
    if node.op == "matmul":
        return Work(2 * node.tensor_type.size * node.inputs[0].shape[-1])
    if node.op in ("reduce", "argreduce", "cumulative"):
        return Work(node.inputs[0].tensor_type.size)
    if node.op == "if":
        a, b = map(_from_outside, node.subgraphs)
        return Work(shapes.maximum(a.operations, b.operations), a.complete and b.complete)
    if node.op == "loop":
        body, trips = node.params["body"], node.params["trips"]
        step = _from_outside(body)
        if trips is None or not (node.inputs[0].static and body.outputs[0].static):
            return Work(0, complete=False)
        return Work(step.operations * shapes.maximum(trips, 0), step.complete)
    if node.op == "host":
        return Work(0, complete=False)
    return Work(node.tensor_type.size if node.primitive.elementwise and node.op != "cast" else 0)


def _from_outside(graph: Graph) -> Work:
    """A subgraph's work, less that whose size has no name outside."""
    local = {name for node in graph.nodes for name in node.binds}
    return total_work(
        work if local.isdisjoint(shapes.symbols_of([work.operations])) else Work(0, complete=False)
        for work in map(work_of_node, graph.nodes)
    )


def activation_bytes(graph: Graph, ranges: Mapping[str, Dim]) -> Dim:
    """The most that the computed tensors take at one time, node by node and without fusion."""
    owners: dict[Node, Node] = {}
    last_read: dict[Node, int] = {}
    for time, node in enumerate(graph.nodes):
        is_view = node.op in VIEWS or node.op == "item"
        owners[node] = owners[node.inputs[0]] if is_view else node
        last_read |= {owners[source]: time for source in (node, *node.inputs)}
    last_read |= {owners[node]: len(graph.nodes) for node in graph.outputs}

    spans = [
        _Span(
            time,
            last_read[node],
            shapes.total(t.size * t.dtype.itemsize for t in node.result_types),
        )
        for time, node in enumerate(graph.nodes)
        if owners[node] is node and node.inputs and not node.static
    ]
    moments = dict.fromkeys(_fullest_moment(spans, size) for size in _TYPICAL_SIZES)
    peaks = (shapes.total(s.bytes for s in spans if s.first <= time <= s.last) for time in moments)
    return shapes.maximum(*(shapes.substitute(peak, ranges) for peak in peaks))


class _Span(NamedTuple):
    """When a tensor is written and last read."""

    first: int
    last: int
    bytes: Dim


def _fullest_moment(spans: list[_Span], size: int) -> int:
    """When most bytes are live, if every symbol has this size."""
    sizes = dict.fromkeys(shapes.symbols_of(span.bytes for span in spans), size)
    changes = Counter({-1: 0})
    for span in spans:
        count = shapes.evaluate(span.bytes, sizes)
        changes.update({span.first: count, span.last + 1: -count})
    times = sorted(changes)
    live = dict(zip(times, itertools.accumulate(map(changes.__getitem__, times))))
    return max(times, key=live.__getitem__)
