"""`onnxsmith.load`. It needs neither onnx nor a C compiler."""

from __future__ import annotations

import os
from pathlib import Path

from onnxsmith.engine.compiled_model import CompiledModel
from onnxsmith.engine.loaded_library import LoadedLibrary
from onnxsmith.errors import InputError
from onnxsmith.options import Options, RunKeywords


def load(folder: str | os.PathLike[str], *, threads: int | None = None) -> CompiledModel:
    """Make a folder from `export(..., to="library")` ready to run.

    The library is native code, so load only folders that you trust.

    Args:
        folder: What the export wrote.
        threads: How many work on one call; by default, the physical cores available.
    """
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"load takes the path of a folder, not {type(folder).__name__}")
    options = Options.check({"threads": threads}, RunKeywords)
    return CompiledModel(LoadedLibrary(Path(folder).resolve(), options.threads))
