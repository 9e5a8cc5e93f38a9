"""The composites that targets may have a form of their own for."""

from onnxsmith.core.composites.activations import gelu, layer_norm, log_softmax, rms_norm, softmax
from onnxsmith.core.composites.attention import attention, repeat_heads, with_fills
from onnxsmith.core.composites.caches import write_cache
from onnxsmith.core.composites.channel_norms import batch_norm, group_norm, instance_norm
from onnxsmith.core.composites.definition import composite, inline, widened
from onnxsmith.core.composites.detection import suppress
from onnxsmith.core.composites.fourier import fourier
from onnxsmith.core.composites.pooling import average_pool
from onnxsmith.core.composites.quantisation import dequantize, fake_quantize, quantize
from onnxsmith.core.composites.recurrent import gru, lstm
from onnxsmith.core.composites.resizing import resize
from onnxsmith.core.composites.sampling import grid_sample
from onnxsmith.core.composites.trees import trees
from onnxsmith.core.composites.windows import conv, conv_transpose, pool, window_count, windows

__all__ = [
    "attention",
    "average_pool",
    "batch_norm",
    "composite",
    "conv",
    "conv_transpose",
    "dequantize",
    "fake_quantize",
    "fourier",
    "gelu",
    "grid_sample",
    "group_norm",
    "gru",
    "inline",
    "instance_norm",
    "layer_norm",
    "log_softmax",
    "lstm",
    "pool",
    "quantize",
    "repeat_heads",
    "resize",
    "rms_norm",
    "softmax",
    "suppress",
    "trees",
    "widened",
    "window_count",
    "windows",
    "with_fills",
    "write_cache",
]
