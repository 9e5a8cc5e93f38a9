"""The operator definitions, a file to a family, and the walk that traces a model with them."""

import importlib
import pkgutil

from onnxsmith.operators.interface import NeedsShapeError
from onnxsmith.operators.registry import DEFINITIONS
from onnxsmith.operators.tracing import TracedModel, trace_model, trace_node
from onnxsmith.operators.values import Listed, Maybe, Opaque, Packed, Value

__all__ = [
    "Listed",
    "Maybe",
    "NeedsShapeError",
    "Opaque",
    "Packed",
    "TracedModel",
    "Value",
    "trace_model",
    "trace_node",
]


def _register_families() -> None:
    for family in "standard", "ml", "microsoft":
        package = importlib.import_module(f"{__name__}.{family}")
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)


_register_families()
#: The definitions as they were before any user added to them.
BUILT_IN = dict(DEFINITIONS)
