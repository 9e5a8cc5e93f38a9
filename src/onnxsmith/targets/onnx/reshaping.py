"""Give a value another shape, with a constant for it wherever one holds for every size."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from onnxsmith.errors import UnsupportedError
from onnxsmith.opsets import Operation
from onnxsmith.shapes import Dim, Shape, bounds
from onnxsmith.shapes.axes import added_axes
from onnxsmith.targets.onnx.pending import Value
from onnxsmith.targets.onnx.sizes import Sizes

if TYPE_CHECKING:
    from onnxsmith.targets.onnx.writer import Writer


def known_shape(write: Writer, value: Value) -> Shape:
    if (shape := write.shape(value)) is None:
        raise UnsupportedError("the rank of an operand is not known")
    return shape


def reshape(write: Writer, value: Value, shape: Shape, sizes: Sizes | None = None) -> Value:
    """`sizes` can read the symbols of the new shape. By default they are the value's own."""
    have = known_shape(write, value)
    if have == shape:
        return value
    numbers = [size for size in shape if isinstance(size, int)]
    if value.array is not None and value.is_foldable and len(numbers) == len(shape):
        return write.constant(np.reshape(value.array, numbers))
    result = _reshape(write, value, have, shape, sizes or Sizes.of(write, [value]))
    result.shape = shape
    return result


def _reshape(write: Writer, value: Value, have: Shape, shape: Shape, sizes: Sizes) -> Value:
    spelt: list[Dim] = [
        0 if have[axis : axis + 1] == (size,) and not isinstance(size, int) else size
        for axis, size in enumerate(shape)
    ]
    unknown = [axis for axis, size in enumerate(spelt) if not isinstance(size, int)]
    others = [size for axis, size in enumerate(shape) if axis not in unknown]
    if len(unknown) == 1 and all(bounds(size)[0] > 0 for size in others):
        spelt[unknown.pop()] = -1
    is_constant = not unknown and 0 not in shape
    if is_constant and write.has("Reshape"):
        return write("Reshape", value, spelt)
    if (axes := added_axes(have, shape)) and write.has("Unsqueeze"):
        return write("Unsqueeze", value, axes)
    if (axes := added_axes(shape, have)) and write.has("Squeeze"):
        return write("Squeeze", value, axes)
    inputs = [value, sizes.vector(shape)]
    return write.write(Operation("", "Reshape", inputs, {"allowzero": 1}, shapes=[shape]))[0]
