"""The Makefile and CMakeLists.txt of an exported folder."""

from __future__ import annotations

from collections.abc import Sequence

from onnxsmith.targets.c.building import FLAGS
from onnxsmith.targets.c.export import templates
from onnxsmith.targets.c.export.settings import Settings
from onnxsmith.targets.c.target import Target

SOURCE_FOLDER = "model_src"

#: Plain C needs no vectors, but wants fused multiply-adds, and an arena that changes its type.
_FIRMWARE_FLAGS = [flag for flag in FLAGS if flag.startswith("-f") and "vectorize" not in flag]


def model_flags(target: Target) -> list[str]:
    """Those that the code relies on."""
    flags = ["-std=c99", *_FIRMWARE_FLAGS] if target.is_firmware else list(FLAGS)
    flags += ["-fno-tree-vectorize"] * target.level.has_helium  # GCC makes floats slower with it.
    flags += ["-ffunction-sections", "-fdata-sections"] * (not target.heap)
    flags += ["-fPIC", "-fvisibility=hidden", "-pthread"] * target.threaded
    return [flag for flag in flags if not flag.startswith("-O")]


def write_recipes(sources: Sequence[str], settings: Settings) -> dict[str, str]:
    level, compiler, archiver = settings.level, "", ""
    if level.cross:
        compiler, archiver = f"{level.cross.prefix}gcc", f"{level.cross.prefix}ar"
    elif level.family == "wasm":
        compiler, archiver = "zig cc -target wasm32-wasi", "zig ar"
    values = {
        "name": settings.name,
        "cpu": settings.level.name,
        "static": settings.static,
        "bare_metal": settings.bare_metal,
        "compiler": compiler,
        "archiver": archiver,
        "libraries": "-lm -pthread" if settings.threaded else "-lm",
        "cpu_flags": (level.cross or level).flags,
        "firmware": settings.options.is_firmware,
        "family": level.family,
        "flags": model_flags(settings.options),
        "sources": sources,
        "source_paths": [f"{SOURCE_FOLDER}/{name}" for name in sources],
    }
    names = "Makefile", "CMakeLists.txt"
    return {name: templates.render(templates.read(f"{name}.jinja"), values) for name in names}
