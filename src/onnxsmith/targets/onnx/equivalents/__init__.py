"""Operators in terms of other operators, for a reader that takes only some.

Each function takes a `Writer`, then the inputs and attributes of the operator's newest version, and
raises `UnsupportedError` where it does not apply. What it writes may be replaced in turn, so a few
rows reach far: a mean is a pool, which is a convolution. The `Writer` keeps the cheapest.
"""

from onnxsmith.targets.onnx.equivalents import arithmetic, layers, movement, quantised
from onnxsmith.targets.onnx.equivalents.quantised import is_quantised
from onnxsmith.targets.onnx.equivalents.registry import EQUIVALENTS

__all__ = ["EQUIVALENTS", "arithmetic", "is_quantised", "layers", "movement", "quantised"]
