"""Compiles an export: with this machine's compiler, or with zig for another machine."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from onnxsmith.errors import BuildError
from onnxsmith.runtime.exported import this_architecture, this_system
from onnxsmith.runtime.toolchain import Compiler, zig_compiler
from onnxsmith.targets.c import building
from onnxsmith.targets.c.export.settings import Settings
from onnxsmith.targets.c.target import Level

_ARCHITECTURES = {"x86-64-v3": "x86_64", "x86-64-v4": "x86_64", "aarch64": "aarch64"}
#: In zig's words. The glibc is the oldest that current wheels of NumPy run on, or older.
_ZIG_SYSTEMS = {"linux": "linux-gnu.2.17", "macos": "macos", "windows": "windows-gnu"}
#: Only objects are built for these, so the system does no more than supply headers.
_ZIG_TARGETS = {"cortex-m4": "thumb-linux-musleabihf"}
_LIBRARY_FILES = {"macos": "lib{}.dylib", "windows": "{}.dll"}


def architecture(level: Level) -> str:
    return _ARCHITECTURES.get(level.name) or this_architecture()


def build_library(sources: Mapping[str, str], folder: Path, settings: Settings) -> Path:
    system, processor = settings.system or this_system(), architecture(settings.level)
    if settings.system is None and processor == this_architecture():
        compiler, flags = building.find_compiler(), []
    else:
        compiler = _zig(f"building for {system} on {processor}")
        flags = ["-target", f"{processor}-{_ZIG_SYSTEMS.get(system, system)}"]
    flags += building.machine_flags(settings.level, compiler)
    library = folder / _LIBRARY_FILES.get(system, "lib{}.so").format(settings.name)
    # No path of this machine may end up in the library.
    link_flags = {
        "macos": [f"-Wl,-install_name,@rpath/{library.name}", "-Wl,-S"],
        "windows": ["-s", f"-Wl,--out-implib,{settings.name}.lib"],
    }.get(system, [f"-Wl,-soname,{library.name}", "-Wl,-S"])
    building.build_library(sources, library, compiler, flags, link_flags)
    return library


def code_bytes(sources: Mapping[str, str], level: Level) -> int | None:
    """The flash that these sources take, by zig's compiler; None if that cannot be measured."""
    if level.name == "wasm32" or not (compiler := zig_compiler()):
        return None
    target = _ZIG_TARGETS.get(level.name) or f"{architecture(level)}-linux-musl"
    flags = ["-target", target, *building.machine_flags(level, compiler)]
    objects = building.build_objects(sources, compiler, [*flags, "-fno-unwind-tables"])
    return sum(map(_loaded_bytes, objects))


def _zig(purpose: str) -> Compiler:
    if compiler := zig_compiler():
        return compiler
    raise BuildError(f"{purpose} needs the zig extra: pip install 'onnxsmith[zig]'")


def _loaded_bytes(path: Path) -> int:
    """The sizes of an ELF object's sections that are loaded and have contents."""
    with path.open("rb") as file:
        return sum(
            section["sh_size"]
            for section in ELFFile(file).iter_sections()
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_type"] != "SHT_NOBITS"
        )
