"""Give a float model narrower weights and arithmetic, in standard operators.

A `Scheme` learns from samples once, and can then be written into any copy of the model.

layers        the products, convolutions and tables that have weights
statistics    what is kept of a value while samples stream past
equalisation  moves range between activations and weights, in float
grids         chooses scales and zero points
chains        decides which values get a QDQ pair
gptq          rounds weights so that their errors cancel
retyping      lets nodes compute in another float type
switches      a model in which each layer can be quantised alone
"""

from onnxsmith.rewrites.quantize.float16 import Float16
from onnxsmith.rewrites.quantize.int4 import Int4
from onnxsmith.rewrites.quantize.int8 import Int8
from onnxsmith.rewrites.quantize.scheme import Observe, Scheme, prepare_model
from onnxsmith.rewrites.quantize.switches import with_switches

__all__ = ["Float16", "Int4", "Int8", "Observe", "Scheme", "prepare_model", "with_switches"]
