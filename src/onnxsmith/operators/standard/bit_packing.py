"""Small unsigned codes, packed into words and out of them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.dtypes import INT64, UINT8, UINT32
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators.registry import operator
from onnxsmith.shapes import Dim


@dataclass(frozen=True)
class _Grouping:
    """`size` codes are the digits of one number in base `radix`."""

    radix: int
    size: int

    @staticmethod
    def of(bits: int | None, radix: int | None, size: int | None) -> _Grouping:
        if bits is not None and radix is None and size is None and 1 <= bits <= 8:
            return _Grouping(2**bits, 1)
        if bits is None and radix and size and 2 <= radix <= 256 and 1 <= size < 63:
            if radix**size >= 2**63:
                raise ModelError(f"{radix}**{size} does not fit 63 bits")
            return _Grouping(radix, size)
        raise ModelError("give either bits from 1 to 8, or a radix from 2 to 256 and a group_size")

    @property
    def bits(self) -> int:
        return int(self.radix**self.size - 1).bit_length()

    @property
    def place_values(self) -> Tensor:
        return ops.constant([self.radix**digit for digit in range(self.size)], INT64)

    def words(self, count: Dim, word_bits: int) -> Dim:
        return shapes.ceil_div(shapes.ceil_div(count, self.size) * self.bits, word_bits)


@operator("Pack")
def pack(
    x: Tensor,
    *,
    axis: int,
    output_type: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Tensor:
    grouping, dtype = _Grouping.of(bits, radix, group_size), dtype_from_onnx(output_type)
    if dtype not in (UINT8, UINT32):
        raise ModelError(f"output_type is {dtype}, but words must be uint8 or uint32")
    codes, word_bits = x.move_axis(axis, -1).cast(INT64), 8 * dtype.itemsize
    count = codes.shape[-1]
    digits = _in_rows(codes, shapes.ceil_div(count, grouping.size), grouping.size)
    numbers = ops.sum(digits * grouping.place_values, -1)
    words = _regroup(numbers, grouping.bits, word_bits, grouping.words(count, word_bits))
    return words.cast(dtype).move_axis(-1, axis)


@operator("Unpack")
def unpack(
    x: Tensor,
    count: Tensor,
    *,
    axis: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Tensor:
    grouping, size = _Grouping.of(bits, radix, group_size), count.dim(low=0)
    words, word_bits = x.move_axis(axis, -1).cast(INT64), 8 * x.dtype.itemsize
    message = f"{words.shape[-1]} words do not hold exactly {size} codes"
    ops.require(shapes.eq(words.shape[-1], grouping.words(size, word_bits)), message)
    codes = _regroup(words, word_bits, grouping.bits, shapes.ceil_div(size, grouping.size))
    if grouping.size > 1:
        codes = _joined(codes[..., None] / grouping.place_values % grouping.radix)
    return codes.narrow(-1, 0, size).cast(UINT8).move_axis(-1, axis)


def _regroup(numbers: Tensor, old_bits: int, new_bits: int, count: Dim) -> Tensor:
    """Read the last axis as one stream of bits, lowest first, and cut `count` new numbers of it."""
    piece = math.gcd(old_bits, new_bits)
    pieces = (numbers[..., None] >> ops.iota(old_bits // piece) * piece) & (2**piece - 1)
    rows = _in_rows(_joined(pieces), count, new_bits // piece)
    return ops.sum(rows << ops.iota(new_bits // piece) * piece, -1)


def _in_rows(x: Tensor, count: Dim, width: int) -> Tensor:
    """The last axis as `count` rows of `width`, cut or filled with zeros to fit."""
    after = [*[0] * (x.rank - 1), count * width - x.shape[-1]]
    return ops.pad(x, [0] * x.rank, after).reshape([*x.shape[:-1], count, width])


def _joined(x: Tensor) -> Tensor:
    return x.reshape([*x.shape[:-2], x.shape[-2] * x.shape[-1]])
