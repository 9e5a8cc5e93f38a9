"""Make a model smaller, at the same opset and for the same inputs.

The model is traced once. Passes over whole graphs and rules for single nodes then take turns
until nothing changes. No edit adds to the number of nodes, but for an inlined branch.
"""

from onnxsmith.rewrites.simplify.driver import simplify_model

__all__ = ["simplify_model"]
