"""Constants that are made from fewer bits.

Folding them would inflate them to float32. Targets read them with `as_compressed` instead, and
tables are gathered from first and expanded afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxsmith.core import composites, ops
from onnxsmith.core.composites.quantisation import spread
from onnxsmith.core.contents import uncarried
from onnxsmith.core.dtypes import FLOAT32, HALVES, INT8, INT64, DType, convert, is_integer, limits
from onnxsmith.core.graph import Node
from onnxsmith.core.primitives import VIEWS, viewed
from onnxsmith.core.tensor import Tensor, emit, fixed
from onnxsmith.passes.driver import Replacement, Uses, on
from onnxsmith.passes.patterns import number
from onnxsmith.passes.quantisers import parameters, widened_codes
from onnxsmith.shapes import Shape
from onnxsmith.shapes.axes import merged_axes

#: With fewer codes to a scale than this, the scales are the greater part.
LEAST_BLOCK = 4
#: Elements that are tested at a time, since the first few mostly settle it.
_PIECE = 1 << 16


@dataclass(frozen=True)
class Compressed:
    """`(codes - zero) * scale`, all of one shape. Codes that are floats stand for themselves."""

    codes: Tensor
    zero: Tensor
    scale: Tensor
    #: Whether the model allows what multiplies these to be rounded to 16 bits.
    is_tolerant: bool = False

    @property
    def is_quantised(self) -> bool:
        return is_integer(self.codes.dtype)

    @property
    def bits(self) -> int:
        """How many a code needs."""
        if not self.is_quantised:
            return 16
        source = viewed(self.codes.node)
        low, high = limits(source.dtype)
        mask = number(source.inputs[1]) if source.op == "and" and low == 0 else None
        return int(mask or high - low).bit_length()

    def block(self, axis: int) -> int:
        """How many codes along the axis share their parameters; 0 if all do."""
        return math.gcd(run_length(self.zero.node, axis), run_length(self.scale.node, axis))


def as_compressed(node: Node) -> Compressed | None:
    """Reads a float constant that is 16-bit floats, or dequantised from 8 bits or fewer."""
    if not node.static or node.dtype not in (FLOAT32, *HALVES) or 0 in node.shape:
        return None
    if node.op in VIEWS:
        if (inner := as_compressed(node.inputs[0])) is None:
            return None
        parts = inner.codes, inner.zero, inner.scale
        codes, zero, scale = (emit(node.op, part, **node.params) for part in parts)
        return Compressed(codes, zero, scale, inner.is_tolerant)
    if found := _dequantised(node):
        return found
    source = node.inputs[0] if node.op == "cast" else node
    # Weights that are computed with as they are need not be rounded to the narrow type first.
    if node.dtype in HALVES and (found := _dequantised(source)):
        return found
    if uncarried(node) is not node:
        return None
    halves = next((x for x in (node, source) if x.dtype in HALVES), None)
    return None if halves is None else _unscaled(halves)


def _dequantised(node: Node) -> Compressed | None:
    if (codes := widened_codes(node)) is not None:
        return _unscaled(codes)
    if node.kind is not composites.dequantize:
        return None
    codes = node.inputs[0]
    if not is_integer(codes.dtype) or codes.dtype.itemsize > 1:
        return None
    scale, zero = (x.cast(FLOAT32).broadcast_to(node.shape) for x in parameters(node))
    return Compressed(Tensor(codes), zero, scale, node.params["tolerant"])


def _unscaled(codes: Node) -> Compressed:
    zero, scale = (ops.full(codes.shape, value, FLOAT32) for value in (0, 1))
    return Compressed(Tensor(codes), zero, scale)


def side_by_side(matrix: Node) -> list[Tensor]:
    """The matrices that `merge_siblings` has joined, or else this one."""
    if matrix.op != "concat" or matrix.params["axis"] != 1:
        return [Tensor(matrix)]
    return [piece for source in matrix.inputs for piece in side_by_side(source)]


def run_length(node: Node, axis: int) -> int:
    """The length of the runs in which a constant repeats along an axis; 0 if it does throughout.

    It goes by how the node is made, and reads no weight. The last run may be short.
    """
    if node.shape[axis] == 1 or number(node) is not None:
        return 0
    if node.op not in VIEWS and node.op != "cast":
        return 1
    (source,) = node.inputs
    if node.op == "transpose":
        return run_length(source, node.params["order"][axis])
    if node.op == "slice":
        start, step = node.params["starts"][axis], node.params["steps"][axis]
        run = run_length(source, axis)
        return run and (math.gcd(run, start) if step == 1 else 1)
    if node.op != "reshape":
        at = axis + len(source.shape) - len(node.shape)
        return run_length(source, at) if at >= 0 else 0
    if (groups := merged_axes(source.shape, node.shape)) is None:
        return 1
    inner = 1
    for at in reversed(groups[axis]):
        size = fixed(source.shape[at])
        if run := run_length(source, at):
            return inner * (run if inner * size == node.shape[axis] else math.gcd(run, size))
        inner *= size
    return 0


def one_of_each(parameter: Tensor, runs: Sequence[int]) -> Tensor:
    """The first element of each run, along every axis, as float32."""
    for axis, run in enumerate(runs):
        parameter = parameter.slice(axis, None, None, run or fixed(parameter.shape[axis]))
    return parameter.cast(FLOAT32)


def narrowed(values: Tensor, dtypes: Sequence[DType]) -> Tensor:
    """A constant in the first of these types that holds it exactly, if one does."""
    array = values.value()
    pieces = np.array_split(array, 1 + array.size // _PIECE)
    with np.errstate(all="ignore"):
        exact = (t for t in dtypes if all(np.array_equal(convert(x, t), x) for x in pieces))
        return values.cast(next(exact, values.dtype), rounds=True)


def repeated(parameter: Tensor, runs: Sequence[int], shape: Shape) -> Tensor:
    """Undoes `one_of_each`."""
    for axis, run in enumerate(runs):
        if run > 1:
            parameter = spread(parameter, shape, axis, run)
    return parameter.broadcast_to(shape)


@on("gather")
def gather_before_expanding(node: Node, uses: Uses) -> Replacement:
    """Take the codes and their parameters from the table, and expand only those."""
    if node.static or len(node.inputs) != 2 or (table := as_compressed(node.inputs[0])) is None:
        return None
    index, axis, shape = Tensor(node.inputs[1]), node.params["axis"], table.codes.shape
    if not table.is_quantised:
        widens = table.codes.dtype != node.dtype
        return ops.gather(table.codes, index, axis=axis).cast(node.dtype) if widens else None
    if math.prod(table.block(at) or fixed(size) for at, size in enumerate(shape)) < LEAST_BLOCK:
        return None

    def taken(parameter: Tensor) -> Tensor:
        runs = [run_length(parameter.node, at) for at in range(len(shape))]
        values, size = one_of_each(parameter, runs), shape[axis]
        values = narrowed(values, [INT8, *HALVES]) if runs[axis] else values
        if runs[axis] == 0:
            values = values.squeeze(axis).unsqueeze(*range(axis, axis + index.rank))
        elif runs[axis] == 1:
            values = ops.gather(values, index, axis=axis)
        else:  # The gather of the codes reports a bad index.
            wide = index.cast(INT64)
            place = ops.clamp(ops.where(wide < 0, wide + size, wide), 0, size - 1)
            values = ops.gather(values, place / runs[axis], axis=axis)
        runs[axis : axis + 1] = [1] * index.rank
        return repeated(values.cast(FLOAT32), runs, node.shape)

    codes = ops.gather(table.codes, index, axis=axis)
    return composites.dequantize(codes, taken(table.scale), taken(table.zero)).cast(node.dtype)
