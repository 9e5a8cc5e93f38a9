"""Drops the results of an `if` that nothing reads, such as those that `outputs` leaves out."""

from __future__ import annotations

from dataclasses import replace

from onnxsmith.core import ops
from onnxsmith.core.graph import Graph, Node, TupleType, ancestors
from onnxsmith.core.tensor import emit
from onnxsmith.passes.driver import Replacement, Uses, on
from onnxsmith.shapes import symbols_of


@on("if")
def drop_unread_results(node: Node, uses: Uses) -> Replacement:
    if (old := uses.previous(node)) is None or node.static:
        return None
    graph, types, sites = uses.graph, node.result_types, node.binding_sites()
    read = {item.params["index"] for item in graph.readers[old]}
    if len(read) == len(types):
        return None
    # A result may matter just for its size.
    sizes = (
        frozenset[str]()
        .union(
            *(other.symbols for other in graph.nodes),
            *(item.condition.symbols for item in graph.requirements),
        )
        .difference(symbols_of(dim for index in read for dim in types[index].shape))
    )
    kept = sorted(read | {index for name, (index, _) in sites.items() if name in sizes})
    if len(kept) in (0, len(types)):
        return None

    bound = symbols_of(dim for index in kept for dim in types[index].shape)
    results = emit(
        "if",
        *node.inputs,
        then=_pruned(node.params["then"], kept),
        otherwise=_pruned(node.params["otherwise"], kept),
        type=TupleType(tuple(types[index] for index in kept)),
        binds=tuple(name for name in node.binds if name in bound),
    )
    found = dict(zip(kept, ops.items(results)))
    return tuple(
        found[index] if index in found else ops.zeros(type.shape, type.dtype)
        for index, type in enumerate(types)
    )


def _pruned(branch: Graph, kept: list[int]) -> Graph:
    outputs = tuple(branch.outputs[index] for index in kept)
    live = {*branch.inputs, *ancestors([*outputs, *(node for node in branch.nodes if node.binds)])}
    return replace(branch, outputs=outputs, nodes=tuple(filter(live.__contains__, branch.nodes)))
