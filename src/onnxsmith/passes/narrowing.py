"""Compute only the rows that are read: a classifier reads one token of its last layer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from onnxsmith.core import composites
from onnxsmith.core.graph import Graph, Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.passes.rowwise import Sources, on_rows, retrace, row_sources
from onnxsmith.shapes import Dim, symbols_of

_QUERIES = 2


class _Rows(NamedTuple):
    axis: int
    start: Dim
    size: Dim


def compute_only_what_is_read(graph: Graph) -> Graph:
    wanted = _wanted_rows(graph)
    if not any(node.op == "matmul" or node.kind is composites.attention for node in wanted):
        return graph
    narrowed: dict[Node, Node] = {}

    def rows_of(node: Node, rows: _Rows, copies: Mapping[Node, Node]) -> Node:
        return narrowed.get(node) or Tensor(copies[node]).narrow(*rows).node

    def change(node: Node, copies: Mapping[Node, Node]) -> Node | None:
        if node.op == "slice" and node.inputs[0] in narrowed:
            return narrowed[node.inputs[0]]
        if (rows := wanted.get(node)) is not None:
            operands = [
                copies[source] if at is None else rows_of(source, rows._replace(axis=at), copies)
                for source, at in zip(node.inputs, _sources(node, rows.axis) or ())
            ]
            shape = tuple(rows.size if at == rows.axis else n for at, n in enumerate(node.shape))
            offset = node.params.get("causal_offset")
            changes = {} if offset is None else {"causal_offset": offset + rows.start}
            narrowed[node] = on_rows(node, operands, shape, **changes)
        return None

    return retrace(graph, graph.nodes, change)


def _wanted_rows(graph: Graph) -> dict[Node, _Rows]:
    """The nodes that can compute some rows alone, and of which all readers want the same."""
    known = symbols_of(dim for node in graph.inputs for dim in node.shape)
    asked: dict[Node, set[_Rows | None]] = {node: {None} for node in graph.outputs}
    wanted = {}
    for node in reversed(graph.nodes):
        passed: list[_Rows | None] = [None] * len(node.inputs)
        rows, *others = asked.get(node) or [None]
        if node.op == "slice":
            passed = [_as_rows(node, known)]
        elif rows and not others and (sources := _sources(node, rows.axis)):
            wanted[node] = rows
            passed = [None if at is None else rows._replace(axis=at) for at in sources]
        for source, part in zip(node.inputs, passed):
            asked.setdefault(source, set()).add(part)
    return wanted


def _as_rows(node: Node, known: frozenset[str]) -> _Rows | None:
    starts, before = node.params["starts"], node.inputs[0].shape
    cut = [at for at, size in enumerate(before) if (starts[at], node.shape[at]) != (0, size)]
    if len(cut) != 1 or set(node.params["steps"]) != {1}:
        return None
    rows = _Rows(cut[0], starts[cut[0]], node.shape[cut[0]])
    return rows if symbols_of(rows) <= known else None


def _sources(node: Node, axis: int) -> Sources | None:
    if node.kind is not composites.attention:
        return row_sources(node, axis)
    lengths = [mask.shape[-2] if len(mask.shape) > 1 else 1 for mask in node.inputs[3:]]
    if axis != _QUERIES or any(length not in (1, node.shape[axis]) for length in lengths):
        return None
    masks = (None if n == 1 else len(mask.shape) - 2 for n, mask in zip(lengths, node.inputs[3:]))
    return [axis, None, None, *masks]
