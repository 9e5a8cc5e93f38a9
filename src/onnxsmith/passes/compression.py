"""Compresses a float model's large weights, when the user asks for it."""

from __future__ import annotations

from functools import cache

import ml_dtypes
import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT16, FLOAT32, HALVES, INT8, Array, DType, limits
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Graph, Node, ancestors
from onnxsmith.core.primitives import VIEWS
from onnxsmith.core.tensor import Tensor, fixed
from onnxsmith.passes.compressed import as_compressed, repeated
from onnxsmith.passes.driver import Replacement, Uses, rewrite
from onnxsmith.passes.quantisers import find_dequantize

#: The type of the codes, and how many share a scale.
_QUANTISATIONS: dict[str, tuple[DType, int]] = {
    "int8": (INT8, 128),
    "int4": (np.dtype(ml_dtypes.int4), 32),
}
#: A matrix with fewer elements, or with a shorter side, gains too little.
_LEAST_SIZE, _LEAST_SIDE = 1 << 14, 32
#: Quantising goes by pieces of about this many elements, which stay in the cache.
_PIECE = 1 << 17


def compress_weights(graph: Graph, kind: str | None) -> Graph:
    """The graph with "float16", "int8" or "int4" for constant matrices and embedding tables."""
    if kind is None:
        return graph
    done: dict[Node, Tensor | None] = {}

    def compressed(rows: Node) -> Tensor | None:
        if rows not in done:  # An embedding table may be the last layer's matrix too.
            done[rows] = _compress(rows, kind) if _is_worth_it(rows, kind) else None
        return done[rows]

    def rule(node: Node, uses: Uses) -> Replacement:
        if node.static or node.op not in ("matmul", "gather") or len(node.inputs) != 2:
            return None
        a, b = map(Tensor, node.inputs)
        if node.op == "matmul":
            rows = compressed(b.mT.node) if b.is_constant else None
            return None if rows is None else a @ rows.mT
        if node.params["axis"] != 0 or not a.is_constant or _gives_factors(node, uses):
            return None
        rows = compressed(a.node)
        return None if rows is None else ops.gather(rows, b)

    return rewrite(graph, [find_dequantize, rule])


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


def _gives_factors(gather: Node, uses: Uses) -> bool:
    """Whether its rows multiply activations, as rotary sines do. They are no embedding then."""
    start = uses.previous(gather)
    pending, seen = [] if start is None else [start], set[Node]()
    while pending:
        for reader in uses.graph.readers[pending.pop()]:
            if reader.op == "mul" and not any(source.static for source in reader.inputs):
                return True
            if (reader.op in VIEWS or reader.op in ("concat", "cast")) and reader not in seen:
                seen.add(reader)
                pending.append(reader)
    return False


def _compress(rows: Node, kind: str) -> Tensor:
    """Blocks lie along the rows, which are what is gathered or summed over."""
    if kind == "float16":
        return Tensor(rows).cast(FLOAT16, rounds=True).cast(rows.dtype)
    dtype, block = _QUANTISATIONS[kind]
    count, length = map(fixed, rows.shape)
    sources = (node.params["source"].name for node in ancestors([rows]) if node.op == "weight")
    name = next(sources, "constant")
    load = cache(lambda: _quantise(static_value(rows), dtype, block))
    codes = ops.weight(f"{name}.codes", dtype, rows.shape, lambda: load()[0])
    scales = ops.weight(f"{name}.scales", FLOAT32, (count, -(-length // block)), lambda: load()[1])
    return (codes.cast(FLOAT32) * repeated(scales, [1, block], rows.shape)).cast(rows.dtype)


def _quantise(rows: Array, dtype: DType, block: int) -> tuple[Array, Array]:
    """Codes and scales. A scale's sign gives its block's extreme the one code without a mirror."""
    (count, length), (low, high) = rows.shape, limits(dtype)
    blocks, step = -(-length // block), max(_PIECE // length, 16)
    codes, scales = np.empty(rows.shape, dtype), np.empty((count, blocks), FLOAT32)
    for start in range(0, count, step):
        piece = rows[start : start + step]
        values = np.zeros((len(piece), blocks * block), FLOAT32)
        values[:, :length] = piece
        values = values.reshape(-1, blocks, block)
        scale = np.take_along_axis(values, np.abs(values).argmax(-1, keepdims=True), -1) / low
        steps = np.rint(values / np.where(scale == 0, 1, scale)).clip(low, high)
        codes[start : start + step] = steps.reshape(len(piece), -1)[:, :length].astype(INT8)
        scales[start : start + step] = scale[..., 0]
    return codes, scales
