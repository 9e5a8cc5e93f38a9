"""The average over a sliding window."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.composites.definition import composite, widened
from onnxsmith.core.composites.geometry import Ints, Window, rounded_up, taps
from onnxsmith.core.composites.windows import pool
from onnxsmith.core.dtypes import INT64
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.shapes import Shape


@composite
@widened
def average_pool(
    x: Tensor,
    *,
    kernel: Ints,
    strides: Ints,
    dilations: Ints,
    before: Shape,
    after: Shape,
    ceil_mode: bool,
    count_include_pad: bool,
) -> Tensor:
    """As in PyTorch. What `ceil_mode` adds beyond the padding is never counted."""
    given = Window(strides=strides, dilations=dilations, before=before, after=after)
    steps = rounded_up(x.shape[2:], kernel, given) if ceil_mode else given
    totals = pool(x, combine="add", kernel=kernel, **steps)
    counts = as_tensor(1, INT64)
    for axis, (size, count) in enumerate(zip(x.shape[2:], totals.shape[2:])):
        low, high = (-before[axis], size + after[axis]) if count_include_pad else (0, size)
        if low == -before[axis] and high == size + steps["after"][axis]:
            counts = counts * kernel[axis]
        else:
            read = taps(count, kernel, steps, axis)
            inside = ops.sum(((read >= low) & (read < high)).cast(INT64), 1)
            counts = counts * inside.unsqueeze(*range(1, len(kernel) - axis))
    return totals / counts.cast(x.dtype)
