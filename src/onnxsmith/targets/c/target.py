"""The machines that code can be generated for, and the choices that a build makes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from onnxsmith.options import Options
from onnxsmith.schedule.capabilities import Capabilities


class CrossTools(NamedTuple):
    """What builds for a microcontroller."""

    #: What stands before `gcc` and `ar`.
    prefix: str
    flags: tuple[str, ...]
    #: Only objects are built with zig, so the system in its target does no more than give headers.
    zig_target: str
    zig_cpu: str


@dataclass(frozen=True)
class Level:
    name: str
    family: Literal["x86", "arm", "riscv", "wasm", "generic"]
    #: Floats in a vector register.
    lanes: int
    #: Vectors across the register tile, which has six rows. Two for 16 registers, four for 32.
    tile_vectors: int
    #: What gcc and clang need to be told, when they already target the architecture.
    flags: tuple[str, ...] = ()
    #: The least level 2 cache that a core of this level has; 0 for none.
    cache_bytes: int = 1 << 18
    has_threads: bool = True
    #: None if an operating system gives it a heap and files.
    cross: CrossTools | None = None
    #: Those for integers that most instructions can name.
    registers: int = 14
    has_fpu: bool = True
    #: Arm's extensions for microcontrollers: pairs of int16 in a register, and 128-bit vectors.
    has_dsp: bool = False
    has_helium: bool = False

    @property
    def is_hosted(self) -> bool:
        return self.cross is None

    @property
    def widens_float16(self) -> bool:
        """Whether one instruction does that to a vector."""
        return self.family == "x86" or self.name == "aarch64"

    @property
    def panel(self) -> int:
        """Columns in a panel of packed weights."""
        return self.lanes * self.tile_vectors


# Spelt out, because gcc knows `-march=x86-64-v3` only from version 11.
_V3 = ("-mavx2", "-mfma", "-mf16c", "-mbmi", "-mbmi2", "-mmovbe")
_V4 = (*_V3, "-mavx512f", "-mavx512bw", "-mavx512cd", "-mavx512dq", "-mavx512vl")


def _microcontroller(name: str, cross: CrossTools, **abilities: Any) -> Level:
    family: Any = "riscv" if name.startswith("riscv") else "arm"
    return Level(name, family, 1, 4, cache_bytes=0, has_threads=False, cross=cross, **abilities)


def _cortex(core: str, *flags: str, **abilities: Any) -> Level:
    abi = "hard" if abilities.get("has_fpu", True) else "soft"
    flags = (f"-mcpu=cortex-{core}", "-mthumb", f"-mfloat-abi={abi}", *flags)
    zig = "thumb-linux-musleabi" + "hf" * (abi == "hard"), f"cortex_{core}"
    return _microcontroller(
        f"cortex-{core}", CrossTools("arm-none-eabi-", flags, *zig), **abilities
    )


_RV32IMC = CrossTools(
    "riscv64-unknown-elf-",
    ("-march=rv32imc", "-mabi=ilp32"),
    "riscv32-linux-musl",
    "generic_rv32+m+c",
)

LEVELS = {
    level.name: level
    for level in (
        Level("x86-64-v4", "x86", 16, 4, (*_V4, "-mprefer-vector-width=512"), 1 << 20),
        Level("x86-64-v3", "x86", 8, 2, _V3),
        Level("aarch64", "arm", 4, 4),
        Level("wasm32", "wasm", 4, 2, ("-msimd128",), has_threads=False),
        _cortex("m0", registers=8, has_fpu=False),
        _cortex("m4", "-mfpu=fpv4-sp-d16", has_dsp=True),
        _cortex("m7", "-mfpu=fpv5-sp-d16", has_dsp=True),
        _cortex("m55", has_dsp=True, has_helium=True),
        _microcontroller("riscv32", _RV32IMC, registers=28, has_fpu=False),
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
    #: Whether an Arm processor multiplies float16, as those since 2018 do.
    has_float16: bool = True

    @staticmethod
    def of(level: Level, options: Options, **abilities: Any) -> Target:
        """For a build here and for an export alike."""
        return Target(level, exact=options.exact, fast=options.precision == "fast", **abilities)

    @property
    def is_firmware(self) -> bool:
        """Whether the code is plain C for this one model, with none of the vector kernels."""
        return not self.heap and (not self.level.is_hosted or self.level.family == "generic")

    @property
    def has_fixed_point(self) -> bool:
        """Whether integers requantise, which round a near tie otherwise than the standard."""
        return not (self.level.is_hosted or self.exact)

    @property
    def alignment(self) -> int:
        return 8 if self.is_firmware else super().alignment

    @property
    def byte_product(self) -> str:
        """Without one, x86 sums unsigned bytes in int16, and others widen signed ones."""
        return self.byte_dot or ("saturating" if self.level.family == "x86" else "signed")

    @property
    def instructions(self) -> set[str]:
        """The kinds of word that it multiplies quicker than floats."""
        found = {"widened pairs" if self.level.family == "wasm" else f"{self.byte_product} bytes"}
        if self.level.family in ("x86", "wasm"):
            found.add("int16 pairs")
        if self.level.name == "aarch64" and self.has_float16 and self.fast:
            found.add("float16 pairs")
        return found

    @property
    def packs_tokens(self) -> bool:
        return self.heap and not self.exact

    @property
    def transposes_quickly(self) -> bool:
        return self.heap

    @property
    def cache_bytes(self) -> int:
        return self.level.cache_bytes or super().cache_bytes
