"""The rows: every step of every operator that does more than take new types.

Rows of one operator and one opset apply in the order written, and in reverse on the way down.
"""

from onnxsmith.opsets.history import arithmetic, layers, ml, resizing, tensors, wording

CHANGES = (
    *arithmetic.CHANGES,
    *tensors.CHANGES,
    *layers.CHANGES,
    *resizing.CHANGES,
    *ml.CHANGES,
    *wording.CHANGES,
)
