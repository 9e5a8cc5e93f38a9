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
#: The least size of each side of a `tl.dot`.
LEAST_DOT = 16
#: Among so many blocks at most, attention divides the keys of one row.
MOST_SPLITS = 32

_WARP, _WARPS, _MOST_WARPS = 32, 4, 8
#: With this many rows, wide blocks still fill a device.
_MANY_ROWS = 1 << 16
#: About two for each multiprocessor of a large device.
_ENOUGH_BLOCKS = 256
#: Fewer keys than these are not worth a block, nor twice as many a second launch.
_LEAST_KEYS = 128
_LEAST_ROOM = 128


class Tiling(NamedTuple):
    #: The kernel's block sizes, by the names of its parameters.
    sizes: dict[str, int]
    #: For those that the grid goes over, how much there is to cover.
    covers: dict[str, int]
    warps: int = _WARPS
    stages: int = 1
    #: How many times over, as for each head of an attention.
    repeats: int = 1
    #: How many blocks share the work for each tile.
    splits: int = 1
    #: Further blocks, for work that comes in several parts which each end in a partial one.
    spare: int = 0

    @property
    def blocks(self) -> int:
        counts = (-(-size // self.sizes[name]) for name, size in self.covers.items())
        return self.repeats * self.splits * math.prod(counts) + self.spare


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def room(size: int) -> int:
    """What stands in for a size that drifts, in grids and buffers: never less, and seldom new."""
    return size and max(power_of_two(abs(size)), _LEAST_ROOM)


def flat(rows: int, each: int) -> Tiling:
    """`each` is the number of elements for one thread."""
    return Tiling({"ROWS": _WARP * _WARPS * each}, {"ROWS": rows})


def bundle(threads: int, loops: int) -> Tiling:
    return Tiling({"THREADS": _WARP * _WARPS}, {"THREADS": threads}, spare=loops - 1)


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


def product(rows: int, columns: int, depth: int, itemsize: int, bits: int) -> Tiling:
    """`itemsize` is that of the type which is multiplied, and `bits` those of a code, if any.

    With few rows the time goes in waiting for weights, so tiles are narrow and deep: then there
    are many blocks, each with much on its way.
    """
    if rows == 1:
        deep = min(max(power_of_two(depth), 64), 512 if bits else 1024)
        shape = 1, 4096 // deep, deep
    elif rows <= FEW_ROWS:
        shape = 16, 32 if columns >= 16 * _ENOUGH_BLOCKS else 16, 256 // max(itemsize, 2)
    elif itemsize == 4:
        shape = 32, 64, 32
    elif rows * columns < 16 * 64 * _ENOUGH_BLOCKS and depth >= 256:
        shape = 32, 32, 128
    else:
        shape = 64, 64, 64
    sizes = dict(zip(("ROWS", "COLUMNS", "DEPTH"), shape))
    stages = 2 if bits and rows > FEW_ROWS else 4
    return Tiling(sizes, {"ROWS": rows, "COLUMNS": columns}, stages=stages)


def attention(heads: int, rows: int, keys: int, width: int, itemsize: int) -> Tiling:
    """`heads` counts those of the keys, over the whole batch. Where they give few blocks, as for
    one token after many, the keys are split as in Flash-Decoding."""
    row_bytes = max(power_of_two(width), 64) * itemsize
    length, warps = max(8192 // row_bytes, 16), _WARPS if row_bytes <= 256 else _MOST_WARPS
    stages = 2 if row_bytes <= 512 else 1
    low = Tiling({"ROWS": LEAST_DOT, "KEYS": length}, {"ROWS": rows}, warps, stages, heads)
    splits = min(_ENOUGH_BLOCKS // max(low.blocks, 1), keys // _LEAST_KEYS, MOST_SPLITS)
    if splits > 2:
        return low._replace(splits=splits)
    is_tall = rows > FEW_ROWS and itemsize == 2 and width <= 128
    return low._replace(sizes={"ROWS": 64, "KEYS": length}) if is_tall else low


def merge(rows: int, width: int) -> Tiling:
    return Tiling({"ROWS": 1, "SPLITS": MOST_SPLITS, "LANES": power_of_two(width)}, {"ROWS": rows})


def scatter(rows: int, columns: int) -> Tiling:
    block = _WARP * _WARPS
    width = min(power_of_two(columns), block)
    return Tiling({"ROWS": block // width, "COLUMNS": width}, {"ROWS": rows, "COLUMNS": columns})
