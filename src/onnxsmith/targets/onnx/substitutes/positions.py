"""Indexing, and what works along axes."""

from __future__ import annotations

from functools import reduce

from onnxsmith.core import composites, ops
from onnxsmith.core.composites import conv, pool
from onnxsmith.core.control import Iteration, loop
from onnxsmith.core.dtypes import INT32, INT64, is_float, limits
from onnxsmith.core.graph import Node
from onnxsmith.core.primitives import VIEWS, identity
from onnxsmith.core.tensor import Tensor, elementwise
from onnxsmith.shapes import Dim, bounds, product
from onnxsmith.targets.onnx.substitutes.registry import only_if, substitute

#: Past this many elements, a table of every update against every row gives way to a loop.
_TABLE_LIMIT = 2**22


# Positions.


@substitute("iota")
def _iota(node: Node) -> Tensor:
    return loop(lambda step, _: Iteration([], [step]), [], trips=node.params["size"])[1][0]


@substitute("slice")
def _slice(node: Node, x: Tensor) -> Tensor:
    rows = zip(node.params["starts"], node.params["steps"], node.shape)
    for axis, (start, step, count) in enumerate(rows):
        if (start, step, count) != (0, 1, x.shape[axis]):
            x = ops.gather(x, ops.iota(count) * step + start, axis=axis)
    return x


@substitute("pad")
def _pad(node: Node, x: Tensor, fill: Tensor) -> Tensor:
    for axis, counts in enumerate(zip(node.params["before"], node.params["after"])):
        before, after = (
            fill.broadcast_to([*x.shape[:axis], n, *x.shape[axis + 1 :]]) for n in counts
        )
        x = ops.concat([before, x, after], axis)
    return x


def _is_natural(node: Node, depth: int = 12) -> bool:
    """Whether no element can be negative."""
    if node.op == "constant":
        return bool((node.params["value"].array >= 0).all())
    if node.op == "sizes":
        return all(bounds(dim)[0] >= 0 for dim in node.params["values"])
    if node.op in ("iota", "argsort", "argreduce", "nonzero"):
        return True
    inner = (depth > 0 and _is_natural(source, depth - 1) for source in node.inputs)
    if node.op in ("add", "mul", "div", "min", "concat", *VIEWS):
        return all(inner)
    return node.op == "max" and any(inner)


def _offsets(
    nodes: tuple[Node, ...], indices: tuple[Tensor, ...], sizes: tuple[Dim, ...]
) -> Tensor:
    """One index into the axes taken as one."""
    offset = None
    for node, index, size in zip(nodes, indices, sizes):
        if not _is_natural(node):
            index = index + (index < 0).cast(INT64) * size
        offset = index if offset is None else offset * size + index
    assert offset is not None
    return offset


@substitute("gather")
def _gather(node: Node, x: Tensor, *indices: Tensor) -> Tensor:
    only_if(len(indices) > 1)
    first, last = node.params["axis"], node.params["axis"] + len(indices)
    offsets = _offsets(node.inputs[1:], indices, x.shape[first:last])
    merged = x.reshape([*x.shape[:first], product(x.shape[first:last]), *x.shape[last:]])
    return ops.gather(merged, offsets, axis=first)


@substitute("scatter")
def _scatter(node: Node, x: Tensor, updates: Tensor, *indices: Tensor) -> Tensor:
    combine, depth = node.params["combine"], len(indices)
    rows, width, count = product(x.shape[:depth]), product(x.shape[depth:]), indices[0].size
    offsets = _offsets(node.inputs[2:], indices, x.shape).reshape([count])
    table, updates = x.reshape([rows, width]), updates.reshape([count, width])
    places = ops.iota(rows)[:, None]
    if not isinstance(size := rows * count * width, int) or not 0 < size <= _TABLE_LIMIT:

        def write_one(step: Tensor, state: list[Tensor]) -> Iteration:
            update = ops.gather(updates, step)
            update = elementwise(combine, state[0], update) if combine else update
            return Iteration([ops.where(places == ops.gather(offsets, step), update, state[0])])

        return loop(write_one, [table], trips=count)[0][0].reshape(x.shape)
    hits = places == offsets
    if combine:
        spread = ops.where(hits[..., None], updates, identity(combine, x.dtype))
        return elementwise(combine, table, ops.reduce(combine, spread, 1)).reshape(x.shape)
    last = ops.max(hits.cast(INT32) * (ops.iota(count) + 1).cast(INT32), 1)
    written = ops.gather(updates, ops.maximum(last - 1, 0))
    return ops.where(last[:, None] > 0, written, table).reshape(x.shape)


@substitute("nonzero")
def _nonzero(node: Node, flags: Tensor) -> Tensor:
    def look(step: Tensor, state: list[Tensor]) -> Iteration:
        found = ops.gather(flags, step).cast(INT64).dim(0)
        return Iteration([ops.concat([state[0], step.broadcast_to([found])])])

    return loop(look, [ops.constant([], INT64)], trips=flags.size)[0][0]


# Along axes.


@substitute("cumulative")
def _cumulative(node: Node, x: Tensor) -> Tensor:
    """Each round combines every element with the one that is twice as far back as before."""
    axis, combine = node.params["axis"], node.params["combine"]
    size, positions = x.shape[axis], ops.positions(x.shape, axis)

    def round(x: Tensor, distance: Tensor | int) -> Tensor:
        earlier = ops.gather(x, ops.maximum(ops.iota(size) - distance, 0), axis=axis)
        return ops.where(positions < distance, x, elementwise(combine, earlier, x))

    if isinstance(size, int):
        return reduce(round, [2**k for k in range(max(size - 1, 0).bit_length())], x)

    def step(_: Tensor, state: list[Tensor]) -> Iteration:
        return Iteration([round(*state), state[1] * 2], proceed=state[1] * 2 < size)

    return loop(step, [x, ops.constant(1, INT64)])[0][0]


@substitute("reduce")
def _reduce(node: Node, x: Tensor) -> Tensor:
    """Small integers have no reductions of their own."""
    combine, axes = node.params["combine"], node.params["axes"]
    only_if(not is_float(x.dtype) and x.dtype.itemsize < 4)
    result = ops.reduce(combine, x.cast(INT32), axes, keepdims=True)
    if combine in ("min", "max"):  # Of no elements, they give the limits of the wider type.
        result = ops.clamp(result, *limits(x.dtype))
    return result.cast(x.dtype)


@substitute("matmul")
def _matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return ops.sum(a[..., None] * b[..., None, :, :], -2)


@substitute(composites.conv, composites.pool)
def _padded_first(node: Node, x: Tensor, *weights: Tensor) -> Tensor:
    """For pads that an attribute cannot hold."""
    before, after = node.params["before"], node.params["after"]
    only_if(any(pad != 0 for pad in (*before, *after)))
    fill = identity(node.params.get("combine", "add"), x.dtype)
    padded = ops.pad(x, [0, 0, *before], [0, 0, *after], fill)
    params = {**node.params, "before": (0,) * len(before), "after": (0,) * len(after)}
    return conv(padded, *weights, **params) if weights else pool(padded, **params)
