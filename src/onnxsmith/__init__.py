"""An ONNX compiler: fast native code, standalone C, PyTorch source, or another opset.

Names are imported when they are first used, so that running a cached model loads no compiler.
"""

import importlib
from typing import TYPE_CHECKING, Any

from onnxsmith.errors import OnnxsmithError, OnnxsmithWarning

if TYPE_CHECKING:
    from onnxsmith import backend as backend
    from onnxsmith import ops as ops
    from onnxsmith.core.tensor import Tensor as Tensor
    from onnxsmith.operators.registry import operator as operator
    from onnxsmith.tools.compile import compile as compile
    from onnxsmith.tools.compiled import CompiledModel as CompiledModel
    from onnxsmith.tools.export import export as export
    from onnxsmith.tools.inspect import inspect as inspect
    from onnxsmith.tools.load import load as load
    from onnxsmith.tools.pickling import unpickle as unpickle
    from onnxsmith.tools.rewrite.convert import convert as convert
    from onnxsmith.tools.rewrite.infer_shapes import infer_shapes as infer_shapes
    from onnxsmith.tools.rewrite.simplify import simplify as simplify
    from onnxsmith.tools.session import InferenceSession as InferenceSession
    from onnxsmith.tools.session import NodeArg as NodeArg
    from onnxsmith.tools.session_options import ExecutionMode as ExecutionMode
    from onnxsmith.tools.session_options import GraphOptimizationLevel as GraphOptimizationLevel
    from onnxsmith.tools.session_options import RunOptions as RunOptions
    from onnxsmith.tools.session_options import SessionOptions as SessionOptions
    from onnxsmith.tools.session_options import disable_telemetry_events as disable_telemetry_events
    from onnxsmith.tools.session_options import get_available_providers as get_available_providers
    from onnxsmith.tools.session_options import get_device as get_device
    from onnxsmith.tools.session_options import (
        set_default_logger_severity as set_default_logger_severity,
    )
    from onnxsmith.tools.verify import verify as verify

#: Each public name -> the module that defines it, or that it is.
_HOMES = {
    "CompiledModel": "tools.compiled",
    "ExecutionMode": "tools.session_options",
    "GraphOptimizationLevel": "tools.session_options",
    "InferenceSession": "tools.session",
    "NodeArg": "tools.session",
    "RunOptions": "tools.session_options",
    "SessionOptions": "tools.session_options",
    "Tensor": "core.tensor",
    "backend": "backend",
    "compile": "tools.compile",
    "convert": "tools.rewrite.convert",
    "disable_telemetry_events": "tools.session_options",
    "export": "tools.export",
    "get_available_providers": "tools.session_options",
    "get_device": "tools.session_options",
    "infer_shapes": "tools.rewrite.infer_shapes",
    "inspect": "tools.inspect",
    "load": "tools.load",
    "operator": "operators.registry",
    "ops": "ops",
    "set_default_logger_severity": "tools.session_options",
    "unpickle": "tools.pickling",
    "verify": "tools.verify",
    "simplify": "tools.rewrite.simplify",
}

__all__ = ["OnnxsmithError", "OnnxsmithWarning"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_HOMES[name]}")
    globals()[name] = value = getattr(module, name, module)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
