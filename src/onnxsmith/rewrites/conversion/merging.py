"""Core nodes of high rank, computed on tensors in which neighbouring axes are merged.

Such a tensor is held in any shape that keeps its elements in order, so each rule views it as it
needs, and those views cost nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from onnxsmith.core import composites, ops
from onnxsmith.core.composite import Composite
from onnxsmith.core.graph import Kind, Node, TensorType, ancestors
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.errors import UnsupportedError
from onnxsmith.shapes import Dim, Shape, product

Shapes = list[Shape]


def merged_shapes(result: Shape, operands: Sequence[Shape]) -> tuple[Shape, Shapes]:
    """The fewest axes on which the operands broadcast to the result as they do now."""
    padded = [(1,) * (len(result) - len(shape)) + shape for shape in operands]
    columns = [column for column in zip(result, *padded) if column[0] != 1]
    if any(size not in (1, column[0]) for column in columns for size in column):
        raise UnsupportedError("whether an axis is broadcast depends on its size")
    runs = itertools.groupby(columns, lambda column: [size == 1 for size in column])
    merged = [tuple(map(product, zip(*run))) for _, run in runs]
    whole, *parts = (tuple(column[i] for column in merged) for i in range(1 + len(operands)))
    return whole, parts


def around(shape: Shape, start: int, end: int | None = None) -> tuple[Dim, Dim, Dim]:
    """The sizes before some axes, of them, and after them."""
    end = start + 1 if end is None else end
    return product(shape[:start]), product(shape[start:end]), product(shape[end:])


class Merger:
    """Adds to the current builder what computes its nodes within a rank."""

    def __init__(self, max_rank: int) -> None:
        self._limit = max_rank
        self._held: dict[Node, Tensor] = {}

    def within_rank(self, x: Tensor) -> Tensor:
        """The tensor itself if its rank allows that, or else its elements in fewer axes."""
        for node in ancestors([x.node]):
            if node not in self._held:
                self._held[node] = self._compute(node)
        return self._held[x.node]

    def _compute(self, node: Node) -> Tensor:
        types = [type for item in (node, *node.inputs) for type in item.result_types]
        if all(len(type.shape) <= self._limit for type in types):
            inputs = tuple(self._held[source].node for source in node.inputs)
            return Tensor(node) if inputs == node.inputs else _again(node, *map(Tensor, inputs))
        if not isinstance(node.type, TensorType):
            raise UnsupportedError("its loop or its branches need a higher rank")
        if node.op == "sizes":
            result = emit("sizes", **{**node.params, "shape": (node.type.size,)})
        elif node.static:
            result = ops.constant(Tensor(node).value().ravel())
        elif rule := _RULES.get("elementwise" if node.primitive.elementwise else node.kind):
            result = rule(self, node)
        elif isinstance(node.primitive, Composite):
            inlined = composites.inline(node)
            assert isinstance(inlined, Tensor)
            result = self.within_rank(inlined)
        else:
            raise UnsupportedError("it has no form of a lower rank")
        return result.reshape(node.shape) if len(node.shape) <= self._limit else result

    def _view(self, x: Node | Tensor, shape: Sequence[Dim]) -> Tensor:
        if len(shape) > self._limit:
            raise UnsupportedError(f"it needs rank {len(shape)} at least")
        return (x if isinstance(x, Tensor) else self._held[x]).reshape(shape)

    def _flat(self, node: Node) -> Tensor:
        return self._held[node].reshape([node.tensor_type.size])

    def _reshape(self, node: Node) -> Tensor:
        return self._held[node.inputs[0]]

    def _elementwise(self, node: Node) -> Tensor:
        sources = list(map(_before_broadcast, node.inputs))
        whole, parts = merged_shapes(node.shape, [source.shape for source in sources])
        if len(whole) > self._limit:
            return _again(node, *map(self._flat, node.inputs))
        return _again(node, *(self._view(*x).broadcast_to(whole) for x in zip(sources, parts)))

    def _broadcast(self, node: Node) -> Tensor:
        whole, (part,) = merged_shapes(node.shape, [node.inputs[0].shape])
        x, have = self._held[node.inputs[0]], list(part)
        if len(whole) <= self._limit:
            return x.reshape(part).broadcast_to(whole)
        for axis in (axis for axis, size in enumerate(whole) if size != part[axis]):
            x, have[axis] = self._view(x, around(tuple(have), axis)), whole[axis]
            x = x.broadcast_to(around(tuple(have), axis))
        return x

    def _transpose(self, node: Node) -> Tensor:
        x = self._held[node.inputs[0]]
        shape, order = _merged_permutation(node.inputs[0].shape, node.params["order"])
        while len(shape) > self._limit:
            # Bring forward the first axis that is out of place, past those in its way.
            place = next(place for place, axis in enumerate(order) if axis != place)
            axis, axes = order[place], range(len(shape))
            end = axis + 1 if self._limit > 3 else len(shape)
            step = [*axes[:place], *axes[axis:end], *axes[place:axis], *axes[end:]]
            blocks, swap = _merged_permutation(shape, step)
            x = self._view(x, blocks).transpose(swap)
            moved = tuple(shape[axis] for axis in step)
            shape, order = _merged_permutation(moved, [step.index(axis) for axis in order])
        return x.reshape(shape).transpose(order)

    def _axis_by_axis(self, node: Node, change: Callable[[Tensor, int], Tensor]) -> Tensor:
        """`change` gets each axis in turn, as the middle one of three."""
        x, have = self._held[node.inputs[0]], list(node.inputs[0].shape)
        for axis, size in enumerate(node.shape):
            if (
                changed := change(view := self._view(x, around(tuple(have), axis)), axis)
            ) is not view:
                x, have[axis] = changed, size
        return x

    def _slice(self, node: Node) -> Tensor:
        def cut(x: Tensor, axis: int) -> Tensor:
            row = node.params["starts"][axis], node.shape[axis], node.params["steps"][axis]
            return x if row == (0, x.shape[1], 1) else x.narrow(1, *row)

        return self._axis_by_axis(node, cut)

    def _pad(self, node: Node) -> Tensor:
        def pad(x: Tensor, axis: int) -> Tensor:
            before, after = ([0, node.params[side][axis], 0] for side in ("before", "after"))
            fill = self._held[node.inputs[1]]
            return x if before == after == [0, 0, 0] else ops.pad(x, before, after, fill)

        return self._axis_by_axis(node, pad)

    def _reduce(self, node: Node) -> Tensor:
        (source,) = node.inputs
        whole, (kept,) = merged_shapes(source.shape, [node.shape])
        x, have = self._held[source], list(whole)
        for axis in (axis for axis, size in enumerate(kept) if size == 1):
            x = self._view(x, around(tuple(have), axis))
            x, have[axis] = ops.reduce(node.params["combine"], x, 1, keepdims=True), 1
        return x

    def _along_axis(self, node: Node) -> Tensor:
        views = [self._view(x, around(x.shape, node.params["axis"])) for x in node.inputs]
        if views[0].shape[2] == 1:  # Some readers take a softmax along the last axis only.
            views = [x.reshape(x.shape[:2]) for x in views]
        if isinstance(node.kind, str):
            return _again(node, *views, axis=1)
        result: Tensor = node.kind(*views, axis=1)
        return result

    def _offsets(self, indices: Sequence[Node], sizes: Shape) -> Tensor:
        """One index into several axes that are taken as one."""
        if len(indices) == 1:
            return self._flat(indices[0])
        parts = [self._flat(index) % size for index, size in zip(indices, sizes)]
        offsets = parts[0]
        for part, size in zip(parts[1:], sizes[1:]):
            offsets = offsets * size + part
        return offsets

    def _gather(self, node: Node) -> Tensor:
        (x, *indices), axis = node.inputs, node.params["axis"]
        table = self._view(x, around(x.shape, axis, axis + len(indices)))
        return ops.gather(table, self._offsets(indices, x.shape[axis:]), axis=1)

    def _scatter(self, node: Node) -> Tensor:
        x, updates, *indices = node.inputs
        offsets, (_, rows, width) = (
            self._offsets(indices, x.shape),
            around(x.shape, 0, len(indices)),
        )
        operands = self._view(x, [rows, width]), self._view(updates, [offsets.size, width])
        return ops.scatter(*operands, offsets, combine=node.params["combine"])

    def _matmul(self, node: Node) -> Tensor:
        sources = list(map(_before_broadcast, node.inputs))
        batch, parts = merged_shapes(node.shape[:-2], [x.shape[:-2] for x in sources])
        are_matrices = all(x.shape[-2:] == y.shape[-2:] for x, y in zip(sources, node.inputs))
        if len(batch) + 2 > self._limit or not are_matrices:
            sources = list(node.inputs)
            parts = [(product(x.shape[:-2]),) for x in sources]
        parts = [() if product(part) == 1 else part for part in parts]
        a, b = (self._view(x, (*part, *x.shape[-2:])) for x, part in zip(sources, parts))
        return a @ b


_RULES: dict[Kind, Callable[[Merger, Node], Tensor]] = {
    "elementwise": Merger._elementwise,
    "bitcast": Merger._elementwise,
    "reshape": Merger._reshape,
    "broadcast": Merger._broadcast,
    "transpose": Merger._transpose,
    "slice": Merger._slice,
    "pad": Merger._pad,
    "reduce": Merger._reduce,
    "gather": Merger._gather,
    "scatter": Merger._scatter,
    "matmul": Merger._matmul,
    **dict.fromkeys(["concat", "argreduce", "cumulative", "argsort"], Merger._along_axis),
    composites.softmax: Merger._along_axis,
    composites.log_softmax: Merger._along_axis,
}


def _again(node: Node, *inputs: Tensor, **params: object) -> Tensor:
    return emit(node.primitive, *inputs, **{**node.params, **params})


def _before_broadcast(node: Node) -> Node:
    return node.inputs[0] if node.op == "broadcast" else node


def _merged_permutation(shape: Shape, order: Sequence[int]) -> tuple[Shape, list[int]]:
    """The same transposition without axes of size 1, and with those merged that move together."""
    long = [axis for axis, size in enumerate(shape) if size != 1]
    moved = enumerate(long.index(axis) for axis in order if axis in long)
    runs = itertools.groupby(moved, lambda item: item[1] - item[0])
    blocks = [[long[axis] for _, axis in run] for _, run in runs]
    ordered = sorted(blocks)
    sizes = tuple(product(shape[axis] for axis in block) for block in ordered)
    return sizes, list(map(ordered.index, blocks))
