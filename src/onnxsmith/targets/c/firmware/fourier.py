"""Fourier transforms by an FFT, whose table and scratch are as long as one row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onnxsmith.core import composites, ops
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.graph import Node, TensorType
from onnxsmith.core.primitives import viewed
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.passes.driver import Replacement, Uses, on
from onnxsmith.schedule.block import Block, kernel
from onnxsmith.schedule.steps import Arguments, Call
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim, Layout, product, symbols_of
from onnxsmith.targets.c.target import Target


@dataclass(frozen=True)
class Fourier(Arguments):
    """As in `fourier.h`."""

    real: View
    imaginary: View | None
    roots: View
    out: View
    scratch: View
    rows: Dim
    length: Dim
    size: Dim
    count: Dim
    points: Dim


@on(composites.fourier)
def use_fft(node: Node, uses: Uses) -> Replacement:
    real, size, count = node.inputs[0], node.params["size"], node.params["count"]
    if real.dtype != FLOAT32 or symbols_of([size, count, *real.shape]):
        return None
    angles = np.arange(size) * (node.params["sign"] * 2 * np.pi / size)
    roots = ops.constant(np.stack([np.cos(angles), np.sin(angles)], -1), FLOAT32)
    spectrum = emit(
        fft, roots, *node.inputs, type=TensorType(FLOAT32, (*real.shape[:-1], count, 2))
    )
    return spectrum[..., 0], spectrum[..., 1]


@on("concat")
def keep_parts_together(node: Node, uses: Uses) -> Replacement:
    """The operators stack the real and the imaginary part, which the kernel writes so."""
    spectrum = Tensor(viewed(node.inputs[0]))
    if spectrum.node.primitive is not fft:
        return None
    stacked = ops.stack([spectrum[..., 0], spectrum[..., 1]], -1)
    return spectrum if stacked.node is node else None


@kernel
def fft(block: Block[Target], node: Node) -> View:
    roots, *parts = map(block.dense, node.inputs)
    (*outer, length), size, count = node.inputs[1].shape, node.inputs[0].shape[0], node.shape[-2]
    rows, points = product(outer), size // 2 if len(parts) == 1 and size % 2 == 0 else size
    real, *imaginary = (
        View(part.buffer, Layout((rows, length), (length, 1), part.layout.offset)) for part in parts
    )
    scratch, out = block.new(FLOAT32, (2, points, 2)), block.new(FLOAT32, (rows, count, 2))
    views = real, next(iter(imaginary), None), roots, out, scratch
    block.add(Call("fourier", Fourier(*views, rows, length, size, count, points)))
    return View(out.buffer, Layout.dense(node.shape))
