"""The composites that targets may have a form of their own for."""

from onnxsmith.core.composites.activations import gelu, layer_norm, log_softmax, rms_norm, softmax
from onnxsmith.core.composites.attention import attention, repeat_heads, with_fills
from onnxsmith.core.composites.definition import composite, inline, widened
from onnxsmith.core.composites.recurrent import gru, lstm
from onnxsmith.core.composites.trees import trees
from onnxsmith.core.composites.windows import conv, conv_transpose, pool, window_count, windows

__all__ = [
    "attention",
    "composite",
    "conv",
    "conv_transpose",
    "gelu",
    "gru",
    "inline",
    "layer_norm",
    "log_softmax",
    "lstm",
    "pool",
    "repeat_heads",
    "rms_norm",
    "softmax",
    "trees",
    "widened",
    "window_count",
    "windows",
    "with_fills",
]
