"""How each instruction set multiplies: a tile of sums in registers, and C for one step of it.

A tile has a sum `s{pixel}_{column}` for each of its pixels and columns. A step reads the pixels'
patches at `x`, and weights at `w`, which are packed as [steps, columns, values in a step].
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from onnxsmith.core.dtypes import FLOAT32, INT8, INT32, Array, DType
from onnxsmith.targets.c import scalars
from onnxsmith.targets.c.target import Level

#: C for a weight, from its place after `w` and its column.
Weight = Callable[[int, int], str]


@dataclass(frozen=True)
class Tile:
    """Plain C, one value at a time."""

    pixels: int
    columns: int
    #: Of the inputs: float32 or int8.
    dtype: DType

    header: ClassVar[str | None] = None
    #: How many values along the depth a step takes.
    step: ClassVar[int] = 1

    @property
    def sum_type(self) -> str:
        return "float" if self.dtype == FLOAT32 else "int32_t"

    @property
    def patch_dtype(self) -> DType:
        return self.dtype

    @property
    def unrolling(self) -> int:
        """The most steps in one turn of the innermost loop."""
        return 4 if self.pixels == 1 else 1

    def patch_length(self, depth: int) -> int:
        """In elements of `patch_dtype`, for a whole number of steps."""
        return depth

    def copies_runs(self, channels: int) -> bool:
        """Whether `smith_stage` takes a pixel of this many adjacent channels."""
        return False

    def stage(self, place: str, value: str) -> str:
        """Puts one value in the patch `line`."""
        return f"line[{place}] = {value};"

    def pack(self, weights: Array, in_runs: bool) -> Array:
        """The last touch to weights whose last axis is four values, or a step's."""
        return weights

    def multiply(self, step: int, stride: int, weight: Weight) -> Iterator[str]:
        """`stride` is the distance between the patches."""
        for column in range(self.columns):
            value = weight(step * self.columns + column, column)
            yield f"const {self.sum_type} w{step}_{column} = {value};"
        for pixel in range(self.pixels):
            yield f"const {self.sum_type} x{step}_{pixel} = x[{pixel * stride + step}];"
            for column in range(self.columns):
                yield f"s{pixel}_{column} += x{step}_{pixel} * w{step}_{column};"

    def start(self) -> list[str]:
        return [
            f"{self.sum_type} {', '.join(f's{pixel}_{n} = 0' for n in range(self.columns))};"
            for pixel in range(self.pixels)
        ]

    # A depthwise filter has one pixel, and a channel for each column.

    def start_filter(self) -> list[str]:
        return self.start()

    def filter(self, pixel: str, tap: int) -> Iterator[str]:
        for column in range(self.columns):
            place = f"channel + {column}" if column else "channel"
            yield f"s0_{column} += {pixel}[{place}] * w[{tap * self.columns + column}];"

    @property
    def filter_step(self) -> int:
        """How many elements the weights of one tap are."""
        return self.columns


@dataclass(frozen=True)
class DspTile(Tile):
    """Arm's DSP extension: two products of int16 in one instruction. Weights come four to a word,
    which unpacks into its even and its odd bytes, so a patch lies in that order too."""

    header = "dsp.h"
    step = 4

    @property
    def unrolling(self) -> int:
        return 4

    @property
    def patch_dtype(self) -> DType:
        return INT32

    def patch_length(self, depth: int) -> int:
        return depth // 2

    def copies_runs(self, channels: int) -> bool:
        return channels % 4 == 0

    def stage(self, place: str, value: str) -> str:
        return f"smith_stage_one(line, {place}, {value});"

    def pack(self, weights: Array, in_runs: bool) -> Array:
        """A patch that is filled value by value is in plain order, and the weights make up."""
        ordered = weights if in_runs else weights[..., [0, 2, 1, 3]]
        return np.ascontiguousarray(ordered).view("<i4")

    def multiply(self, step: int, stride: int, weight: Weight) -> Iterator[str]:
        if self.pixels == 1:
            yield f"const int32_t x{step}_0 = x[{2 * step}], y{step}_0 = x[{2 * step + 1}];"
        for column in range(self.columns):
            name, word = f"{step}_{column}", f"w[{step * self.columns + column}]"
            yield f"const smith_pairs w{name} = smith_unpack({word});"
            yield from self._products(step, 0, column) if self.pixels == 1 else ()
        for pixel in range(self.pixels) if self.pixels > 1 else ():
            name, place = f"{step}_{pixel}", pixel * stride + 2 * step
            yield f"const int32_t x{name} = x[{place}], y{name} = x[{place + 1}];"
            for column in range(self.columns):
                yield from self._products(step, pixel, column)

    def _products(self, step: int, pixel: int, column: int) -> Iterator[str]:
        total, weights = f"s{pixel}_{column}", f"w{step}_{column}"
        yield f"{total} = smith_smlad(x{step}_{pixel}, {weights}.even, {total});"
        yield f"{total} = smith_smlad(y{step}_{pixel}, {weights}.odd, {total});"

    def filter(self, pixel: str, tap: int) -> Iterator[str]:
        yield f"smith_filter_word({pixel} + channel, w[{tap}], &s0_0, &s0_1, &s0_2, &s0_3);"

    @property
    def filter_step(self) -> int:
        return 1


@dataclass(frozen=True)
class HeliumTile(Tile):
    """Arm's M-profile vectors: sixteen products of bytes in one instruction."""

    header = "helium.h"
    step = 16

    def copies_runs(self, channels: int) -> bool:
        return channels >= 4

    def multiply(self, step: int, stride: int, weight: Weight) -> Iterator[str]:
        yield f"const int8x16_t x{step} = vldrbq_s8(x + {16 * step});"
        for column in range(self.columns):
            weights = f"vldrbq_s8(w + {16 * (step * self.columns + column)})"
            yield f"s0_{column} = vmladavaq_s8(s0_{column}, x{step}, {weights});"

    def start_filter(self) -> list[str]:
        return ["int32x4_t sums = vdupq_n_s32(0);"]

    def filter(self, pixel: str, tap: int) -> Iterator[str]:
        yield f"sums = smith_filter_vector({pixel} + channel, w + {4 * tap}, sums);"


def dense_tile(level: Level, dtype: DType, weights: DType, pixels: int, columns: int) -> Tile:
    if dtype == weights == INT8 and level.has_helium:
        return HeliumTile(1, min(columns, 4), dtype)
    if dtype == weights == INT8 and level.has_dsp:
        return DspTile(min(pixels, 2), min(columns, 2 if pixels > 1 else 4), dtype)
    has_room = level.has_fpu if dtype == FLOAT32 else level.registers >= 24
    side = 4 if has_room else 2
    return Tile(min(pixels, side), min(columns, side), dtype)


def filter_tile(level: Level, dtype: DType, weights: DType, channels: int) -> Tile:
    if dtype == weights == INT8 and channels % 4 == 0 and (level.has_helium or level.has_dsp):
        return (HeliumTile if level.has_helium else DspTile)(1, 4, dtype)
    most = 4 if level.registers > 8 else 2
    return Tile(1, max(n for n in range(1, most + 1) if channels % n == 0), dtype)


def patch_type(tile: Tile) -> str:
    return scalars.memory_type(tile.patch_dtype)
