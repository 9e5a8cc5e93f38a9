"""How each kind of kernel is cut into blocks, given the sizes of a launch.

Triton compiles a kernel again for each tiling, so few are used. All fit the registers and the
64 KiB of shared memory that every supported device has. None has been tuned on one.
"""

from __future__ import annotations

import math
from typing import NamedTuple

#: Elements in the widest load. Triton sees for itself whether an argument is a multiple of this.
VECTOR = 16
#: The longest row that a block holds in its registers.
WHOLE_ROW = 4096
#: Up to here a product is bound by reading its weights, and our own kernel takes it.
FEW_ROWS = 16
#: The widest head that the attention kernel takes.
WIDEST_HEAD = 256

_WARP, _WARPS, _MOST_WARPS = 32, 4, 8
#: With this many rows, wide blocks still fill a device.
_MANY_ROWS = 1 << 16


class Tiling(NamedTuple):
    #: The kernel's block sizes, by the names of its parameters.
    sizes: dict[str, int]
    #: For those that the grid goes over, how much there is to cover.
    covers: dict[str, int]
    warps: int = _WARPS
    stages: int = 1
    #: How many times over, as for each head of an attention.
    repeats: int = 1

    @property
    def blocks(self) -> int:
        counts = (-(-size // self.sizes[name]) for name, size in self.covers.items())
        return self.repeats * math.prod(counts)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def flat(rows: int, each: int) -> Tiling:
    """`each` is the number of elements for one thread."""
    return Tiling({"ROWS": _WARP * _WARPS * each}, {"ROWS": rows})


def along(rows: int, columns: int, each: int) -> Tiling:
    """For rows whose elements lie side by side."""
    width, block = min(power_of_two(columns), WHOLE_ROW), _WARP * _WARPS * each
    warps = _WARPS if width <= block else _MOST_WARPS
    return Tiling({"ROWS": max(block // width, 1), "COLUMNS": width}, {"ROWS": rows}, warps)


def swept(rows: int, columns: int, each: int) -> Tiling:
    """The same, for rows that are read a piece at a time."""
    return along(rows, min(columns, _WARP * _MOST_WARPS * each), each)


def across(rows: int, columns: int, each: int) -> Tiling:
    """For rows that lie side by side, as the channels of a pixel do."""
    block = _WARP * _WARPS * each
    height = block if rows >= _MANY_ROWS else _WARP
    width = min(power_of_two(columns), block // height)
    return Tiling({"ROWS": height, "COLUMNS": width}, {"ROWS": rows})


def product(rows: int, columns: int, itemsize: int) -> Tiling:
    """`itemsize` is that of the type which is multiplied."""
    if rows == 1:
        shape = 1, 8, 512
    elif rows <= FEW_ROWS:
        shape = 16, 32, 256 // max(itemsize, 2)
    else:
        shape = (32, 64, 32) if itemsize == 4 else (64, 64, 64)
    sizes = dict(zip(("ROWS", "COLUMNS", "DEPTH"), shape))
    return Tiling(sizes, {"ROWS": rows, "COLUMNS": columns}, stages=2)


def attention(heads: int, rows: int, width: int, itemsize: int) -> Tiling:
    """`heads` counts those of the keys, over the whole batch."""
    row_bytes = max(power_of_two(width), 64) * itemsize
    height = 64 if rows > FEW_ROWS and itemsize == 2 and width <= 128 else 16
    sizes = {"ROWS": height, "KEYS": max(8192 // row_bytes, 16)}
    warps = _WARPS if row_bytes <= 256 else _MOST_WARPS
    return Tiling(sizes, {"ROWS": rows}, warps, 2 if row_bytes <= 512 else 1, heads)


def scatter(rows: int, columns: int) -> Tiling:
    block = _WARP * _WARPS
    width = min(power_of_two(columns), block)
    return Tiling({"ROWS": block // width, "COLUMNS": width}, {"ROWS": rows, "COLUMNS": columns})
