"""Core graphs, and operations of any version, as ONNX nodes of one opset.

A `Writer` collects `PendingNode`s, which belong to no graph yet: an attempt that fails, or a value
that nothing reads, leaves no trace. `lower` gives it a core graph, and `Assembler` turns those that
some values need into onnx-ir nodes.
"""

from onnxsmith.targets.onnx.assembly import Assembler, Names, to_tensor
from onnxsmith.targets.onnx.equivalents import EQUIVALENTS, is_quantised
from onnxsmith.targets.onnx.limits import Limits, cost
from onnxsmith.targets.onnx.lowering import lower
from onnxsmith.targets.onnx.onnxruntime_kernels import types_lost
from onnxsmith.targets.onnx.pending import Value, nodes_behind, now
from onnxsmith.targets.onnx.reshaping import reshape
from onnxsmith.targets.onnx.sizes import Sizes
from onnxsmith.targets.onnx.writer import UNEQUAL_BRANCHES_SINCE, Writer

__all__ = [
    "EQUIVALENTS",
    "UNEQUAL_BRANCHES_SINCE",
    "Assembler",
    "Limits",
    "Names",
    "Sizes",
    "Value",
    "Writer",
    "cost",
    "is_quantised",
    "lower",
    "nodes_behind",
    "now",
    "reshape",
    "to_tensor",
    "types_lost",
]
