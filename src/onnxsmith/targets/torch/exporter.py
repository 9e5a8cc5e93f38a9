"""The target `to="torch"`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import onnx_ir as ir

from onnxsmith.targets.exporter import Exporter, Traced
from onnxsmith.targets.torch import write_torch
from onnxsmith.targets.torch.lowering import lower
from onnxsmith.targets.torch.notes import Notes
from onnxsmith.targets.torch.program import translate


class Torch(Exporter):
    def write(self, model: ir.Model, trace: Callable[..., Traced], folder: Path) -> None:
        write_torch(model, lambda **more: trace(**more)[0], folder)

    def obstacles(self, model: ir.Model, traced: Traced) -> list[str]:
        whole, _ = traced
        not_tensors = [
            f"{port.name!r} is a {port.type}, and PyTorch source takes and gives only tensors"
            for port in (*whole.inputs, *whole.outputs)
            if port.kind != "tensor"
        ]
        if not not_tensors:
            translate(lower(whole.graph), whole.outputs, Notes(model).label)
        return not_tensors
