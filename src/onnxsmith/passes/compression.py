"""Compresses a float model's large weights, when the user asks for it."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from onnxsmith.core import composites, ops
from onnxsmith.core.builder import Builder
from onnxsmith.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, HALVES, limits
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Graph, Node, ancestors
from onnxsmith.core.primitives import VIEWS
from onnxsmith.core.tensor import Tensor, fixed
from onnxsmith.errors import OnnxsmithWarning
from onnxsmith.passes.compressed import as_compressed
from onnxsmith.passes.driver import Replacement, Uses, rewrite
from onnxsmith.passes.patterns import unbroadcast
from onnxsmith.passes.quantisers import find_dequantize
from onnxsmith.passes.scales import COARSE_INT8, FINE_INT8, INT4, BlockFormat, quantise_blocks

#: The bits that a weight may take on average, and the formats to try in turn: of most weights, and
#: of the last layer's, whose errors nothing averages out.
_PLANS = {
    "int8": (8.25, [(FINE_INT8, FINE_INT8), (COARSE_INT8, COARSE_INT8)]),
    "int4": (5, [(INT4, FINE_INT8), (INT4, COARSE_INT8), (INT4, INT4)]),
}
#: A matrix with fewer elements, or with a shorter side, gains too little.
_LEAST_SIZE, _LEAST_SIDE = 1 << 14, 32
LARGE_MATRICES = (
    f"float matrices of {_LEAST_SIZE:,} weights or more, and {_LEAST_SIDE} along each side"
)


def compress_weights(graph: Graph, kind: str | None) -> Graph:
    """The graph with "float16", "int8" or "int4" for constant matrices and embedding tables."""
    if kind is None:
        return graph
    graph = rewrite(graph, [find_dequantize])
    with Builder():
        matrices = _find_matrices(graph, kind)
    if not matrices:
        message = f"nothing was compressed to {kind}: that takes {LARGE_MATRICES}"
        warnings.warn(message, OnnxsmithWarning, stacklevel=2)
        return graph
    formats = {} if kind == "float16" else _choose_formats(matrices, kind)
    read_by = {reader: matrix for matrix in matrices for reader in matrix.readers}
    done: dict[_Matrix, Tensor] = {}

    def rule(node: Node, uses: Uses) -> Replacement:
        if (matrix := read_by.get(uses.previous(node) or node)) is None:
            return None
        if matrix not in done:
            done[matrix] = _compress(_rows(node), formats.get(matrix))
        a, b = map(Tensor, node.inputs)
        return a @ done[matrix].mT if node.op == "matmul" else ops.gather(done[matrix], b)

    return rewrite(graph, [rule])


@dataclass(eq=False)
class _Matrix:
    #: As [outputs, depth], or a table's [entries, width].
    rows: Node
    readers: list[Node] = field(default_factory=list)
    #: Whether no other product follows one of its own.
    is_last: bool = False

    @property
    def uses(self) -> int:
        """2 for a table that is a product's matrix too."""
        return len({reader.op for reader in self.readers})


def _rows(reader: Node) -> Node:
    return Tensor(reader.inputs[1]).mT.node if reader.op == "matmul" else reader.inputs[0]


def _find_matrices(model: Graph, kind: str) -> list[_Matrix]:
    found: dict[Node, _Matrix] = {}
    for graph in model, *(inner for node in model.walk() for inner in node.subgraphs):
        products = [node for node in graph.nodes if node.op == "matmul" and not node.static]
        inner_products = set(ancestors(source for node in products for source in node.inputs))
        for node in graph.nodes:
            if _reads_matrix(node, graph):
                matrix = found.setdefault(rows := _rows(node), _Matrix(rows))
                matrix.readers.append(node)
                matrix.is_last |= node.op == "matmul" and node not in inner_products
    matrices = [matrix for matrix in found.values() if _is_worth_it(matrix.rows, kind)]
    # Exporters write a tied table a second time, transposed.
    for last in [matrix for matrix in matrices if matrix.is_last and matrix.uses == 1]:
        tables = (
            m for m in matrices if m.readers[0].op == "gather" and m.rows.type == last.rows.type
        )
        if table := next((m for m in tables if _are_equal(m.rows, last.rows)), None):
            table.readers += last.readers
            table.is_last = True
            matrices.remove(last)
    return matrices


def _reads_matrix(node: Node, graph: Graph) -> bool:
    if node.static or node.op not in ("matmul", "gather") or len(node.inputs) != 2:
        return False
    if node.op == "matmul":
        return node.inputs[1].static
    return node.params["axis"] == 0 and node.inputs[0].static and not _gives_factors(node, graph)


def _are_equal(a: Node, b: Node) -> bool:
    return np.array_equal(static_value(a), static_value(b))


def _choose_formats(matrices: Sequence[_Matrix], kind: str) -> dict[_Matrix, BlockFormat]:
    """The first plan within the budget. A tied table has two shares of it, and one set of codes."""
    budget, plans = _PLANS[kind]
    sizes = {matrix: fixed(matrix.rows.tensor_type.size) for matrix in matrices}
    allowed = budget * sum(matrix.uses * size for matrix, size in sizes.items())
    for usual, last in plans:
        formats = {matrix: last if matrix.is_last else usual for matrix in matrices}
        bits = (sizes[m] * (f.code_bits + m.uses * f.parameter_bits) for m, f in formats.items())
        if sum(bits) <= allowed:
            break
    return formats


def _is_worth_it(rows: Node, kind: str) -> bool:
    if len(rows.shape) != 2 or rows.dtype not in (FLOAT32, *HALVES):
        return False
    if fixed(rows.tensor_type.size) < _LEAST_SIZE or min(map(fixed, rows.shape)) < _LEAST_SIDE:
        return False
    if (found := as_compressed(rows)) and (found.is_quantised or kind == "float16"):
        return False
    values = static_value(rows).astype(FLOAT32, copy=False)
    most = limits(FLOAT16 if kind == "float16" else FLOAT32)[1]
    return bool(-most <= values.min() and values.max() <= most)


def _gives_factors(gather: Node, graph: Graph) -> bool:
    """Whether its rows multiply activations, as rotary sines do. They are no embedding then."""
    pending, seen = [gather], set[Node]()
    while pending:
        for reader in graph.readers[rows := pending.pop()]:
            if reader.op == "mul" and any(
                _varies_along_rows(x) for x in reader.inputs if x is not rows
            ):
                return True
            if (reader.op in VIEWS or reader.op in ("concat", "cast")) and reader not in seen:
                seen.add(reader)
                pending.append(reader)
    return False


def _varies_along_rows(node: Node) -> bool:
    """Whether it is an activation, and not one number for each row, as a norm multiplies by."""
    return not node.static and unbroadcast(node).shape[-1:] not in ((), (1,))


def _compress(rows: Node, format: BlockFormat | None) -> Tensor:
    """Blocks lie along the rows, which are what is gathered or summed over. None is float16."""
    if format is None:
        return Tensor(rows).cast(FLOAT16, rounds=True).cast(rows.dtype)
    count, length = map(fixed, rows.shape)
    sources = (node.params["source"].name for node in ancestors([rows]) if node.op == "weight")
    name, blocks = next(sources, "constant"), (count, -(-length // format.block))
    load = cache(lambda: quantise_blocks(static_value(rows), format))
    codes = ops.weight(f"{name}.codes", format.dtype, rows.shape, lambda: load()[0])
    scales = ops.weight(f"{name}.scales", BFLOAT16, blocks, lambda: load()[1])
    zeros = [ops.weight(f"{name}.zeros", format.dtype, blocks, lambda: load()[2])] * format.has_zero
    real = composites.dequantize(codes, scales.cast(FLOAT32), *zeros, axis=1, block=format.block)
    return real.cast(rows.dtype)
