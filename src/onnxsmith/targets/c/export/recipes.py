"""The Makefile and CMakeLists.txt of an exported folder."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence

from onnxsmith.targets.c.building import FLAGS
from onnxsmith.targets.c.export import templating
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
        "NAME": settings.name.upper(),
        "cpu": settings.level.name,
        "static": settings.static,
        "bare metal": settings.bare_metal,
        "compiler": compiler,
        "archiver": archiver,
        "libraries": "-lm -pthread" if settings.threaded else "-lm",
        "cpu flags": " ".join(cpu_flags),
        "cpu flag list": ";".join(cpu_flags),
        "flags": _folded(flags, " \\\n\t"),
        "flag list": _folded(flags, "\n  "),
        "sources": _folded(sources, " \\\n\t"),
        "source paths": _folded((f"{SOURCE_FOLDER}/{name}" for name in sources), "\n  "),
    }
    names = "Makefile", "CMakeLists.txt"
    return {name: templating.fill(templating.read(f"{name}.in"), values) for name in names}


def _folded(words: Iterable[str], separator: str) -> str:
    return separator.join(textwrap.wrap(" ".join(words), 84, break_on_hyphens=False))
