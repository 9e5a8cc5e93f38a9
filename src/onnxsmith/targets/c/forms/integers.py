"""Products and convolutions of quantised values, with exact int32 sums.

The kernel multiplies 32-bit words: two int16 values, or four bytes where the weights are
constants that fit them. It sees the activations' codes as they are; the zero point is taken
out afterwards, in the epilogue, as `zero * sum(weights)`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, DType, limits
from onnxsmith.core.graph import Node, TensorType
from onnxsmith.core.ops import pad_to_multiple
from onnxsmith.core.tensor import Tensor, emit, fixed
from onnxsmith.passes.driver import Uses
from onnxsmith.passes.patterns import unbroadcast
from onnxsmith.passes.quantised import BYTES, centred_codes, holds_codes
from onnxsmith.schedule.block import Block, kernel
from onnxsmith.schedule.steps import Arguments, Call, plain_epilogue
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim, ceil_div, product
from onnxsmith.targets.c.forms import bounded, sliding
from onnxsmith.targets.c.packing import pack
from onnxsmith.targets.c.target import Target


def widen_once(node: Node, uses: Uses) -> Tensor | None:
    """Let all readers of some codes share the int16 copy that a kernel needs, and keep only it."""
    if node.op != "cast" or node.static or node.dtype not in (FLOAT32, INT32):
        return None
    codes = uses.previous(node.inputs[0])
    if codes is None or codes.dtype not in BYTES:
        return None
    widened = any(
        other.op == "cast" and other.dtype == INT16 for other in uses.graph.readers[codes]
    )
    return Tensor(node.inputs[0]).cast(INT16).cast(node.dtype) if widened else None


def _operands(node: Node) -> tuple[Tensor, Tensor, Tensor] | None:
    """The activations' codes and zero point, and the centred weights."""
    if node.dtype != INT32 or (found := centred_codes(node.inputs[0])) is None:
        return None
    w = Tensor(node.inputs[1])
    fits = holds_codes(w.node)
    return (*found, w) if fits else None


def _fits(w: Tensor, dtype: DType) -> bool:
    values, (low, high) = w.value(), limits(dtype)
    return bool(low <= values.min(initial=0) and values.max(initial=0) <= high)


class _Packed(NamedTuple):
    """Weights as a kernel takes them."""

    #: [groups, panels, words, panel width, values in a word]
    panels: Tensor
    limits: bounded.Limits | None = None

    @property
    def each(self) -> int:
        return 4 // self.panels.dtype.itemsize

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.panels, ops.constant(self.limits.energies)) if self.limits else (self.panels,)

    @property
    def safe_pairs(self) -> bool:
        return self.limits is not None and self.limits.safe_pairs


def _pack(arrange: Callable[[int], Tensor], codes: DType, zero: Tensor, target: Target) -> _Packed:
    """The weights as bytes, unless pairs are needed or would be quicker.

    `arrange` gives them as [groups, taps, channels, columns], for so many values in a word.
    """
    w, has_bytes = arrange(4), not zero.is_constant or _fits(zero, codes)
    if has_bytes and w.is_constant and _fits(w, INT8):
        panels = _panels(w, INT8, target)
        if target.byte_product != "saturating":
            return _Packed(panels)
        found, lowest = bounded.limits_of(panels.value()), int(limits(codes)[0])
        if found.suit(int(zero.value().max(initial=lowest)) - lowest if zero.is_constant else 128):
            return _Packed(panels, found)
    return _Packed(_panels(arrange(2), INT16, target))


def _panels(w: Tensor, dtype: DType, target: Target) -> Tensor:
    groups, _, _, columns = w.shape
    each = 4 // dtype.itemsize
    taps = pad_to_multiple(w.cast(dtype), 2, each)
    words = taps.reshape([groups, product(taps.shape[1:3]) // each, each, columns])
    return pack(pad_to_multiple(words, 1, bounded.RUN_WORDS).move_axis(2, 0), target).move_axis(
        0, -1
    )


def _words(codes: Tensor, zero: Tensor, each: int, target: Target) -> tuple[Tensor, Tensor]:
    """The codes and their zero point as the kernel takes them, this many to a word."""
    if each == 2:
        return codes.cast(INT16), zero
    wanted = INT8 if target.byte_product == "signed" else UINT8
    shift = int(limits(wanted)[0] - limits(codes.dtype)[0])
    return ((codes.cast(INT16) + shift).cast(wanted) if shift else codes), zero + shift


def matmul(node: Node, target: Target) -> Tensor | None:
    """A batch of matrices is the groups of a convolution with one tap."""
    if (operands := _operands(node)) is None:
        return None
    codes, zero, w = operands
    if any(n not in (1, m) for n, m in zip(zero.shape[::-1], (1, *codes.shape[-2::-1]))):
        return None
    if product((shared := Tensor(unbroadcast(w.node))).shape[:-2]) == 1:
        w = shared.reshape(shared.shape[-2:]).broadcast_to(w.shape[-2:])
    groups, (depth, columns) = product(w.shape[:-2]), w.shape[-2:]
    rows = product(node.shape[:-1]) if w.rank == 2 else node.shape[-2]

    excess = _excess(w)
    matrices = {2: w, 4: w if excess is None else w - excess}
    shape = [groups, 1, depth, columns]
    packed = _pack(lambda each: matrices[each].reshape(shape), codes.dtype, zero, target)
    codes, zero = _words(codes, zero, packed.each, target)
    lines = pad_to_multiple(codes.reshape([groups, rows, depth]), 2, packed.each).move_axis(0, 1)
    sums = emit(
        integer_conv,
        lines.reshape([1, rows, groups * lines.shape[2]]),
        ops.full([4], 0, codes.dtype),  # A product has no padding.
        *packed.inputs,
        type=TensorType(INT32, (1, rows, groups * columns)),
        window=sliding.Window((1,), (1,), (1,), (0,)),
        depth=lines.shape[2],
        columns=columns,
        safe_pairs=packed.safe_pairs,
    )
    sums = sums.reshape([rows, groups, columns]).move_axis(1, 0).reshape(node.shape)
    if excess is not None and packed.each == 4:
        sums += ops.sum(codes.cast(INT32), -1).unsqueeze(-1) * excess
    return _centre(sums, zero, ops.sum(w, -2).unsqueeze(-2))


def _excess(w: Tensor) -> Tensor | None:
    """What to take from each column so that it fits int8, as unsigned weights' columns may not."""
    if not w.is_constant or _fits(w, INT8):
        return None
    values = w.value()
    high, low = values.max(-2, keepdims=True), values.min(-2, keepdims=True)
    return ops.constant(np.maximum(high - 127, 0) + np.minimum(low + 128, 0), INT32)


def conv(node: Node, target: Target) -> Tensor | None:
    if not sliding.is_slidable(node) or (operands := _operands(node)) is None:
        return None
    codes, zero, w = operands
    if zero.size != 1:
        return None
    groups, (outputs, share, *sizes) = node.params["groups"], w.shape
    method = _depthwise if share == 1 and outputs == groups > 1 else _dense
    x = sliding.channels_last(codes, share * groups)
    sums, zero = method(node, x, zero.reshape([]), w, target)
    spatial = range(1, len(sizes) + 1)
    result = _centre(sums, zero, ops.sum(w, range(1, w.rank)).unsqueeze(*spatial))
    for bias in node.inputs[2:]:
        result += ops.with_shape(Tensor(bias), [outputs], "the bias").unsqueeze(*spatial)
    return result


def _dense(node: Node, x: Tensor, zero: Tensor, w: Tensor, target: Target) -> tuple[Tensor, Tensor]:
    """The sums, and the zero point of the codes that they were made from."""
    groups, (outputs, share, *sizes) = node.params["groups"], w.shape
    window = sliding.window_of(node, sizes)
    _, _, pixels = sliding.join_taps(node, x, window, 0)
    step = fixed(window.strides[-1] * share)

    def is_flat(each: int) -> bool:
        """Whether every window starts on a word, even if its pixels fill no whole words."""
        return pixels != 1 and step % each == 0

    def arrange(each: int) -> Tensor:
        taps = [groups, outputs // groups, -1, share * pixels if is_flat(each) else share]
        return w.move_axis(1, -1).reshape(taps).move_axis(1, -1)

    packed = _pack(arrange, x.dtype, zero, target)
    each = packed.each
    x, zero = _words(x, zero, each, target)
    fill = zero.cast(x.dtype)
    if is_flat(each):
        x, window, _ = sliding.join_taps(node, x, window, fill)
        lines = pad_to_multiple(x.reshape([*x.shape[:-2], x.shape[-2] * share]), -1, each)
        x = lines.reshape([*lines.shape[:-1], lines.shape[-1] // each, each])
        window = window._replace(strides=(*window.strides[:-1], step // each))
        depth = ceil_div(share * pixels, each) * each
    else:
        grouped = pad_to_multiple(x.reshape([*x.shape[:-1], groups, share]), -1, each)
        x = grouped.reshape([*x.shape[:-1], groups * grouped.shape[-1]])
        x, window, pixels = sliding.join_taps(node, x, window, fill)
        depth = grouped.shape[-1] * pixels
    inputs = x, fill.broadcast_to([depth]), *packed.inputs
    params = {"depth": depth, "columns": outputs // groups, "safe_pairs": packed.safe_pairs}
    return sliding.slide(integer_conv, node, window, *inputs, **params), zero


def _depthwise(
    node: Node, x: Tensor, zero: Tensor, w: Tensor, target: Target
) -> tuple[Tensor, Tensor]:
    (groups, _, *sizes), lanes = w.shape, target.level.lanes
    x, taps = pad_to_multiple(x.cast(INT16), -1, 2 * lanes), product(sizes)
    # For each tap, words that pick the even channels, and words that pick the odd ones.
    pairs = pad_to_multiple(w.reshape([groups, taps]).mT, 1, 2 * lanes).reshape(
        [taps, -1, 1, lanes, 2]
    )
    weights = (pairs * ops.constant(np.eye(2)[:, None], INT32)).cast(INT16)
    inputs = x, zero.cast(INT16).broadcast_to(x.shape[-1:]), weights
    params = {"depth": x.shape[-1], "columns": groups, "separate": True}
    return sliding.slide(
        integer_conv, node, sliding.window_of(node, sizes), *inputs, **params
    ), zero


def _centre(sums: Tensor, zero: Tensor, totals: Tensor) -> Tensor:
    return sums if zero.is_constant and not zero.value().any() else sums - zero * totals


@dataclass(frozen=True)
class Integer(Arguments):
    converts = True

    input: View
    padding: View
    weights: View
    method: str
    window: sliding.Geometry
    groups: Dim
    depth: Dim
    columns: Dim
    safe_pairs: bool | None
    limits: View | None = None


@kernel
def integer_conv(block: Block[Target], node: Node) -> View:
    image, padding, weights, *energies = map(block.dense, node.inputs)
    each, separate = 4 // image.buffer.dtype.itemsize, node.params.get("separate", False)
    groups, depth = 1 if separate else node.inputs[2].shape[0], node.params["depth"]
    method = "SMITH_DEPTHWISE" if separate else "SMITH_PAIRS" if each == 2 else "SMITH_BYTES"
    sizes = sliding.geometry(node, each), groups, depth // each, node.params["columns"]
    arguments = Integer(
        image, padding, weights, method, *sizes, node.params.get("safe_pairs"), *energies
    )
    out = block.new(INT32, node.shape)
    flops = 2 * product([1 if separate else depth, *node.params["window"].kernel, *node.shape])
    block.add(
        Call("bounded_conv" if energies else "integer_conv", arguments, flops, plain_epilogue(out))
    )
    return out
