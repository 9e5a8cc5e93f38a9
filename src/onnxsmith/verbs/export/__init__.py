"""Write a model as a folder that works without onnxsmith."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Unpack

from onnxsmith import files
from onnxsmith.core.tensor import NeedsValueError
from onnxsmith.engine.targets import open_exporter
from onnxsmith.engine.tracing import trace_as_chosen
from onnxsmith.engine.variant import Choices
from onnxsmith.errors import InputError, UnsupportedError
from onnxsmith.operators import NeedsShapeError
from onnxsmith.options import ExportKeywords, Options
from onnxsmith.rewrites.cutting import expose
from onnxsmith.targets.exporter import Traced
from onnxsmith.verbs.export.folders import file_names, filling


def export(
    model: files.Source,
    folder: str | os.PathLike[str],
    *,
    to: str,
    force: bool = False,
    **options: Unpack[ExportKeywords],
) -> list[Path]:
    """Export a model, and return the files written.

    `dims` fixes named sizes, `shapes` sets the shapes of inputs, `values` turns inputs into
    constants, and `inputs` and `outputs` cut the graph. In a folder that exists, only files that
    an export wrote, and nobody has edited, are replaced; `force` replaces any that are in the way.
    All others stay. After an error the folder is as it was.

    The other options are for native code. `name` starts every C name, in place of "model".
    `cpu` is the instruction set; by default, this machine's. `system` cross-compiles a
    library for "linux", "macos" or "windows". `static` makes C that needs no heap, threads or
    files. `io`, "int8" or "uint8", makes a quantised model take and give its codes. The rest
    are as for `compile`.
    """
    checked = Options.check(options, ExportKeywords)
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"export takes the path of a folder, not {type(folder).__name__}")
    exporter = open_exporter(to, checked)
    expose(loaded := files.load(model), checked.cut_at)

    def trace(**more: Any) -> Traced:
        try:
            return trace_as_chosen(loaded, Choices(checked), **more)
        except NeedsValueError as error:
            raise UnsupportedError(f"{error}{advice_to_fix(error)}") from None

    inputs = [Path(model)] if isinstance(model, str | os.PathLike) else []
    with filling(Path(folder), inputs + files.external_files(loaded), force) as staging:
        exporter.write(loaded, trace, staging)
        return [Path(folder, name) for name in file_names(staging)]


def advice_to_fix(error: NeedsValueError) -> str:
    flags = [f"--value {name}=VALUE" for name in error.inputs]
    flags += [f"--dim {name}=SIZE" for name in error.symbols]
    if isinstance(error, NeedsShapeError):
        flags += [f"--shape {name}=SIZES" for name in error.unranked]
    return f"; an export needs that fixed: {' '.join(flags)}" if flags else ""
