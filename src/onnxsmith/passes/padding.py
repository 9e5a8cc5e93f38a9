"""Skip the padded tokens of a batch, where no output depends on them.

Work on [batch, tokens, ...] is done on the tokens that matter, packed as [1, count, ...]. Attention
gets them back in their places, with a copy of some other token wherever its mask hides one.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce

from onnxsmith.core import composites, ops
from onnxsmith.core.dtypes import BOOL, INT64, is_float
from onnxsmith.core.graph import Graph, Node, TensorType, ancestors
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.passes.attention import NEGLIGIBLE
from onnxsmith.passes.rowwise import on_rows, retrace, row_sources
from onnxsmith.shapes import Shape

_BY_HEAD = 0, 2, 1, 3
#: With a score above this in its row, a hidden key gets no weight.
_ORDINARY = -1e20


def skip_padded_tokens(graph: Graph) -> Graph:
    layers = [node for node in graph.nodes if _hides_keys(node)]
    if not layers or any(node.binds for node in graph.nodes[len(graph.inputs) :]):
        return graph
    key = layers[0].inputs[1]
    lead = key.shape[0], key.shape[2]
    sparse, readers = _find_sparse(graph, lead)
    early = ancestors(source for reader in readers for source in _selectors(reader))
    if not any(node.op == "matmul" for node in sparse) or not sparse.isdisjoint(early):
        return graph
    packing: _Packing | None = None

    def change(node: Node, copies: Mapping[Node, Node]) -> Node | None:
        nonlocal packing
        if node not in sparse:
            return None
        packing = packing or _Packing([_tokens_read(x, copies, lead) for x in readers], lead)
        return packing.compute(node, copies)

    return retrace(graph, [*early, *graph.nodes], change)


class _Packing:
    def __init__(self, flags: list[Tensor], lead: Shape) -> None:
        # Each item's first token is there for its hidden places to copy, so no NaN crosses items.
        first = ops.positions(lead, 1) == 0
        needed = reduce(Tensor.__or__, flags, first).reshape([-1])
        places = ops.nonzero(needed)
        self._count, self._indices = places.size, (places / lead[1], places % lead[1])
        self._ranks = (ops.cumulative("add", needed.cast(INT64), 0) - 1).reshape(lead)
        self._packed: dict[Node, Node] = {}

    def compute(self, node: Node, copies: Mapping[Node, Node]) -> Node:
        """Gives the node with each token in its place. Other packed work never reads that."""
        operands = [
            copies[source] if at is None else self._pack(source, copies[source])
            for source, at in zip(node.inputs, _token_sources(node) or ())
        ]
        self._packed[node] = on_rows(node, operands, (1, self._count, *node.shape[2:]))
        return ops.gather(Tensor(self._packed[node])[0], self._ranks).node

    def _pack(self, node: Node, copy: Node) -> Node:
        return self._packed.get(node) or ops.gather(Tensor(copy), *self._indices)[None].node


def _hides_keys(node: Node) -> bool:
    if node.kind is not composites.attention or len(node.inputs) != 4 or node.inputs[3].static:
        return False
    return node.params["causal_offset"] is None and all(
        x <= NEGLIGIBLE for x in node.params["fills"]
    )


def _token_sources(node: Node) -> list[int | None] | None:
    batch, tokens = row_sources(node, 0), row_sources(node, 1)
    if batch is None or tokens is None:
        return None
    apart = all(pair in [(0, 1), (None, None)] for pair in zip(batch, tokens))
    return tokens if apart else None


def _find_sparse(graph: Graph, lead: Shape) -> tuple[set[Node], list[Node]]:
    """The nodes of which only some tokens are read, and the readers that decide which."""
    sparse, deciding, outputs = set[Node](), dict[Node, None](), set(graph.outputs)

    def reads_some(reader: Node, node: Node, found: list[Node]) -> bool:
        if _weighs_tokens(reader, node) or (reader.op == "slice" and reader.shape[1] == 1):
            found.append(reader)
            return True
        if reader in sparse:
            return all(
                at is not None
                for x, at in zip(reader.inputs, _token_sources(reader) or ())
                if x is node
            )
        if not _moves_heads(reader) or reader in outputs:
            return False
        return all(attends_to_some(layer, reader, found) for layer in graph.readers[reader])

    def attends_to_some(layer: Node, operand: Node, found: list[Node]) -> bool:
        if layer.kind is not composites.attention or operand in layer.inputs[3:]:
            return False
        if operand in layer.inputs[1:3]:
            if not _hides_keys(layer):
                return False
            found.append(layer)
        return operand is not layer.inputs[0] or (
            layer not in outputs
            and all(
                _moves_heads(x) and x not in outputs and set(graph.readers[x]) <= sparse
                for x in graph.readers[layer]
            )
        )

    for node in reversed(graph.nodes):
        is_tokens = (
            isinstance(node.type, TensorType) and len(node.shape) > 2 and node.shape[:2] == lead
        )
        if not is_tokens or node in outputs or not is_float(node.dtype) or not _token_sources(node):
            continue
        found: list[Node] = []
        if all(reads_some(reader, node, found) for reader in graph.readers[node]):
            sparse.add(node)
            deciding |= dict.fromkeys(found)
    return sparse, list(deciding)


def _moves_heads(node: Node) -> bool:
    return node.op == "transpose" and node.params["order"] == _BY_HEAD


def _weighs_tokens(reader: Node, node: Node) -> bool:
    """As a mean over a mask does, with a factor for each token that is 0 for the padding."""
    factors = [source for source in reader.inputs if source is not node]
    if reader.op != "mul" or len(factors) != 1:
        return False
    if _mask_input(node).op == "input":  # It may be a mask itself, and takes no work.
        return False
    mask = _mask_input(factors[0])
    if mask.op != "input" or mask.shape != node.shape[:2]:
        return False
    steps = ancestors(factors)
    is_spread = all(x.op != "broadcast" or len(x.inputs[0].shape) == len(x.shape) for x in steps)
    return is_spread and all(x.shape[:2] == mask.shape for x in steps)


def _selectors(reader: Node) -> list[Node]:
    if reader.op == "mul":
        return [
            _mask_input(source) for source in reader.inputs if _mask_input(source).op == "input"
        ]
    return list(reader.inputs[3:])


def _mask_input(factor: Node) -> Node:
    while factor.op in ("broadcast", "cast", "reshape"):
        (factor,) = factor.inputs
    return factor


def _tokens_read(reader: Node, copies: Mapping[Node, Node], lead: Shape) -> Tensor:
    """Flags that broadcast to [batch, tokens]."""
    if reader.op == "slice":
        return ops.iota(lead[1]) == as_tensor(reader.params["starts"][1])
    mask = Tensor(copies[_selectors(reader)[0]])
    if reader.op == "mul":
        return mask != ops.zeros([], mask.dtype)
    mask = mask.reshape([*[1] * (4 - mask.rank), *mask.shape])
    shown, ordinary = (
        (mask, mask) if mask.dtype == BOOL else (~(mask <= NEGLIGIBLE), mask > _ORDINARY)
    )
    # A query that sees no key weighs them all alike.
    return ops.max(shown | ~ops.max(ordinary, 3, keepdims=True), (1, 2))
