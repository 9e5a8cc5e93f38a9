"""Opens the pickles of commit a6cef19, which name private objects where they lay then.

`OLD_NAMES` has what stands for each. Builds in such a pickle served only that very commit, so the
model is compiled again.
"""

from __future__ import annotations

import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from onnxsmith.engine.compiled_model import CompiledModel
from onnxsmith.engine.dispatch import Variants
from onnxsmith.engine.preparing import prepare
from onnxsmith.engine.source import IN_MEMORY, Source
from onnxsmith.interfaces.onnxruntime import options as session_options
from onnxsmith.interfaces.onnxruntime.session import InferenceSession
from onnxsmith.verbs.load import load


def _source(label: str, files: dict[str, bytes]) -> Source:
    return Source.from_data({"label": label, "in_memory": label == IN_MEMORY, "files": files})


def _native(threads: int | None, exact: bool, *builds: object) -> dict[str, Any]:
    return {"threads": threads, "exact": exact}


class _Reference(dict[str, Any]):
    def __new__(cls) -> _Reference:
        reference = super().__new__(cls)
        reference["target"] = "reference"
        return reference


def _variants(source: Source, engine: dict[str, Any], choices: dict[str, Any]) -> Variants:
    return prepare(source, **engine, **choices)


def _loaded_library(folder: Path, threads: int | None) -> CompiledModel:
    return load(folder, threads=threads)


def _choices(cls: type, *fields: Any) -> dict[str, Any]:
    dims, shapes, values, outputs, _, _, state, weights = fields
    traced = {"dims": dims, "shapes": shapes, "values": values, "outputs": outputs}
    return traced | {"state": state, "weights": weights}


class _Unused:
    def __new__(cls, *fields: object) -> _Unused:
        return super().__new__(cls)


class _SessionOptions:
    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        self.data = {name.lstrip("_"): value for name, value in state[1].items()}


class _Session(InferenceSession):
    def __setstate__(self, state: dict[str, Any]) -> None:
        options = session_options.from_data(state["_options"].data)
        self._serve(state["_compiled"]._runnable, options, {})
        self.__class__ = InferenceSession  # type: ignore[assignment]


#: By module of `onnxsmith.tools`, and name. Where the pickle has `__new__` called, it is a class.
OLD_NAMES: dict[str, dict[str, Any]] = {
    "compiled": {"CompiledModel": CompiledModel},
    "engines": {"_restore": _native, "Reference": _Reference},
    "fingerprints": {"Platform": _Unused},
    "load": {"LoadedModel": _loaded_library},
    "session": {"InferenceSession": _Session},
    "session_options": {
        "ExecutionMode": session_options.ExecutionMode,
        "GraphOptimizationLevel": session_options.GraphOptimizationLevel,
        "SessionOptions": _SessionOptions,
    },
    "source": {"_restore": _source, "Summary": _Unused},
    "stages": {"Choices": type("Choices", (), {"__new__": _choices})},
    "variants": {"Variants": _variants},
}

for _name, _objects in OLD_NAMES.items():
    sys.modules[f"{__name__}.{_name}"] = _module = ModuleType(f"{__name__}.{_name}")
    vars(_module).update(_objects)
