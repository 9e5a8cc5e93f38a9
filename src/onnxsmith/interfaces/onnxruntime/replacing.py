"""`replace_onnxruntime`: puts modules under onnxruntime's names that hold our classes."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from onnxsmith.interfaces import onnxruntime as interface
from onnxsmith.interfaces.onnxruntime import environment, exceptions, genuine
from onnxsmith.interfaces.onnxruntime.stand_ins import AbsentTools, refused

_NAME = "onnxruntime"
_EXTENSION = "onnxruntime.capi.onnxruntime_pybind11_state"
#: Programs import these, mostly for annotations. To use one is an error.
_REFUSED = (
    "AdapterFormat ModelCompiler OrtCompileApiFlags OrtEpDevice OrtExecutionProviderDevicePolicy"
    " OrtHardwareDevice OrtHardwareDeviceType OrtSparseFormat OrtSyncStream SparseTensor"
    " OrtDeviceMemoryType OrtDeviceVendorId OrtEpAssignedNode OrtEpAssignedSubgraph"
    " OrtEpContextData OrtEpContextDataBuffer OrtExternalInitializerInfo OrtMemoryInfoDeviceType"
    " ModelPackage ModelPackageComponentContext ModelPackageContext ModelPackageOptions"
    " ModelPackageWriteMode"
    " register_execution_provider_library unregister_execution_provider_library"
)


def replace_onnxruntime() -> None:
    """Make every later import of onnxruntime in this process give onnxsmith's interface.

    onnxruntime need not be installed. Where it is, its tools (`onnxruntime.quantization`,
    `onnxruntime.transformers`) stay importable, and their sessions are ours.
    """
    if getattr(sys.modules.get(_NAME), "__onnxsmith__", False):
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == _NAME]:
        genuine.displaced[name] = sys.modules.pop(name)
    installed = PathFinder.find_spec(_NAME)
    folder = Path(installed.origin).parent if installed and installed.origin else None
    if folder is None:
        sys.meta_path.append(AbsentTools())

    names: dict[str, Any] = {name: getattr(interface, name) for name in interface.__all__}
    names |= {name: refused(f"onnxruntime.{name}", "is not supported") for name in _REFUSED.split()}
    names["SessionIOBinding"] = interface.IOBinding
    release = {"__version__": environment.VERSION, "package_name": _NAME, "cuda_version": ""}
    low_level: dict[str, Any] = names | exceptions.ALL
    if folder:
        low_level["__getattr__"] = partial(_from_extension, folder)
    home = folder or Path(__file__).with_name("absent")
    _add(
        _NAME,
        names | release | {"version": environment.VERSION, "__onnxsmith__": True},
        [str(home)],
    )
    _add("onnxruntime.capi", {}, [str(home / "capi")])
    _add("onnxruntime.capi._pybind_state", low_level)
    _add(_EXTENSION, low_level)
    _add(
        "onnxruntime.capi.onnxruntime_inference_collection",
        names | {"Session": interface.InferenceSession},
    )
    _add("onnxruntime.capi.build_and_package_info", release | {"cuda_version": None})


def _add(name: str, contents: Mapping[str, Any], folders: Sequence[str] = ()) -> None:
    spec = ModuleSpec(name, None, origin=__file__)
    spec.submodule_search_locations = list(folders) or None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    vars(module).update(
        contents, __file__=str(Path(folders[0], "__init__.py")) if folders else __file__
    )
    if parent := name.rpartition(".")[0]:
        setattr(sys.modules[parent], name.rpartition(".")[2], module)


def _from_extension(folder: Path, name: str) -> Any:
    """The quantiser needs a few functions of the real one, such as `quantize_matmul_4bits`."""
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(genuine.displaced.get(_EXTENSION) or _load_extension(folder), name)


@cache
def _load_extension(folder: Path) -> ModuleType | None:
    spec, ours = (
        PathFinder.find_spec(_EXTENSION, [str(folder / "capi")]),
        sys.modules.pop(_EXTENSION),
    )
    try:
        if not (spec and spec.loader):
            return None
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module
    finally:
        sys.modules[_EXTENSION] = ours
