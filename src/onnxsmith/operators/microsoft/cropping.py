"""TensorFlow's crop_and_resize, with the channels first."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites.interpolation import corners, neighbours, total, whole
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.operators.arguments import expect_count, expect_rank, expect_word
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.registry import operator
from onnxsmith.shapes import Dim


@operator("CropAndResize", domain=DOMAIN)
def crop_and_resize(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    crop_size: Tensor,
    *,
    extrapolation_value: float = 0.0,
    mode: str = "bilinear",
) -> Tensor:
    """A box is top, left, bottom and right, where 0 and 1 are the centres of the outer pixels."""
    expect_word("mode", mode, "bilinear", "nearest")
    expect_rank(x, 4, "the input")
    boxes = ops.with_shape(boxes, [images.size, 4], "the boxes")
    counts, sizes = crop_size.dims(low=1), x.shape[2:]
    expect_count(counts, 2, "crop_size")
    rows, columns = (_samples(boxes[:, i], boxes[:, i + 2], counts[i], sizes[i]) for i in (0, 1))
    axes = list(zip((rows[:, :, None], columns[:, None]), sizes))
    pixels, image = x.move_axis(1, -1), images.reshape([images.size, 1, 1])
    if mode == "nearest":
        nearest = (ops.clamp(whole(ops.floor(at + 0.5)), 0, size - 1) for at, size in axes)
        crops = ops.gather(pixels, image, *nearest)
    else:
        taps = [neighbours(at, size, "linear", "border") for at, size in axes]
        crops = total(corners(pixels, [image], taps))
    for at, size in axes:
        crops = ops.where(((at >= 0) & (at <= size - 1))[..., None], crops, extrapolation_value)
    return crops.move_axis(-1, 1)


def _samples(first: Tensor, last: Tensor, count: Dim, size: Dim) -> Tensor:
    """[boxes, count] coordinates. The last is exact, so that a box at the edge stays inside."""
    first, last, index = first[:, None], last[:, None], ops.iota(count)
    step = (last - first) * (size - 1) / shapes.maximum(count - 1, 1)
    spaced = first * (size - 1) + index.cast(first.dtype) * step
    end = ops.where(as_tensor(count) == 1, (first + last) / 2, last) * (size - 1)
    return ops.where(index == count - 1, end, spaced)
