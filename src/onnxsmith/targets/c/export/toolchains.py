"""Compiles an export: with this machine's compiler, or with zig for another machine."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from onnxsmith.errors import BuildError
from onnxsmith.runtime.exported import this_architecture, this_system
from onnxsmith.runtime.toolchain import Compiler, zig_compiler
from onnxsmith.targets.c import building
from onnxsmith.targets.c.export.settings import Settings
from onnxsmith.targets.c.target import Level

_ARCHITECTURES = {"x86-64-v3": "x86_64", "x86-64-v4": "x86_64", "aarch64": "aarch64"}
#: In zig's words. The glibc is the oldest that current wheels of NumPy run on, or older.
_ZIG_SYSTEMS = {"linux": "linux-gnu.2.17", "macos": "macos", "windows": "windows-gnu"}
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


def _zig(purpose: str) -> Compiler:
    if compiler := zig_compiler():
        return compiler
    raise BuildError(f"{purpose} needs the zig extra: pip install 'onnxsmith[zig]'")
