"""An ONNX compiler: fast native code, standalone C, PyTorch source, or another opset.

Names are imported when they are first used, so that running a cached model loads no compiler.
"""

import importlib
from typing import TYPE_CHECKING, Any

from onnxsmith.errors import OnnxsmithError, OnnxsmithWarning

if TYPE_CHECKING:
    from onnxsmith.tools.compile import compile as compile

#: Each public name -> the module that defines it, or that it is.
_HOMES = {
    "compile": "tools.compile",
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
