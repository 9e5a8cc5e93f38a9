"""Primitives in terms of other primitives, for opsets that lack the operator.

Each function takes the node and its inputs, and raises `UnsupportedError` if it has nothing better.
"""

from onnxsmith.targets.onnx.substitutes import integers, positions, reals
from onnxsmith.targets.onnx.substitutes.registry import SUBSTITUTES

__all__ = ["SUBSTITUTES", "integers", "positions", "reals"]
