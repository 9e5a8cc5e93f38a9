"""Opens the pickles of commit a6cef19, which name private objects where they lay then.

`OLD_NAMES` has what stands for each. Builds in such a pickle served only that very commit, so the
model is compiled again.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from onnxsmith.tools import session_options
from onnxsmith.tools.compiled import CompiledModel
from onnxsmith.tools.engines import Native, Reference
from onnxsmith.tools.load import load
from onnxsmith.tools.session import InferenceSession
from onnxsmith.tools.source import IN_MEMORY, Source
from onnxsmith.tools.stages import Choices
from onnxsmith.tools.variants import Variants


def _source(label: str, files: dict[str, bytes]) -> Source:
    return Source.from_data({"label": label, "in_memory": label == IN_MEMORY, "files": files})


def _native(threads: int | None, exact: bool, *builds: object) -> Native:
    return Native(threads, exact)


def _loaded_library(folder: Path, threads: int | None) -> CompiledModel:
    return load(folder, threads=threads)


def _choices(cls: type, *fields: Any) -> Choices:
    dims, shapes, values, outputs, _, _, state, weights = fields
    return Choices(dims, shapes, values, outputs, state=state, weights=weights)


class _Unused:
    def __new__(cls, *fields: object) -> _Unused:
        return super().__new__(cls)


class _Session(InferenceSession):
    def __setstate__(self, state: dict[str, Any]) -> None:
        self._serve(state["_compiled"], state["_compiled"]._runnable.summary, state["_options"])
        self.__class__ = InferenceSession  # type: ignore[assignment]


#: By module of `onnxsmith.tools`, and name. Where the pickle has `__new__` called, it is a class.
OLD_NAMES: dict[str, dict[str, Any]] = {
    "compiled": {"CompiledModel": CompiledModel},
    "engines": {"_restore": _native, "Reference": Reference},
    "fingerprints": {"Platform": _Unused},
    "load": {"LoadedModel": _loaded_library},
    "session": {"InferenceSession": _Session},
    "session_options": {
        "ExecutionMode": session_options.ExecutionMode,
        "GraphOptimizationLevel": session_options.GraphOptimizationLevel,
        "SessionOptions": session_options.SessionOptions,
    },
    "source": {"_restore": _source, "Summary": _Unused},
    "stages": {"Choices": type("Choices", (), {"__new__": _choices})},
    "variants": {"Variants": Variants},
}


def find(module: str, name: str) -> Any:
    """For the `__getattr__` of a module that once had this name."""
    return OLD_NAMES[module.rpartition(".")[2]][name]
