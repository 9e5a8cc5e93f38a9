"""Drops the `Where(IsNaN(weights), 0, weights)` that PyTorch writes after attention's Softmax.

It is there for rows that a mask hides entirely with -inf. Where no mask can, it only keeps a reader
that lacks those two operators from the model.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import Array, is_float
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import array_of, attribute, writer

#: Their results are finite if their operands are, short of overflow.
_ARITHMETIC = "Add", "Mul", "Sub"
_VIEWS = "Expand", "Reshape", "Squeeze", "Transpose", "Unsqueeze"
_DEEPEST = 12


def drop_nan_guards(editor: Editor) -> None:
    if not any(node.op_type == "IsNaN" for node in editor.graph.all_nodes()):
        return
    editor.trace()
    for node in editor.graph.all_nodes():
        if (node.domain, node.op_type) != ("", "Where"):
            continue
        condition, fill, weights = node.inputs
        test, softmax = writer(condition, "IsNaN"), writer(weights, "Softmax")
        if not (test and softmax and weights and test.inputs[0] is weights):
            continue
        zeros, scores = _known(editor, fill), softmax.inputs[0]
        broadcasts = zeros is None or zeros.size != 1 or zeros.ndim > 1
        axis, rank = attribute(softmax, "axis", -1), len(editor.shape(scores) or ())
        if not broadcasts and _shows_a_key(editor, scores, axis in (-1, rank - 1)):
            editor.bypass(node.outputs[0], weights)
    editor.prune()


def _shows_a_key(editor: Editor, scores: ir.Value | None, is_along_last: bool) -> bool:
    """Whether each row has a finite score, as with a causal mask."""
    if (add := writer(scores, "Add")) and (mask := _known(editor, add.inputs[1])) is not None:
        shown = np.isfinite(mask).any(-1) if is_along_last and mask.ndim else np.isfinite(mask)
        return bool(shown.all() and (mask < np.inf).all()) and _is_finite(
            editor, add.inputs[0], _DEEPEST
        )
    return _is_finite(editor, scores, _DEEPEST)


def _is_finite(editor: Editor, value: ir.Value | None, depth: int) -> bool:
    """Products of activations are taken to be, but not a mask of floats from the caller."""
    if value is None or not depth:
        return False
    if (array := _known(editor, value)) is not None:
        return bool(np.isfinite(array).all())
    if writer(value, "MatMul"):
        return True
    if node := writer(value, "Div"):
        divisor = _known(editor, node.inputs[1])
        return (
            divisor is not None
            and bool(divisor.all())
            and _is_finite(editor, node.inputs[0], depth - 1)
        )
    if node := writer(value, *_ARITHMETIC):
        return all(_is_finite(editor, x, depth - 1) for x in node.inputs)
    if node := writer(value, "Cast"):
        source = editor.dtype(node.inputs[0])
        return source is not None and not is_float(source)
    node = writer(value, *_VIEWS)
    return node is not None and _is_finite(editor, node.inputs[0], depth - 1)


def _known(editor: Editor, value: ir.Value | None) -> Array | None:
    """A mask stays a formula where its numbers would lengthen the file."""
    traced = editor.facts.get(value) if value is not None else None
    return traced.value() if traced is not None and traced.is_constant else array_of(value)
