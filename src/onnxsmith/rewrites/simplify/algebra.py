"""Identities that hold for every value, NaN and infinities included."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import ml_dtypes
import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import (
    BOOL,
    STRING,
    Array,
    DType,
    is_float,
    is_integer,
    is_narrow_float,
    limits,
)
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import (
    array_of,
    is_live,
    writer,
)
from onnxsmith.rewrites.scopes import editable_graphs
from onnxsmith.rewrites.simplify.signed_zeros import sign_sensitive_values

#: Operator -> the operand that changes nothing, and the positions where it may stand.
NEUTRAL = {
    "Add": (0, [1, 0]),
    "Sub": (0, [1]),
    "Mul": (1, [1, 0]),
    "Div": (1, [1]),
    "Pow": (1, [1]),
    "And": (1, [1, 0]),
    "Or": (0, [1, 0]),
    "Xor": (0, [1, 0]),
}
INVOLUTIONS = "Not", "Neg", "BitwiseNot"
IDEMPOTENT = "Relu", "Abs", "Floor", "Ceil", "Round", "Sign"


def drop_neutral_operands(editor: Editor) -> None:
    sensitive = cache(lambda: sign_sensitive_values(editor.graph))
    for graph in editable_graphs(editor.graph):
        for node in graph:
            if node.op_type in NEUTRAL and not node.domain and is_live(node):
                _drop_neutral_operand(editor, node, sensitive)


def _drop_neutral_operand(
    editor: Editor, node: ir.Node, sign_sensitive: Callable[[], set[ir.Value | None]]
) -> None:
    neutral, positions = NEUTRAL[node.op_type]
    result = node.outputs[0]
    for position in positions:
        x, operand = node.inputs[1 - position], node.inputs[position]
        if x is None or not _is_like(editor, x, result) or not _is_all(operand, neutral):
            continue
        adds_zero = neutral == 0 and _changes_a_zero(node, array_of(operand))
        if not (adds_zero and result in sign_sensitive()):
            editor.bypass(result, x)
            return


def _is_like(editor: Editor, value: ir.Value | None, result: ir.Value) -> bool:
    """Whether no broadcasting lies between the two."""
    return editor.shape(result) is not None and editor.shape(value) == editor.shape(result)


def _is_all(value: ir.Value | None, number: int) -> bool:
    array = array_of(value)
    return array is not None and all((part == number).all() for part in (array.flat[:1], array))


def _changes_a_zero(node: ir.Node, zeros: Array | None) -> bool:
    if zeros is None or not is_float(zeros.dtype):
        return False
    return bool((np.signbit(zeros.astype(np.float32)) == (node.op_type == "Sub")).any())


def drop_identity(editor: Editor, node: ir.Node) -> None:
    """Also those of which the trace knows nothing."""
    assert node.inputs[0] is not None
    editor.bypass(node.outputs[0], node.inputs[0])


def drop_repetition(editor: Editor, node: ir.Node) -> None:
    if (first := writer(node.inputs[0], node.op_type)) is not None:
        same = first.inputs[0] if node.op_type in INVOLUTIONS else first.outputs[0]
        assert same is not None
        editor.bypass(node.outputs[0], same)


def simplify_where(editor: Editor, node: ir.Node) -> None:
    condition, a, b = node.inputs
    if (negation := writer(condition, "Not")) is not None:
        editor.set_inputs(node, [negation.inputs[0], b, a])
        return
    chosen = a if a is b or _is_all(condition, 1) else b if _is_all(condition, 0) else None
    if chosen is not None and _is_like(editor, chosen, node.outputs[0]):
        editor.bypass(node.outputs[0], chosen)


def skip_lossless_cast(editor: Editor, node: ir.Node) -> None:
    first = writer(node.inputs[0], "Cast")
    if first is None or (source := first.inputs[0]) is None:
        return
    start, middle, end = map(editor.dtype, (source, first.outputs[0], node.outputs[0]))
    if start is None or middle is None or end is None or end == STRING:
        return
    if _is_byte_float(start) and _is_byte_float(end):  # The last Cast may saturate an infinity.
        return
    if is_narrow_float(start) and start == end and not _is_rounded(editor, source):
        return  # Computed in float32, and these Casts are what rounds it.
    if start == end and _holds(middle, start):
        editor.bypass(node.outputs[0], source)
    # Out of range, an integer wraps and a float does as it likes.
    elif _holds(middle, start) and (is_float(start) == is_float(middle) or not is_integer(end)):
        editor.set_inputs(node, [source])


def _is_rounded(editor: Editor, value: ir.Value) -> bool:
    if value.producer() is None:
        return value.graph is editor.graph or value.is_initializer()
    return writer(value, "Cast") is not None


def _is_byte_float(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize == 1


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is one of `wide`."""
    if STRING in (wide, narrow) or wide == BOOL or _is_byte_float(wide):
        return False
    (low, high), (least, greatest) = limits(narrow), limits(wide)
    if not is_float(wide):
        return not is_float(narrow) and least <= low and high <= greatest
    digits = ml_dtypes.finfo(wide).nmant  # type: ignore[no-untyped-call]
    if not is_float(narrow):
        return bool(max(-low, high) <= 2 ** (digits + 1))
    return wide.itemsize > narrow.itemsize and high <= greatest and wide.itemsize >= 4
