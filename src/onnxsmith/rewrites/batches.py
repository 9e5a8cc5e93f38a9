"""Write a changed batch size into the operands that had the old one."""

from __future__ import annotations

import onnx_ir as ir

from onnxsmith.operators.batches import Batch, Fix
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
    replaced = []
    for (_, node), fixes in batch.fixes.items():
        for fix in fixes:
            replaced.append(node.inputs[fix.position])
            operand = _corrected(editor, node, fix, source, source.shape[axis], batch.old)
            editor.set_input(node, fix.position, insert_before(editor, node, operand))
    editor.prune(replaced)


def _corrected(editor: Editor, node: ir.Node, fix: Fix, source: Value, new: Dim, old: int) -> Value:
    write, operand = Writer(editor.opset), node.inputs[fix.position]
    assert operand is not None
    sizes, x = Sizes.of(write, [source]), described(editor, operand)
    shape, listed = editor.shape(node.outputs[0]), editor.dims(operand)
    rank = len((listed if fix.lists_sizes else x.shape) or ())

    def along_axis(size: Dim) -> Value:
        return sizes.vector([size if axis == fix.axis else 1 for axis in range(rank)])

    if not fix.lists_sizes:
        return write("Expand", x, along_axis(new))
    have = editor.shape(node.inputs[0])
    if (
        node.op_type == "Reshape"
        and have
        and shape
        and (target := constant_target(have, shape, listed))
    ):
        editor.set_attributes(node, allowzero=None)
        return sizes.vector(target)
    if listed is not None and not symbols_of(listed):
        listed[fix.axis] = listed[fix.axis] // old * new
        return sizes.vector(listed)
    return write("Mul", x if old == 1 else write("Div", x, along_axis(old)), along_axis(new))
