"""The Makefile and CMakeLists.txt of an exported folder."""

from __future__ import annotations

from collections.abc import Sequence

from onnxsmith.targets.c.building import FLAGS
from onnxsmith.targets.c.export import templates
from onnxsmith.targets.c.export.settings import Settings

SOURCE_FOLDER = "model_src"

#: The compiler and the archiver, for levels that a machine's own never build for.
_CROSS_TOOLS = {
    "wasm32": ("zig cc -target wasm32-wasi", "zig ar"),
    "cortex-m4": ("arm-none-eabi-gcc", "arm-none-eabi-ar"),
}
_CORTEX_M4 = ("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16")


def write_recipes(sources: Sequence[str], settings: Settings) -> dict[str, str]:
    flags = [flag for flag in FLAGS if not flag.startswith("-O")]
    if settings.static:
        flags += ["-ffunction-sections", "-fdata-sections"]
    if settings.threaded:
        flags += ["-fPIC", "-fvisibility=hidden", "-pthread"]
    cpu_flags = _CORTEX_M4 if settings.bare_metal else settings.level.flags
    compiler, archiver = _CROSS_TOOLS.get(settings.level.name, ("", ""))
    values = {
        "name": settings.name,
        "cpu": settings.level.name,
        "static": settings.static,
        "bare_metal": settings.bare_metal,
        "compiler": compiler,
        "archiver": archiver,
        "libraries": "-lm -pthread" if settings.threaded else "-lm",
        "cpu_flags": cpu_flags,
        "flags": flags,
        "sources": sources,
        "source_paths": [f"{SOURCE_FOLDER}/{name}" for name in sources],
    }
    names = "Makefile", "CMakeLists.txt"
    return {name: templates.render(templates.read(f"{name}.jinja"), values) for name in names}
