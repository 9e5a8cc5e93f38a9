"""The machines that code can be generated for, and the choices that a build makes."""

from __future__ import annotations

from dataclasses import dataclass

from onnxsmith.shapes import Dim, symbol

#: The context's number of threads, where it is not 1 for certain. No model can use the name.
THREADS = symbol("$threads", 1, 1024)


@dataclass(frozen=True)
class Level:
    name: str
    #: Floats in a vector register.
    lanes: int
    #: Vectors across the register tile, which has six rows. Two for 16 registers, four for 32.
    tile_vectors: int
    #: What gcc and clang need to be told, when they already target the architecture.
    flags: tuple[str, ...] = ()

    @property
    def panel(self) -> int:
        """Columns in a panel of packed weights."""
        return self.lanes * self.tile_vectors


LEVELS = {
    level.name: level
    for level in (
        Level("x86-64-v4", 16, 4, ("-march=x86-64-v4", "-mprefer-vector-width=512")),
        Level("x86-64-v3", 8, 2, ("-march=x86-64-v3",)),
        Level("aarch64", 4, 4),
        Level("wasm32", 4, 2, ("-msimd128",)),
        Level("cortex-m4", 1, 4),
        Level("generic", 4, 2),
    )
}


@dataclass(frozen=True)
class Options:
    level: Level
    #: Do without Winograd, which may spread a non-finite input as NaN through a tile.
    exact: bool = False
    threaded: bool = True
    #: Without a heap, every size must be known and the caller supplies the arena.
    heap: bool = True
    #: Let a caller time each step.
    profiled: bool = True

    @property
    def threads(self) -> Dim:
        return THREADS if self.threaded else 1
