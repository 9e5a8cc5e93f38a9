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
    from onnxsmith.engine.compiled_model import CompiledModel as CompiledModel
    from onnxsmith.engine.pickling import unpickle as unpickle
    from onnxsmith.interfaces.onnxruntime.options import ExecutionMode as ExecutionMode
    from onnxsmith.interfaces.onnxruntime.options import (
        GraphOptimizationLevel as GraphOptimizationLevel,
    )
    from onnxsmith.interfaces.onnxruntime.options import RunOptions as RunOptions
    from onnxsmith.interfaces.onnxruntime.options import SessionOptions as SessionOptions
    from onnxsmith.interfaces.onnxruntime.options import (
        disable_telemetry_events as disable_telemetry_events,
    )
    from onnxsmith.interfaces.onnxruntime.options import (
        get_available_providers as get_available_providers,
    )
    from onnxsmith.interfaces.onnxruntime.options import get_device as get_device
    from onnxsmith.interfaces.onnxruntime.options import (
        set_default_logger_severity as set_default_logger_severity,
    )
    from onnxsmith.interfaces.onnxruntime.session import InferenceSession as InferenceSession
    from onnxsmith.interfaces.onnxruntime.session import NodeArg as NodeArg
    from onnxsmith.operators.registry import operator as operator
    from onnxsmith.verbs.compile import compile as compile
    from onnxsmith.verbs.export import export as export
    from onnxsmith.verbs.inspect import inspect as inspect
    from onnxsmith.verbs.load import load as load
    from onnxsmith.verbs.quantize import quantize as quantize
    from onnxsmith.verbs.rewrite.convert import convert as convert
    from onnxsmith.verbs.rewrite.infer_shapes import infer_shapes as infer_shapes
    from onnxsmith.verbs.rewrite.simplify import simplify as simplify
    from onnxsmith.verbs.verify import verify as verify

#: Each public name -> the module that defines it, or that it is.
_HOMES = {
    "CompiledModel": "engine.compiled_model",
    "ExecutionMode": "interfaces.onnxruntime.options",
    "GraphOptimizationLevel": "interfaces.onnxruntime.options",
    "InferenceSession": "interfaces.onnxruntime.session",
    "NodeArg": "interfaces.onnxruntime.session",
    "RunOptions": "interfaces.onnxruntime.options",
    "SessionOptions": "interfaces.onnxruntime.options",
    "Tensor": "core.tensor",
    "backend": "backend",
    "compile": "verbs.compile",
    "convert": "verbs.rewrite.convert",
    "disable_telemetry_events": "interfaces.onnxruntime.options",
    "export": "verbs.export",
    "get_available_providers": "interfaces.onnxruntime.options",
    "get_device": "interfaces.onnxruntime.options",
    "infer_shapes": "verbs.rewrite.infer_shapes",
    "inspect": "verbs.inspect",
    "load": "verbs.load",
    "operator": "operators.registry",
    "ops": "ops",
    "quantize": "verbs.quantize",
    "set_default_logger_severity": "interfaces.onnxruntime.options",
    "unpickle": "engine.pickling",
    "verify": "verbs.verify",
    "simplify": "verbs.rewrite.simplify",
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
