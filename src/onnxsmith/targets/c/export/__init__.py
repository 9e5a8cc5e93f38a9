"""A model as a folder for people without Python: C sources, or a shared library.

Both wrap what `generate` writes in the functions of `model.h`, which `templates/api.c.jinja`
defines over a table of the inputs and outputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from onnxsmith.operators import TracedModel
from onnxsmith.runtime import exported
from onnxsmith.runtime.code import Code
from onnxsmith.runtime.streams import Pair
from onnxsmith.targets.c.export import footprint, templates, toolchains
from onnxsmith.targets.c.export.contents import CONSTANTS, Contents, side_by_side, write_files
from onnxsmith.targets.c.export.recipes import write_recipes
from onnxsmith.targets.c.export.settings import Settings, resolve

__all__ = ["Settings", "measure", "resolve", "write_c", "write_library"]


def write_c(traced: TracedModel, pairs: Sequence[Pair], folder: Path, settings: Settings) -> None:
    contents = Contents(traced, pairs, folder, settings)
    units = contents.write_sources({"npy.h": templates.read("npy.h")})
    write_files(folder, {"model_run.c": contents.fill("model_run.c")})
    write_files(folder, write_recipes(units, settings))
    contents.manifest().write(folder)


def write_library(
    traced: TracedModel, pairs: Sequence[Pair], folder: Path, settings: Settings
) -> None:
    contents = Contents(traced, pairs, folder, settings)
    header = {"model.h": contents.fill("model.h")}
    library = toolchains.build_library(side_by_side(contents.sources() | header), folder, settings)
    write_files(folder, header)
    built = exported.Binary(
        library.name,
        settings.system or exported.this_system(),
        toolchains.architecture(settings.level),
        settings.prefix,
        exported.checksum(Code.read(library)),
    )
    contents.manifest(built).write(folder)


def measure(written: Sequence[Path], settings: Settings) -> footprint.Footprint | None:
    """What a static export takes beside its weights and its arena, if that can be measured."""
    paths = [p for p in written if p.suffix in (".c", ".h") and p.name != "model_run.c"]
    sources = {path.name: path.read_text() for path in paths if path.name != CONSTANTS}
    return footprint.measure(side_by_side(sources), settings.options)
