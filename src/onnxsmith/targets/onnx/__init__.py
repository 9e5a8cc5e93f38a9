"""Core graphs, and operations of any version, as ONNX nodes of one opset.

A `Writer` collects `Step`s, which belong to no graph yet: an attempt that fails, or a value that
nothing reads, leaves no trace. `lower` gives it a core graph, and `Assembler` turns the steps that
some values need into onnx-ir nodes.
"""

from onnxsmith.targets.onnx.assembly import Assembler, Names, to_tensor
from onnxsmith.targets.onnx.kernels import types_lost
from onnxsmith.targets.onnx.lowering import lower
from onnxsmith.targets.onnx.steps import Value, needed_steps
from onnxsmith.targets.onnx.writer import UNEQUAL_BRANCHES_SINCE, Writer

__all__ = [
    "UNEQUAL_BRANCHES_SINCE",
    "Assembler",
    "Names",
    "Value",
    "Writer",
    "lower",
    "needed_steps",
    "to_tensor",
    "types_lost",
]
