"""Writes new nodes as calls."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnxsmith.core.dtypes import Array
from onnxsmith.rewrites.editor import Editor


@dataclass(frozen=True)
class Inserter:
    """Nodes go before `reader`. Constants go to the main graph, where equal ones are merged."""

    editor: Editor
    reader: ir.Node
    #: The value after which constants are named.
    subject: ir.Value

    def __call__(self, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        return self.editor.insert(self.reader, op_type, inputs, **attributes).outputs[0]

    def cast(self, x: ir.Value, to: ir.DataType = ir.DataType.FLOAT) -> ir.Value:
        return self("Cast", x, to=to.value)

    def constant(self, role: str, array: Array) -> ir.Value:
        return self.editor.constant(self.editor.graph, f"{self.subject.name}_{role}", array)
