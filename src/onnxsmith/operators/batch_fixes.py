"""Which operands of a node were written for the old batch size."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxsmith.core.contents import dims_of
from onnxsmith.core.tensor import Tensor
from onnxsmith.operators.batches import BATCH, Fix, Move, Repeat, Rescale
from onnxsmith.shapes import Dim, Shape, exact_div, product, symbols_of

RECURRENT = "GRU", "LSTM", "RNN"
_BROADCASTING = frozenset(
    [
        "Add",
        "And",
        "Div",
        "Equal",
        "Greater",
        "GreaterOrEqual",
        "Less",
        "LessOrEqual",
        "Max",
        "Mean",
        "Min",
        "Mul",
        "Or",
        "Pow",
        "PRelu",
        "Sub",
        "Sum",
        "Where",
        "Xor",
    ]
)
#: The operand that lists sizes, or bounds that are sizes.
_SIZES = {"Expand": 1, "Reshape": 1, "Resize": 3, "Slice": 2}


class Place(NamedTuple):
    """Where the batch lies in a tensor."""

    #: At the old batch size.
    shape: Shape
    axis: int
    #: If that axis is a merger of several, the size of those before the batch.
    outer: Dim

    @property
    def size(self) -> Dim:
        return self.shape[self.axis]

    @property
    def before(self) -> Dim:
        return product(self.shape[: self.axis]) * self.outer

    def moved_behind(self, size: Dim) -> tuple[int, ...] | None:
        """The order of axes in which those before the batch have this size."""
        others = [axis for axis in range(len(self.shape)) if axis != self.axis]
        for count in range(len(self.shape)):
            if product(self.shape[axis] for axis in others[:count]) == size:
                return *others[:count], self.axis, *others[count:]
        return None


def find_fixes(
    node: ir.Node, operands: Mapping[int, Tensor], places: Mapping[int, Place], old: int
) -> Iterator[Fix]:
    """`places` has the operands that hold the batch."""
    if 0 in places and (position := _SIZES.get(node.op_type, -1)) in operands:
        sizes = _listed(operands[position])
        if not sizes or BATCH in symbols_of(sizes):
            return
        if node.op_type == "Reshape":
            yield from _reshape_fixes(node, places[0], sizes, old)
        elif (index := _entry_of_batch(node, operands, places[0], sizes)) is not None:
            yield Rescale(position, index)
    elif (place := next(iter(places.values()))).outer == 1:
        for position, axis in _axes_of_items(node, operands, places):
            x = None if position in places else operands.get(position)
            fits = x is not None and 0 <= axis < x.rank and x.shape[axis] == place.size
            if x is not None and fits and _has_equal_items(x, axis, old):
                yield Repeat(position, axis)


def _listed(x: Tensor) -> list[Dim]:
    return [] if (known := dims_of(x.node)) is None else list(known.flat)


def _entry_of_batch(
    node: ir.Node, operands: Mapping[int, Tensor], place: Place, sizes: Sequence[Dim]
) -> int | None:
    """Where an Expand, a Resize or a Slice asks for all of the batch's axis, by its size."""
    rank = len(place.shape)
    axes: Sequence[Dim] = node.attributes.get_ints("axes") or range(rank)
    if node.op_type == "Expand":
        axes = range(rank - len(sizes), rank) if place.size != 1 else ()
    elif node.op_type == "Slice" and 3 in operands:
        axes = _listed(operands[3])
    own = place.axis, place.axis - rank if node.op_type != "Expand" else None
    index = next((i for i, axis in enumerate(axes[: len(sizes)]) if axis in own), None)
    if index is None or sizes[index] != place.size:
        return None
    starts_and_steps = (_listed(operands[i])[index : index + 1] for i in (1, 4) if i in operands)
    is_whole = node.op_type != "Slice" or [*starts_and_steps] in ([[0]], [[0], [1]])
    return index if is_whole else None


def _axes_of_items(
    node: ir.Node, operands: Mapping[int, Tensor], places: Mapping[int, Place]
) -> Iterator[tuple[int, int]]:
    """The operands that have a part for each item, with the axis along which those lie."""
    op_type, (first, place) = node.op_type, next(iter(places.items()))
    rank = len(place.shape)
    if op_type in RECURRENT:
        if place.axis == batch_axis(node):
            yield from ((4, 0), (5, place.axis), (6, place.axis))
        return
    if op_type in ("Concat", "GatherElements", "ScatterElements"):
        is_parallel = node.attributes.get_int("axis", 0) % rank != place.axis
    elif op_type == "GridSample":
        is_parallel = place.axis == 0
    elif op_type == "Gemm":
        if (first, place.axis) == (0, node.attributes.get_int("transA", 0)) and place.size != 1:
            yield from [(2, operands[2].rank - 2)] if 2 in operands else ()
        return
    else:  # An operand of size 1 broadcasts as it is.
        is_stack = op_type == "MatMul" and place.axis < rank - 2
        is_parallel = (op_type in _BROADCASTING or is_stack) and place.size != 1
    if is_parallel:
        yield from ((position, place.axis + x.rank - rank) for position, x in operands.items())


def _has_equal_items(x: Tensor, axis: int, count: int) -> bool:
    if count == 1:
        return True
    if not x.is_constant or (values := x.value()).shape[axis] % count:
        return False
    first, *others = np.split(values, count, axis)
    return all(np.array_equal(first, other) for other in others)


def _reshape_fixes(node: ir.Node, place: Place, sizes: Sequence[Dim], old: int) -> Iterator[Fix]:
    if (new := _resolved(place.shape, sizes)) is None:
        return
    axis = _reshaped_axis(place, new, old)
    if place.size == 1 and (axis is None or new[axis] != 1):
        layers = [x for x in node.outputs[0].consumers() if x.op_type in RECURRENT]
        own = batch_axis(layers[0]) if layers else 0
        if new[own : own + 1] == (1,) and (order := place.moved_behind(product(new[:own]))):
            axis = own
            yield Move(0, order)
    if axis is not None and sizes[axis] not in (0, -1):
        yield Rescale(1, axis)


def batch_axis(recurrent: ir.Node) -> int:
    return 0 if recurrent.attributes.get_int("layout", 0) else 1


def _reshaped_axis(place: Place, new: Shape, batch: int) -> int | None:
    """The axis of a Reshape's result that the batch went to at its old size."""
    fitting = []
    for axis, size in enumerate(new):
        outer = exact_div(place.before, product(new[:axis]))
        if outer is not None and exact_div(size, outer * batch) is not None:
            fitting.append(axis)
    # A batch of 1 fits an axis of its own, the end of one axis and the start of the next.
    if ones := [axis for axis in fitting if new[axis] == 1]:
        earlier = place.shape[: place.axis][::-1] if place.size == 1 else ()
        skipped = next((i for i, size in enumerate(earlier) if size != 1), len(earlier))
        return ones[min(skipped, len(ones) - 1)]
    if len(fitting) > 1 and fitting[-1] == len(new) - 1:
        return fitting[0]  # The last axis is the features.
    return fitting[-1] if fitting else None


def _resolved(have: Shape, sizes: Sequence[Dim]) -> Shape | None:
    """A Reshape's sizes without 0 and -1."""
    new = [have[i] if size == 0 and i < len(have) else size for i, size in enumerate(sizes)]
    if -1 in new:
        if (rest := exact_div(product(have), -product(new))) is None:
            return None
        new[new.index(-1)] = rest
    return tuple(new)
