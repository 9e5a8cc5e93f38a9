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
    from onnxsmith.interfaces.onnxruntime import *  # noqa: F403
    from onnxsmith.interfaces.onnxruntime.replacing import (
        replace_onnxruntime as replace_onnxruntime,
    )
    from onnxsmith.operators.registry import operator as operator
    from onnxsmith.verbs.compile import compile as compile
    from onnxsmith.verbs.export import export as export
    from onnxsmith.verbs.inspect import inspect as inspect
    from onnxsmith.verbs.load import load as load
    from onnxsmith.verbs.quantize import quantize as quantize
    from onnxsmith.verbs.rewrite.convert import convert as convert
    from onnxsmith.verbs.rewrite.edit import edit as edit
    from onnxsmith.verbs.rewrite.infer_shapes import infer_shapes as infer_shapes
    from onnxsmith.verbs.rewrite.simplify import simplify as simplify
    from onnxsmith.verbs.verify import verify as verify

#: Each public name -> the module that defines it, or that it is.
_HOMES = {
    "CompiledModel": "engine.compiled_model",
    "Tensor": "core.tensor",
    "backend": "backend",
    "compile": "verbs.compile",
    "convert": "verbs.rewrite.convert",
    "edit": "verbs.rewrite.edit",
    "export": "verbs.export",
    "infer_shapes": "verbs.rewrite.infer_shapes",
    "inspect": "verbs.inspect",
    "load": "verbs.load",
    "operator": "operators.registry",
    "ops": "ops",
    "quantize": "verbs.quantize",
    "replace_onnxruntime": "interfaces.onnxruntime.replacing",
    "unpickle": "engine.pickling",
    "verify": "verbs.verify",
    "simplify": "verbs.rewrite.simplify",
}
_ONNXRUNTIME = """
    ExecutionMode ExecutionOrder GraphOptimizationLevel IOBinding InferenceSession LoraAdapter
    ModelMetadata NodeArg OrtAllocatorType OrtArenaCfg OrtDevice OrtMemType OrtMemoryInfo OrtValue
    RunOptions SessionOptions copy_tensors create_and_register_allocator
    create_and_register_allocator_v2 disable_telemetry_events enable_telemetry_events
    get_all_providers get_available_providers get_build_info get_device get_ep_devices
    get_version_string has_collective_ops preload_dlls print_debug_info set_default_logger_callback
    set_default_logger_severity set_default_logger_verbosity set_global_thread_pool_sizes set_seed
"""
_HOMES |= dict.fromkeys(_ONNXRUNTIME.split(), "interfaces.onnxruntime")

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
