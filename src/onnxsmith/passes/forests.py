"""Joins trees that a model lists one by one, as the exports of isolation forests and bagging do.

What is computed from one tree's result alone depends only on the leaf that a row reaches, so it is
worked out beforehand for every leaf. A sum or a concatenation of such values is then one ensemble.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from onnxsmith.core import composites, ops
from onnxsmith.core.builder import Builder
from onnxsmith.core.composites import trees
from onnxsmith.core.dtypes import INT32, Array, convert, is_narrow_float
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Graph, Node, TensorType
from onnxsmith.core.tensor import Tensor, fixed
from onnxsmith.errors import InputError
from onnxsmith.shapes import product

_ALONG_AXES = frozenset(["concat", "reduce", "argreduce"])
#: The most values that are kept for each leaf.
_MOST_COLUMNS = 256


@dataclass(frozen=True, eq=False)
class _Tree:
    """The tables of a `trees` node that has one tree."""

    #: The rows that it reads, behind any choice of their columns.
    x: Node
    features: Array
    thresholds: Array
    missing: Array
    children: Array
    depth: int

    @property
    def is_leaf(self) -> Array:
        return np.asarray(self.children == np.arange(len(self.children)))


@dataclass(frozen=True, eq=False)
class _Table:
    """A value whose every row is one of `values`, which has one for each leaf."""

    tree: _Tree
    values: Array


@dataclass(frozen=True, eq=False)
class _Sum:
    x: Node
    terms: tuple[_Sum | _Table, ...]


_Known: TypeAlias = dict[Node, _Table | _Sum]


def join_trees(graph: Graph) -> Graph:
    if sum(map(_is_one_tree, graph.nodes)) < 2:
        return graph
    known: _Known = {}
    for node in graph.nodes:
        if found := _tabulated(node, known) or _summed(node, known, graph):
            known[node] = found
    with Builder(names=graph.names) as builder:
        copies = {x: builder.input(x.tensor_type, x.params["name"]) for x in graph.inputs}
        for requirement in graph.requirements:
            builder.add_requirement(requirement)
        for node in graph.nodes[len(graph.inputs) :]:
            with builder.origin(*node.origins):
                inputs = (copies[source] for source in node.inputs)
                joined = _joined(node, known, graph, copies)
                copies[node] = joined or builder.emit(node.primitive, *inputs, **node.params)
    return builder.finish([copies[node] for node in graph.outputs])


def _joined(node: Node, known: _Known, graph: Graph, copies: Mapping[Node, Node]) -> Node | None:
    if isinstance(total := known.get(node), _Sum):
        if node in graph.outputs or not all(reader in known for reader in graph.readers[node]):
            joined = _ensemble(Tensor(copies[total.x]), list(_terms(total)), groups=1)
            return joined.reshape(node.shape).node
    elif node.op == "concat" and node not in known and (parts := _side_by_side(node, known)):
        joined = _ensemble(Tensor(copies[parts[0].tree.x]), parts, groups=len(parts))
        return _as_concatenation(joined, node).node
    return None


def _is_one_tree(node: Node) -> bool:
    if node.kind is not composites.trees or node.static or 0 in node.inputs[0].shape:
        return False
    return bool(node.params["groups"] == node.params["count"] == 1)


def _read_tree(node: Node) -> _Table:
    x, *tables = node.inputs
    features, thresholds, missing, children, votes = map(static_value, tables)
    while x.op == "gather" and len(x.inputs) == 2 and x.params["axis"] == 1:
        source, index = x.inputs
        if not (index.static and len(index.shape) == 1 and isinstance(source.shape[1], int)):
            break
        columns, count = static_value(index), source.shape[1]
        if not ((columns >= -count) & (columns < count)).all():
            break
        x, features = source, (columns % count)[features].astype(INT32)
    tree = _Tree(x, features, thresholds, missing, children, node.params["depth"])
    return _Table(tree, votes[tree.is_leaf])


def _tabulated(node: Node, known: _Known) -> _Table | None:
    """The node's table, if each of its rows comes from the same row of one tree's result."""
    if _is_one_tree(node):
        return _read_tree(node)
    tables = [known[source] for source in node.inputs if source in known]
    if not tables or not isinstance(first := tables[0], _Table):
        return None
    if any(not isinstance(table, _Table) or table.tree is not first.tree for table in tables):
        return None
    if not _works_on_rows(node) or node.shape[:1] != first.tree.x.shape[:1]:
        return None
    shape = (len(first.values), *map(fixed, node.shape[1:]))
    operands = []
    for source in node.inputs:
        if isinstance(table := known.get(source), _Table):
            operands.append(table.values)
        elif node.op == "gather":
            operands.append(static_value(source))
        elif (row := _common_row(source)) is not None:
            operands.append(np.broadcast_to(row, (shape[0], *map(fixed, source.shape[1:]))))
        else:
            return None
    params = {**node.params, "shape": shape} if "shape" in node.params else node.params
    assert node.primitive.compute is not None
    try:
        with np.errstate(all="ignore"):
            values = node.primitive.compute(*operands, **params)
    except InputError:  # It is an error only for a row that reaches that leaf.
        return None
    return _Table(first.tree, convert(values, node.dtype))


def _works_on_rows(node: Node) -> bool:
    if not isinstance(node.type, TensorType) or node.dtype.hasobject or is_narrow_float(node.dtype):
        return False
    if not isinstance(width := product(node.shape[1:]), int) or not 0 < width <= _MOST_COLUMNS:
        return False
    if node.op == "gather":
        return node.params["axis"] == 0 and len(node.inputs) == 2 and node.inputs[0].static
    if node.op in _ALONG_AXES:
        return 0 not in node.params.get("axes", [node.params.get("axis")])
    if node.op == "broadcast":
        return len(node.shape) == len(node.inputs[0].shape)
    return node.primitive.elementwise or node.op in ("cast", "reshape")


def _common_row(node: Node) -> Array | None:
    """The constant that all its rows are."""
    source = node.inputs[0] if node.op == "broadcast" else node
    is_one_row = len(source.shape) < len(node.shape) or source.shape[:1] == (1,)
    return static_value(source) if source.static and is_one_row else None


def _summed(node: Node, known: _Known, graph: Graph) -> _Sum | None:
    """No term is used twice, which could double the trees again and again."""
    if node.op != "add" or node.inputs[0] is node.inputs[1]:
        return None
    if not all(source in known and len(graph.readers[source]) == 1 for source in node.inputs):
        return None
    terms = tuple(known[source] for source in node.inputs)
    x, other = (term.x if isinstance(term, _Sum) else term.tree.x for term in terms)
    return _Sum(x, terms) if x is other and x.dtype == node.dtype else None


def _terms(total: _Sum) -> Iterator[_Table]:
    pending: list[_Sum | _Table] = [total]
    while pending:
        if isinstance(term := pending.pop(), _Sum):
            pending += term.terms[::-1]
        else:
            yield term


def _side_by_side(node: Node, known: _Known) -> list[_Table] | None:
    """The parts of a concatenation, if they are tables of one shape for the same rows."""
    tables = []
    for part in node.inputs:
        table = known.get(part.inputs[0] if part.op == "reshape" and part not in known else part)
        if not isinstance(table, _Table) or part.shape != node.inputs[0].shape:
            return None
        tables.append(table)
    x = tables[0].tree.x
    return tables if x.dtype == node.dtype and all(t.tree.x is x for t in tables) else None


def _as_concatenation(joined: Tensor, node: Node) -> Tensor:
    """From [rows, parts * width]."""
    count, shape, axis = len(node.inputs), node.inputs[0].shape, node.params["axis"]
    width = joined.shape[1] // count
    parts = joined.reshape([joined.shape[0], count, width]).transpose([1, 0, 2])
    order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)]
    return parts.reshape([count, *shape]).transpose(order).reshape(node.shape)


def _ensemble(x: Tensor, tables: Sequence[_Table], groups: int) -> Tensor:
    """One `trees` node, in whose tables all roots come first."""
    members, count = [table.tree for table in tables], len(tables)
    starts = accumulate((len(tree.children) - 1 for tree in members), initial=count - 1)
    children, votes = [], []
    for root, (table, start) in enumerate(zip(tables, starts)):
        old, values = table.tree.children, table.values.reshape(len(table.values), -1)
        children.append(np.where(old == 0, root, old + start).astype(INT32))
        votes.append(np.zeros((len(old), values.shape[1]), values.dtype))
        votes[-1][table.tree.is_leaf] = values

    def column(parts: Sequence[Array]) -> Tensor:
        return ops.constant(np.concatenate([p[:1] for p in parts] + [p[1:] for p in parts]))

    return trees(
        x,
        column([tree.features for tree in members]),
        column([tree.thresholds for tree in members]),
        column([tree.missing for tree in members]),
        column(children),
        column(votes),
        groups=groups,
        count=count // groups,
        depth=max(tree.depth for tree in members),
        combine="add",
    )
