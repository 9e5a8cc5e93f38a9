"""Core graphs, and operations of any version, as ONNX nodes of one opset.

A `Writer` collects `PendingNode`s, which belong to no graph yet: an attempt that fails, or a value
that nothing reads, leaves no trace. `lower` gives it a core graph, and `Assembler` turns those that
some values need into onnx-ir nodes.
"""

from onnxsmith.targets.onnx.assembly import Assembler, Names, to_tensor
from onnxsmith.targets.onnx.lowering import lower
from onnxsmith.targets.onnx.onnxruntime_kernels import types_lost
from onnxsmith.targets.onnx.pending import Value, nodes_behind
from onnxsmith.targets.onnx.writer import UNEQUAL_BRANCHES_SINCE, Writer

__all__ = [
    "UNEQUAL_BRANCHES_SINCE",
    "Assembler",
    "Names",
    "Value",
    "Writer",
    "lower",
    "nodes_behind",
    "to_tensor",
    "types_lost",
]
