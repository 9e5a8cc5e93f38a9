"""The machines that code can be generated for, and the choices that a build makes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from onnxsmith.options import Options
from onnxsmith.schedule.capabilities import Capabilities


@dataclass(frozen=True)
class Level:
    name: str
    family: Literal["x86", "arm", "wasm", "generic"]
    #: Floats in a vector register.
    lanes: int
    #: Vectors across the register tile, which has six rows. Two for 16 registers, four for 32.
    tile_vectors: int
    #: What gcc and clang need to be told, when they already target the architecture.
    flags: tuple[str, ...] = ()
    #: The least level 2 cache that a core of this level has; 0 for none.
    cache_bytes: int = 1 << 18
    has_threads: bool = True
    #: Whether an operating system gives it a heap and files.
    is_hosted: bool = True

    @property
    def has_cache(self) -> bool:
        return self.cache_bytes > 0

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
        Level("x86-64-v4", "x86", 16, 4, (*_V4, "-mprefer-vector-width=512"), 1 << 20),
        Level("x86-64-v3", "x86", 8, 2, _V3),
        Level("aarch64", "arm", 4, 4),
        Level("wasm32", "wasm", 4, 2, ("-msimd128",), has_threads=False),
        Level("cortex-m4", "arm", 1, 4, cache_bytes=0, has_threads=False, is_hosted=False),
        Level("generic", "generic", 4, 2),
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
class Target(Capabilities):
    level: Level
    #: Do without the methods that round more than a plain sum: Winograd's, and int16 inputs.
    exact: bool = False
    #: Round the operands of products to 16 bits, where that is quicker.
    fast: bool = False
    #: Let a caller time each step.
    profiled: bool = True
    #: The kind of byte that the machine's dot product takes with signed weights, if it has one.
    byte_dot: Literal["unsigned", "signed"] | None = None

    @staticmethod
    def of(level: Level, options: Options, **abilities: Any) -> Target:
        """For a build here and for an export alike."""
        return Target(level, exact=options.exact, **abilities)

    @property
    def byte_product(self) -> str:
        """Without one, x86 sums unsigned bytes in int16, and others widen signed ones."""
        return self.byte_dot or ("saturating" if self.level.family == "x86" else "signed")

    @property
    def instructions(self) -> set[str]:
        """The kinds of word that it multiplies quicker than floats."""
        found = {f"{self.byte_product} bytes"}
        if self.level.family in ("x86", "wasm"):
            found.add("int16 pairs")
        return found

    @property
    def cache_bytes(self) -> int:
        return self.level.cache_bytes or super().cache_bytes
