"""Integer weights as `integer_tile.h` reads them."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.dtypes import DType, limits
from onnxsmith.core.tensor import Tensor
from onnxsmith.shapes import product
from onnxsmith.targets.c import packing
from onnxsmith.targets.c.gemm.operands import Operands
from onnxsmith.targets.c.target import Target

RUN_WORDS = 4


def fits(w: Tensor, dtype: DType) -> bool:
    """Whether it is a constant whose values the type can hold."""
    if not w.is_constant:
        return False
    values, (low, high) = w.value(), limits(dtype)
    return bool(low <= values.min(initial=0) and values.max(initial=0) <= high)


def word_panels(operands: Operands, dtype: DType, target: Target) -> Tensor:
    """[groups, panels, words, panel width, values in a word]"""
    *leading, depth, columns = operands.weights.shape
    groups, each = product(leading), 4 // dtype.itemsize
    taps = operands.weights.reshape([groups, operands.taps, depth // operands.taps, columns])
    taps = ops.pad_to_multiple(taps.cast(dtype), 2, each)
    words = taps.reshape([groups, product(taps.shape[1:3]) // each, each, columns])
    runs = ops.pad_to_multiple(words, 1, RUN_WORDS)
    return packing.pack(runs.move_axis(2, 0), target).move_axis(0, -1)
