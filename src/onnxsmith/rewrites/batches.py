"""Write a changed batch size into the operands that had the old one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnxsmith.operators.batches import Batch, Fix, Move, Repeat
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import constant_target
from onnxsmith.rewrites.writing import described, insert_before
from onnxsmith.shapes import Dim, symbols_of
from onnxsmith.targets.onnx import Sizes, Value, Writer


def rebatch(editor: Editor, batch: Batch) -> None:
    """The editor's facts are those of the trace that changed the batch."""
    value, axis = next(iter(batch.axes.items()))
    source = described(editor, value)
    assert source.shape is not None
    replaced = [
        node.inputs[fix.position] for (_, node), fixes in batch.fixes.items() for fix in fixes
    ]
    for (_, node), fixes in batch.fixes.items():
        write = Writer(editor.opset)
        operands: list[Any] = [x and described(editor, x) for x in node.inputs]
        correct = _Correction(
            editor, write, Sizes.of(write, [source]), batch.old, source.shape[axis]
        )
        for fix in fixes:
            operands[fix.position] = correct(node, fix, operands)
            editor.set_input(
                node, fix.position, insert_before(editor, node, operands[fix.position])
            )
    editor.prune(replaced)


@dataclass(frozen=True)
class _Correction:
    editor: Editor
    write: Writer
    sizes: Sizes
    old: int
    new: Dim

    def __call__(self, node: ir.Node, fix: Fix, operands: Sequence[Any]) -> Value:
        write, x = self.write, operands[fix.position]
        if isinstance(fix, Move):
            moved = write("Transpose", x, perm=fix.order)
            moved.shape = tuple(x.shape[axis] for axis in fix.order)
            return moved
        if isinstance(fix, Repeat):
            size = x.shape[fix.axis] // self.old
            if self.old != 1:
                x = write("Slice", x, [0], [size], [fix.axis])
            op_type = "Expand" if size == 1 else "Tile"
            return write(
                op_type, x, self._along(fix.axis, len(operands[fix.position].shape), self.new)
            )
        listed = self.editor.dims(node.inputs[fix.position]) or []
        have, shape = operands[0].shape, self.editor.shape(node.outputs[0])
        if node.op_type == "Reshape" and shape and (target := constant_target(have, shape, listed)):
            self.editor.set_attributes(node, allowzero=None)
            return self.sizes.vector(target)
        if not symbols_of(listed):
            listed[fix.axis] = listed[fix.axis] // self.old * self.new
            return self.sizes.vector(listed)
        if self.old != 1:
            x = write("Div", x, self._along(fix.axis, len(listed), self.old))
        return write("Mul", x, self._along(fix.axis, len(listed), self.new))

    def _along(self, axis: int, rank: int, size: Dim) -> Value:
        return self.sizes.vector([size if i == axis else 1 for i in range(rank)])
