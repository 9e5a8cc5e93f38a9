"""Fourier transforms, window functions and mel filters."""

from __future__ import annotations

import math

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites import fourier
from onnxsmith.core.dtypes import FLOAT64, wide_float
from onnxsmith.core.tensor import Tensor, as_tensor, fixed
from onnxsmith.errors import ShapeError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators.registry import operator
from onnxsmith.shapes import Dim


@operator("DFT")
def dft(
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Tensor:
    along = x.axis(-2 if axis is None else axis.reshape([]).ints()[0])
    if along == x.rank - 1:
        raise ShapeError("the last axis holds the parts of complex numbers, and is no signal")
    signal = x.move_axis(along, -2)
    given = signal.shape[-2]
    to_real = bool(inverse and onesided)
    size = (2 * (given - 1) if to_real else given) if length is None else length.dim(low=1)
    ops.require(shapes.ge(size, 1), "the length of a transform must be at least 1")
    half = size // 2 + 1
    if to_real:
        # Each missing frequency adds as much to the real part as its mirror image does.
        mirrored = (ops.iota(half) * 2 % size != 0).cast(x.dtype)
        signal = _resized(signal, half) * (1 + mirrored[:, None])
    elif not (isinstance(size, int) and shapes.le(given, size).holds):
        signal = _resized(signal, size)
    count = half if onesided and not inverse else size
    real, imaginary = fourier(*_parts(signal), size=size, count=count, sign=1 if inverse else -1)
    result = ops.stack([real] if to_real else [real, imaginary], -1)
    return (result / size if inverse else result).cast(x.dtype).move_axis(-2, along)


@operator("STFT")
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int,
) -> Tensor:
    signal = signal[..., None] if signal.rank == 2 else signal  # As PyTorch exports it.
    if signal.rank != 3:
        raise ShapeError(f"the signal must be [batch, length, 1 or 2], not {signal.node.type}")
    total, step = signal.shape[1], frame_step.dim(low=1)
    lengths = [] if window is None else [window.size]
    lengths += [] if frame_length is None else [frame_length.dim(low=1)]
    size = ops.common_dim(lengths or [total], "the window must be as long as a frame")
    ops.require(shapes.le(size, total), f"a frame of {size} is longer than the signal")
    starts = ops.iota((total - size) // step + 1) * step
    frames = ops.gather(signal, starts[:, None] + ops.iota(size), axis=1)
    if window is not None:
        frames *= window.reshape([size, 1])
    spectrum = fourier(
        *_parts(frames), size=size, count=size // 2 + 1 if onesided else size, sign=-1
    )
    return ops.stack(spectrum, -1).cast(signal.dtype)


def _resized(signal: Tensor, size: Dim) -> Tensor:
    """Cut or filled with zeros along the axis before the last."""
    after = [*[0] * (signal.rank - 2), size - signal.shape[-2], 0]
    return ops.pad(signal, [0] * signal.rank, after)


def _parts(signal: Tensor) -> tuple[Tensor, Tensor | None]:
    if (count := fixed(signal.shape[-1])) not in (1, 2):
        raise ShapeError(f"the last axis of a signal must have size 1 or 2, not {count}")
    signal = signal.cast(wide_float(signal.dtype))
    return signal[..., 0], signal[..., 1] if count == 2 else None


def _cosine_window(size: Tensor, periodic: int, dtype: int, *weights: float) -> Tensor:
    count = size.dim(low=0)
    angles = ops.iota(count).cast(FLOAT64) * math.tau / (count if periodic else count - 1)
    window = as_tensor(weights[0], FLOAT64)
    for harmonic, weight in enumerate(weights[1:], 1):
        window += weight * ops.cos(harmonic * angles)
    return window.cast(dtype_from_onnx(dtype))


@operator("HannWindow")
def hann_window(size: Tensor, *, periodic: int, output_datatype: int) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 0.5, -0.5)


@operator("HammingWindow")
def hamming_window(
    size: Tensor,
    *,
    alpha: float = 25 / 46,
    beta: float = 21 / 46,
    periodic: int,
    output_datatype: int,
) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, alpha, -beta)


@operator("BlackmanWindow")
def blackman_window(size: Tensor, *, periodic: int, output_datatype: int) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    bands: Tensor, length: Tensor, rate: Tensor, low: Tensor, high: Tensor, *, output_datatype: int
) -> Tensor:
    count, size = bands.dim(low=0), length.dim(low=0)
    # The mel scale is a multiple of this one, and the factor cancels.
    first, last = (ops.log1p(hertz.reshape([]).cast(FLOAT64) / 700) for hertz in (low, high))
    edges = 700 * ops.expm1(
        ops.iota(count + 2).cast(FLOAT64) * (last - first) / (count + 2) + first
    )
    bins = ops.floor(edges * (size + 1) / rate.reshape([]).cast(FLOAT64))
    left, peak, right = (bins.narrow(0, start, count) for start in range(3))
    at = ops.iota(size // 2 + 1).cast(FLOAT64)[:, None]
    side = ops.where(at < peak, (at - left) / (peak - left), (right - at) / (right - peak))
    triangles = ops.where(at == peak, 1, ops.maximum(side, 0))
    return triangles.cast(dtype_from_onnx(output_datatype))
