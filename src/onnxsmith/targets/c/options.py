"""The machines that code can be generated for, and the choices that a build makes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from onnxsmith.shapes import Dim, symbol

#: The context's number of threads, where it is not 1 for certain. No model can use the name.
THREADS = symbol("$threads", 1, 1024)
#: Whether the context holds the state that an earlier call left.
RESUMED = symbol("$resumed", 0, 1)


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


# Spelt out, because gcc knows `-march=x86-64-v3` only from version 11.
_V3 = ("-mavx2", "-mfma", "-mf16c", "-mbmi", "-mbmi2", "-mmovbe")
_V4 = (*_V3, "-mavx512f", "-mavx512bw", "-mavx512cd", "-mavx512dq", "-mavx512vl")

LEVELS = {
    level.name: level
    for level in (
        Level("x86-64-v4", 16, 4, (*_V4, "-mprefer-vector-width=512")),
        Level("x86-64-v3", 8, 2, _V3),
        Level("aarch64", 4, 4),
        Level("wasm32", 4, 2, ("-msimd128",)),
        Level("cortex-m4", 1, 4),
        Level("generic", 4, 2),
    )
}


class DotProduct(NamedTuple):
    """An extension that a level does not promise, so only code for this very machine uses it."""

    level: str
    feature: str
    takes: Literal["unsigned", "signed"]
    flag: str
    zig_feature: str


DOT_PRODUCTS = (
    DotProduct("x86-64-v4", "avx512_vnni", "unsigned", "-mavx512vnni", "avx512vnni"),
    DotProduct("x86-64-v3", "avx_vnni", "unsigned", "-mavxvnni", "avxvnni"),
    DotProduct("aarch64", "asimddp", "signed", "-march=armv8.2-a+dotprod", "dotprod"),
)


@dataclass(frozen=True)
class Options:
    level: Level
    #: Do without the methods that round more than a plain sum: Winograd's, and int16 inputs.
    exact: bool = False
    threaded: bool = True
    #: Without a heap, every size must be known and the caller supplies the arena.
    heap: bool = True
    #: Let a caller time each step.
    profiled: bool = True
    #: Read each weight through a table of addresses, so that builds can share their weights.
    weight_table: bool = False
    #: The kind of byte that the machine's dot product takes with signed weights, if it has one.
    byte_dot: Literal["unsigned", "signed"] | None = None

    @property
    def byte_product(self) -> str:
        """Without one, x86 sums unsigned bytes in int16, and others widen signed ones."""
        return self.byte_dot or ("saturating" if self.level.name.startswith("x86") else "signed")

    @property
    def threads(self) -> Dim:
        return THREADS if self.threaded else 1
