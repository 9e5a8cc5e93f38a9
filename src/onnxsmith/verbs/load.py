"""`onnxsmith.load`. It needs neither onnx nor a C compiler."""

from __future__ import annotations

import os
from pathlib import Path

from onnxsmith.engine.compiled import CompiledModel
from onnxsmith.engine.exported import ExportedLibrary
from onnxsmith.engine.keywords import check_threads
from onnxsmith.errors import InputError


def load(folder: str | os.PathLike[str], *, threads: int | None = None) -> CompiledModel:
    """Make a folder from `export(..., to="library")` ready to run.

    The library is native code, so load only folders that you trust.

    Args:
        folder: What the export wrote.
        threads: How many work on one call; by default, the physical cores available.
    """
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"load takes the path of a folder, not {type(folder).__name__}")
    check_threads(threads)
    return CompiledModel(ExportedLibrary(Path(folder).resolve(), threads))
