"""Products and convolutions of quantised values, with exact int32 sums.

A microkernel multiplies 32-bit words: two int16 values, or four bytes where the weights are
constants that fit them. It sees the activations' codes as they are; the zero point is taken
out afterwards, in the epilogue, as `zero * sum(weights)`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, INT8, INT16, INT32, DType, limits
from onnxsmith.core.graph import Node
from onnxsmith.core.ops import pad_to_multiple
from onnxsmith.core.tensor import Tensor, fixed
from onnxsmith.passes.driver import Uses
from onnxsmith.passes.patterns import unbroadcast
from onnxsmith.passes.quantised import BYTES, centred_codes, holds_codes
from onnxsmith.shapes import ceil_div, product
from onnxsmith.targets.c.forms import gemm, sliding
from onnxsmith.targets.c.gemm import Choice, Operation, choose
from onnxsmith.targets.c.gemm.integer_tile import fits
from onnxsmith.targets.c.gemm.operands import Operands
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
    return (*found, w) if holds_codes(w.node) else None


def _choose(
    operation: Operation,
    arrange: Callable[[int], Operands],
    codes: DType,
    zero: Tensor,
    target: Target,
) -> Choice:
    """One for bytes if there is any. `arrange` gives the weights for so many values in a word."""
    if not zero.is_constant or fits(zero, codes):
        lowest = int(limits(codes)[0])
        unsigned = int(zero.value().max(initial=lowest)) - lowest if zero.is_constant else 128
        operands = replace(arrange(4), zero_point=unsigned)
        for dtype in BYTES:
            if choice := choose(operation, dtype, operands, target):
                return choice
    choice = choose(operation, INT16, arrange(2), target)
    assert choice
    return choice


def _words(codes: Tensor, zero: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    """The codes and their zero point in the type that the microkernel takes."""
    if dtype == INT16:
        return codes.cast(INT16), zero
    shift = int(limits(dtype)[0] - limits(codes.dtype)[0])
    return ((codes.cast(INT16) + shift).cast(dtype) if shift else codes), zero + shift


def matmul(node: Node, target: Target) -> Tensor | None:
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
    narrow, widens = w if excess is None else w - excess, "widened pairs" in target.instructions
    matrices = {2: narrow if widens else w, 4: narrow}
    choice = _choose("product", lambda each: Operands(matrices[each]), codes.dtype, zero, target)
    codes, zero = _words(codes, zero, choice.microkernel.dtype)
    left = codes.reshape([groups, rows, depth])
    sums = gemm.multiply(choice, left, columns, INT32).reshape(node.shape)
    if excess is not None and (widens or codes.dtype in BYTES):
        sums += ops.sum(codes.cast(INT32), -1).unsqueeze(-1) * excess
    return _centre(sums, zero, ops.sum(w, -2).unsqueeze(-2))


def _excess(w: Tensor) -> Tensor | None:
    """What to take from each column so that it fits int8, as unsigned weights' columns may not."""
    if not w.is_constant or fits(w, INT8):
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

    def arrange(each: int) -> Operands:
        matrices = w.move_axis(1, -1).reshape([groups, outputs // groups, -1]).mT
        return Operands(matrices, fixed(product(sizes) // (pixels if is_flat(each) else 1)))

    choice = _choose("conv", arrange, x.dtype, zero, target)
    x, zero = _words(x, zero, choice.microkernel.dtype)
    each = 4 // x.dtype.itemsize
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
    padding = fill.broadcast_to([groups * depth])
    return gemm.convolve(choice, node, window, x, padding, groups=groups), zero


def _depthwise(
    node: Node, x: Tensor, zero: Tensor, w: Tensor, target: Target
) -> tuple[Tensor, Tensor]:
    groups, _, *sizes = w.shape
    taps, window = fixed(product(sizes)), sliding.window_of(node, sizes)
    choice = choose("depthwise", INT16, Operands(w.reshape([groups, taps]).mT, taps), target)
    assert choice
    x = pad_to_multiple(x.cast(INT16), -1, choice.packed.depth_unit)
    padding = zero.cast(INT16).broadcast_to(x.shape[-1:])
    return gemm.convolve(choice, node, window, x, padding, groups=1), zero


def _centre(sums: Tensor, zero: Tensor, totals: Tensor) -> Tensor:
    return sums if zero.is_constant and not zero.value().any() else sums - zero * totals
