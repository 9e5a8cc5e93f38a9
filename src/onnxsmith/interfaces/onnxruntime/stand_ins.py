"""Stands in for onnxruntime's package and its tools where it is not installed.

Libraries such as Optimum look for the package's version, and import its quantiser and optimiser
whether they use them or not. So those import, and are refused only when they are called.
"""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.metadata
import os
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from onnxsmith.interfaces.onnxruntime.environment import VERSION
from onnxsmith.interfaces.onnxruntime.exceptions import refusal
from onnxsmith.interfaces.onnxruntime.values import element_dtype

_TOOLS = "backend", "datasets", "quantization", "tools", "transformers"
_NOT_INSTALLED = "is one of onnxruntime's tools: install onnxruntime to use it"


class _Refused(type):
    """A class that can be named, subclassed and asked for members, but never called."""

    _reason: str

    def __call__(cls, *arguments: object, **keywords: object) -> NoReturn:
        raise refusal(f"{cls.__name__} {cls._reason}")

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        setattr(cls, name, member := refused(f"{cls.__name__}.{name}", cls._reason))
        return member


def refused(name: str, reason: str) -> type:
    return _Refused(name, (), {"_reason": reason})


class TypeHelper:
    """The one tool that Optimum needs for running a model. It reads names like "tensor(float)"."""

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        import onnx

        name = ort_type.removeprefix("tensor(").removesuffix(")")
        return int(onnx.TensorProto.DataType.Value(name.upper()))

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return element_dtype(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        dtype = element_dtype(TypeHelper.ort_type_to_onnx_type(ort_type))
        return getattr(importlib.import_module("torch"), dtype.name)


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        fields = f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {VERSION}\n"
        return fields if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path


class AbsentTools(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, tool, *_ = f"{name}.".split(".")
        is_tool = package == "onnxruntime" and tool in _TOOLS
        return ModuleSpec(name, self, is_package=True) if is_tool else None

    def exec_module(self, module: ModuleType) -> None:
        def member(name: str) -> Any:
            if module.__name__ == "onnxruntime.backend":
                return getattr(importlib.import_module("onnxsmith.backend"), name)
            if name.startswith("_"):
                raise AttributeError(name)
            stand_in = refused(f"{module.__name__}.{name}", _NOT_INSTALLED)
            return vars(module).setdefault(name, stand_in)

        vars(module).update(__getattr__=member, TypeHelper=TypeHelper)

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        if getattr(context, "name", None) == "onnxruntime":
            yield _Distribution()
