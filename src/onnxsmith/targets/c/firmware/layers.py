"""Products and convolutions as nodes of two kernels, with weights packed for the processor.

A product is a convolution with one tap. The kernels see int8 codes as they are: the zero point is
taken out afterwards as `zero * sum(weights)`, a constant that requantising absorbs.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, INT8, INT16, INT32, Array, DType, limits
from onnxsmith.core.evaluator import carried_value
from onnxsmith.core.graph import Node, TensorType
from onnxsmith.core.tensor import Tensor, as_tensor, emit, fixed
from onnxsmith.passes.compressed import LEAST_BLOCK, as_compressed, one_of_each
from onnxsmith.passes.patterns import unbroadcast
from onnxsmith.passes.quantised import centred_codes
from onnxsmith.schedule.block import Block, kernel, storage_type
from onnxsmith.schedule.steps import Arguments, Call, plain_epilogue
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Layout
from onnxsmith.targets.c.firmware.signs import signed
from onnxsmith.targets.c.firmware.tiles import Tile, dense_tile, filter_tile
from onnxsmith.targets.c.target import Target

#: A depthwise filter keeps a pointer for each tap on the stack.
_MOST_TAPS = 64
Sizes = tuple[int, ...]


class Window(NamedTuple):
    """Each field has a number for each spatial axis."""

    positions: Sizes
    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    before: Sizes

    def patches(self, image: Layout) -> Layout:
        """[batch, *positions, *kernel, channels] of a channels-last image, ignoring its edges."""
        batch, *spatial, channel = image.strides
        steps = (n * stride for n, stride in zip(self.strides + self.dilations, spatial * 2))
        return Layout(
            (image.shape[0], *self.positions, *self.kernel, image.shape[-1]),
            (batch, *steps, channel),
            image.offset - sum(n * stride for n, stride in zip(self.before, spatial)),
        )

    def leaves(self, axis: int, size: int) -> bool:
        """Whether a tap falls outside an axis of this size."""
        positions, taps, stride, dilation, before = (field[axis] for field in self)
        return before > 0 or (positions - 1) * stride + (taps - 1) * dilation - before >= size


@dataclass(frozen=True)
class Coding:
    """Float weights that stay `(code - zero) * scale` in flash."""

    #: How many codes along the depth have one scale.
    block: int
    #: Whether the codes of two columns share a byte.
    nibbles: bool
    #: None if each scale is followed by its own.
    zero: float | None


@dataclass(frozen=True)
class Layer(Arguments):
    converts = True

    #: [batch, *spatial, channels]
    input: View
    #: A pixel of what lies outside the image, if a window gets there.
    padding: View | None
    weights: View
    window: Window
    tile: Tile


@dataclass(frozen=True)
class Depthwise(Layer):
    """The weights are [channels/columns, taps, columns]."""


@dataclass(frozen=True)
class Dense(Layer):
    """Copies the windows of a tile's pixels into `scratch`, and multiplies those patches.

    The weights are [groups, panels, steps, columns, values in a step].
    """

    groups: int
    scratch: View
    coding: Coding | None = None
    #: [groups, panels, blocks, scale and zero point, columns]
    scales: View | None = None


class _Operands(NamedTuple):
    """A layer in the kernels' terms."""

    image: Tensor
    #: [outputs, *kernel, channels of a group]
    weights: Tensor
    window: Window
    groups: int = 1


def matmul(node: Node, target: Target) -> Tensor | None:
    """A product with one constant matrix."""
    x, w = Tensor(node.inputs[0]), Tensor(unbroadcast(node.inputs[1]))
    if x.is_constant and node.dtype != INT32:
        return (Tensor(node.inputs[1]).mT @ x.mT).mT
    if not _is_sized(node) or not w.is_constant or w.shape[-2:] != node.inputs[1].shape[-2:]:
        return None
    depth, columns = map(fixed, w.shape[-2:])
    if w.size != depth * columns:
        return None
    is_merged = w.node.op == "concat" and w.node.params["axis"] == w.rank - 1
    if is_merged and any(map(as_compressed, w.node.inputs)):  # Each has its own scales.
        return ops.concat([x @ Tensor(part) for part in w.node.inputs], -1)
    rows = fixed(x.size) // depth
    matrix = w.reshape([depth, columns]).mT.reshape([columns, 1, depth])

    def arrange(left: Tensor) -> _Operands:
        window = Window((rows,), (1,), (1,), (1,), (0,))
        return _Operands(left.reshape([1, rows, depth]), matrix, window)

    if storage_type(node.dtype) == FLOAT32:
        return _float_sums(arrange(x), target).reshape(node.shape)
    if (found := _codes(node, matrix)) is None or found[1].shape[-1:] not in ((), (1,)):
        return None
    codes, zero = found
    sums = _integer_sums(arrange(codes), as_tensor(0, INT8), target).reshape(node.shape)
    return sums - zero * _totals(matrix)


def conv(node: Node, target: Target) -> Tensor | None:
    x, w, *biases = map(Tensor, node.inputs)
    if not _is_sized(node) or not w.is_constant:
        return None
    steps = (node.params[key] for key in ("strides", "dilations", "before"))
    window = Window(*(tuple(map(fixed, row)) for row in (node.shape[2:], w.shape[2:], *steps)))
    spatial = range(1, x.rank - 1)

    def arrange(image: Tensor) -> _Operands:
        return _Operands(image.move_axis(1, -1), w.move_axis(1, -1), window, node.params["groups"])

    if storage_type(node.dtype) == FLOAT32:
        sums = _float_sums(arrange(x), target).move_axis(-1, 1)
    elif (found := _codes(node, w)) and found[1].size == 1:
        zero = found[1].reshape([])
        sums = _integer_sums(arrange(found[0]), zero.cast(INT8), target).move_axis(-1, 1)
        sums -= (zero * _totals(w)).unsqueeze(*spatial)
    else:
        return None
    return sum((bias.unsqueeze(*spatial) for bias in biases), sums)


def _is_sized(node: Node) -> bool:
    return all(isinstance(n, int) and n > 0 for x in (node, *node.inputs) for n in x.shape)


def _codes(node: Node, weights: Tensor) -> tuple[Tensor, Tensor] | None:
    """The first operand of an integer layer as int8, and its zero point."""
    if node.dtype != INT32 or (found := centred_codes(node.inputs[0])) is None:
        return None
    codes, zero = signed(found[0]), found[1] - (limits(found[0].dtype)[0] + 128)
    pads = node.op != "matmul" and zero.is_constant
    if not _fits(weights.value(), INT16) or (pads and not _fits(zero.value(), INT8)):
        return None
    return codes, zero


def _fits(values: Array, dtype: DType) -> bool:
    low, high = limits(dtype)
    return bool(low <= values.min() and values.max() <= high)


def _totals(weights: Tensor) -> Tensor:
    return ops.constant(weights.value().reshape(fixed(weights.shape[0]), -1).sum(1), INT32)


def _integer_sums(layer: _Operands, fill: Tensor, target: Target) -> Tensor:
    values = layer.weights.value().reshape(fixed(layer.weights.shape[0]), -1)
    # A zero point moves a filter's weights beyond int8, but leaves them less than 256 apart.
    excess = np.maximum(values.max(1) - 127, 0) + np.minimum(values.min(1) + 128, 0)
    if layer.groups == 1 and excess.any() and _fits(near := values - excess[:, None], INT8):
        sums = _sums(layer, near.astype(INT8), fill, target)
        windows = _sums(layer, np.ones_like(values[:1], INT8), fill, target)
        return sums + windows * ops.constant(excess, INT32)
    return _sums(layer, values.astype(INT8 if _fits(values, INT8) else INT16), fill, target)


def _float_sums(layer: _Operands, target: Target) -> Tensor:
    outputs, fill = fixed(layer.weights.shape[0]), as_tensor(0, FLOAT32)
    matrix = layer.weights.reshape([outputs, -1])
    found = None if _is_depthwise(layer) else as_compressed(matrix.node)
    if found and not found.is_quantised:
        return _sums(layer, found.codes.value(), fill, target)
    block = math.gcd(found.block(1), fixed(matrix.shape[1])) if found else 0
    if not found or block < LEAST_BLOCK:
        return _sums(layer, carried_value(matrix.node).astype(FLOAT32), fill, target)
    codes, low = found.codes.value().astype(INT32), int(found.codes.value().min())
    scales, zeros = (one_of_each(x, [1, block]).value() for x in (found.scale, found.zero))
    zeros = zeros - np.float32(low)
    shared = float(zeros.flat[0]) if (zeros == zeros.flat[0]).all() else None
    parameters = np.stack([scales, zeros] if shared is None else [scales], -1)
    coding = Coding(block, found.bits <= 4 and outputs // layer.groups > 3, shared)
    return _sums(layer, (codes - low).astype(np.uint8), fill, target, (coding, parameters))


def _is_depthwise(layer: _Operands) -> bool:
    outputs, *kernel, share = map(fixed, layer.weights.shape)
    return share == 1 and outputs == layer.groups > 1 and math.prod(kernel) <= _MOST_TAPS


def _sums(
    layer: _Operands,
    matrix: Array,
    fill: Tensor,
    target: Target,
    coded: tuple[Coding, Array] | None = None,
) -> Tensor:
    """[batch, *positions, outputs], for the weights in `matrix`: [outputs, depth]."""
    image, _, window, groups = layer
    outputs, dtype = len(matrix), storage_type(image.dtype)
    shape = (image.shape[0], *window.positions, outputs)
    params: dict[str, object] = {
        "type": TensorType(INT32 if dtype == INT8 else image.dtype, shape),
        "window": window,
        # No sum is greater, which tells requantising how many bits it has to spare.
        "reach": 128 * int(np.abs(matrix, dtype=int).sum(1).max()) if dtype == INT8 else None,
    }
    if _is_depthwise(layer):
        tile = filter_tile(target.level, dtype, matrix.dtype, outputs)
        panels = matrix.reshape(-1, tile.columns, matrix.shape[1]).swapaxes(1, 2)
        inputs = image, fill.broadcast_to([outputs]), ops.constant(tile.pack(panels, True))
        return emit(depthwise, *inputs, tile=tile, **params)

    share, pixels = fixed(image.shape[-1]) // groups, math.prod(map(fixed, shape[:-1]))
    tile = dense_tile(target.level, dtype, matrix.dtype, pixels, outputs // groups)
    panels = _panels(matrix, groups, tile.columns, tile.step)
    if coded and coded[0].nibbles:
        panels = panels[..., ::2, :] | panels[..., 1::2, :] << 4
    constants = [tile.pack(panels, tile.copies_runs(share))]
    if coded:
        each = coded[1].shape[-1]
        scales = _panels(coded[1].reshape(outputs, -1), groups, tile.columns, each)
        constants.append(scales.swapaxes(-1, -2))
    padding = fill.broadcast_to([share]) if tile.copies_runs(share) else fill.reshape([1])
    params |= {"tile": tile, "coding": coded and coded[0]}
    return emit(dense, image, padding, *map(ops.constant, constants), **params)


def _panels(matrix: Array, groups: int, columns: int, step: int) -> Array:
    """[groups, panels, steps, columns, step], filled up with zeros."""
    grouped = matrix.reshape(groups, -1, matrix.shape[1])
    _, width, depth = grouped.shape
    whole = np.pad(grouped, [(0, 0), (0, -width % columns), (0, -depth % step)])
    return whole.reshape(groups, -1, columns, whole.shape[2] // step, step).swapaxes(2, 3)


@kernel
def depthwise(block: Block[Target], node: Node) -> View:
    image = block.strided(node.inputs[0])
    return _call(block, node, Depthwise(image, *_common(block, node)))


@kernel
def dense(block: Block[Target], node: Node) -> View:
    source, _, weights, *scales = node.inputs
    tile, (groups, _, steps) = node.params["tile"], map(fixed, weights.shape[:3])
    in_runs = tile.copies_runs(fixed(source.shape[-1]) // groups)
    image = block.strided(source) if in_runs else block.view(source)
    common, tables = _common(block, node), list(map(block.dense, scales))
    scratch = block.new(tile.patch_dtype, (tile.pixels, tile.patch_length(steps * tile.step)))
    return _call(
        block, node, Dense(image, *common, groups, scratch, node.params["coding"], *tables)
    )


def _common(block: Block[Target], node: Node) -> tuple[View | None, View, Window, Tile]:
    (image, padding, weights, *_), window = node.inputs, node.params["window"]
    pads = any(window.leaves(axis, size) for axis, size in enumerate(image.shape[1:-1]))
    outside = block.dense(padding) if pads else None
    return outside, block.dense(weights, weights.dtype), window, node.params["tile"]


def _call(block: Block[Target], node: Node, layer: Layer) -> View:
    out = block.new(storage_type(node.dtype), node.shape)
    block.add(Call(node.op, layer, epilogue=plain_epilogue(out)))
    return out
