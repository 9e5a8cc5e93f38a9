"""Join chains of operators that only move elements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import (
    array_of,
    attribute,
    constant_target,
    input_of,
    is_private,
    private_writer,
    stored,
    writer,
)
from onnxsmith.shapes import Dim, Layout, Shape
from onnxsmith.shapes.axes import added_axes

RESHAPES = "Reshape", "Flatten", "Squeeze", "Unsqueeze"
VIEWS = (*RESHAPES, "Transpose")
_LONGEST_CHAIN = 8


def permutation(editor: Editor, transpose: ir.Node) -> list[int] | None:
    if (order := attribute(transpose, "perm")) is not None:
        return [axis % len(order) for axis in order]
    shape = editor.shape(transpose.inputs[0])
    return None if shape is None else list(range(len(shape)))[::-1]


def join_views(editor: Editor, node: ir.Node) -> None:
    """Write the longest chain that ends here as one reshaping or one Transpose, or as nothing."""
    chain = list(_chain(editor, node))
    for length in range(len(chain), 1, -1):
        source = chain[length - 1].inputs[0]
        shape = editor.shape(source)
        assert source is not None and shape is not None
        layout = _follow(editor, Layout.dense(shape), chain[length - 1 :: -1])
        if layout is not None and _spell(editor, node, source, shape, layout):
            return


def _chain(editor: Editor, last: ir.Node) -> Iterator[ir.Node]:
    node: ir.Node | None = last
    for _ in range(_LONGEST_CHAIN):
        if node is None or None in map(editor.shape, (node.inputs[0], node.outputs[0])):
            return
        yield node
        node = writer(node.inputs[0], *VIEWS)


def _follow(editor: Editor, start: Layout, nodes: Sequence[ir.Node]) -> Layout | None:
    """Where the elements of the last output lie in the first input."""
    layout: Layout | None = start
    for node in nodes:
        if layout is None:
            break
        if node.op_type == "Transpose":
            layout = layout.transpose(permutation(editor, node) or ())
        else:
            layout = layout.reshape(editor.shape(node.outputs[0]) or ())
    return layout


def _spell(editor: Editor, node: ir.Node, source: ir.Value, old: Shape, layout: Layout) -> bool:
    new, allow = layout.shape, editor.limits.allow
    if layout.is_contiguous and new == old:
        editor.bypass(node.outputs[0], source)
    elif allow("Transpose") and (order := _as_permutation(Layout.dense(old), layout)) is not None:
        editor.become(node, "Transpose", [source], perm=order)
    elif not layout.is_contiguous:
        return False
    elif allow("Unsqueeze") and (axes := added_axes(old, new)):
        _become_with_axes(editor, node, "Unsqueeze", source, axes)
    elif allow("Squeeze") and (axes := added_axes(new, old)):
        _become_with_axes(editor, node, "Squeeze", source, axes)
    else:
        return allow("Reshape") and _become_reshape(editor, node, source, old, new)
    return True


def _as_permutation(dense: Layout, layout: Layout) -> list[int] | None:
    def axes(of: Layout) -> list[tuple[Dim, Dim]]:
        return [(size, 0 if size == 1 else stride) for size, stride in zip(of.shape, of.strides)]

    left, order = dict(enumerate(axes(dense))), []
    for wanted in axes(layout):
        if (axis := next((axis for axis in left if left[axis] == wanted), None)) is None:
            return None
        order.append(axis)
        del left[axis]
    return None if left else order


def _become_with_axes(
    editor: Editor, node: ir.Node, op_type: str, source: ir.Value, axes: list[int]
) -> None:
    if editor.opset < 13:
        editor.become(node, op_type, [source], axes=axes)
    else:
        editor.become(node, op_type, [source, editor.integers(node, "axes", axes)])


def _become_reshape(
    editor: Editor, node: ir.Node, source: ir.Value, old: Shape, new: Shape
) -> bool:
    asked = editor.dims(node.inputs[1]) if node.op_type == "Reshape" else None
    if (target := constant_target(old, new, asked)) is not None:
        editor.become(node, "Reshape", [source, editor.integers(node, "shape", target)])
    elif asked == list(new) and editor.opset >= 14:
        editor.become(node, "Reshape", [source, node.inputs[1]], allowzero=1)
    else:
        return False
    return True


def fix_target_shape(editor: Editor, node: ir.Node) -> None:
    """Give a Reshape a constant shape, which makes the arithmetic that computed it dead."""
    old, new = editor.shape(node.inputs[0]), editor.shape(node.outputs[0])
    if old is None or new is None or stored(node.inputs[1]) is not None:
        return
    asked = editor.dims(node.inputs[1])
    if asked is not None and (target := constant_target(old, new, asked)) is not None:
        editor.become(node, "Reshape", [node.inputs[0], editor.integers(node, "shape", target)])


def expand_a_scalar(editor: Editor, node: ir.Node) -> None:
    """One number fills a shape alike whatever its own rank, so such Expands can then be merged."""
    fill, rank = array_of(node.inputs[0]), editor.shape(node.inputs[1])
    if fill is None or fill.size != 1 or editor.is_annotated(node.inputs[0]):
        return
    if rank and isinstance(rank[0], int) and 0 < fill.ndim <= rank[0]:
        editor.set_weight(node, 0, "fill", fill.reshape(()))


def join_slices(editor: Editor, node: ir.Node) -> None:
    """Two Slices along different axes are one."""
    first = private_writer(node, node.inputs[0], "Slice")
    if first is None or editor.opset < 10 or (shape := editor.shape(node.outputs[0])) is None:
        return
    a, b = _slice_rows(first, len(shape)), _slice_rows(node, len(shape))
    if a and b and a.keys().isdisjoint(b):
        columns = zip(("starts", "ends", "axes", "steps"), zip(*a.values(), *b.values()))
        bounds = [editor.integers(node, *column) for column in columns]
        editor.set_inputs(node, [first.inputs[0], *bounds])


def _slice_rows(node: ir.Node, rank: int) -> dict[int, tuple[int, int, int, int]] | None:
    """For each axis, its start, end, number and step."""
    if any(value is not None and stored(value) is None for value in node.inputs[1:]):
        return None
    starts, ends, axes, steps = (
        [] if (array := array_of(input_of(node, position))) is None else array.ravel().tolist()
        for position in range(1, 5)
    )
    axes = [axis % rank for axis in axes or range(len(starts))]
    return {row[2]: row for row in zip(starts, ends, axes, steps or [1] * len(starts))}


def join_concats(editor: Editor, node: ir.Node) -> None:
    """Take in the parts of a Concat along the same axis, and leave out those that are empty."""
    if (axis := _concat_axis(editor, node)) is None:
        return
    result = node.outputs[0]
    outer = result.consumers()[0] if is_private(result) else None
    if outer is not None and outer.graph is node.graph and _concat_axis(editor, outer) == axis:
        return  # The last of a chain takes in all of it at once.
    parts, pending = [], list(reversed(node.inputs))
    while pending:
        part = pending.pop()
        inner = private_writer(node, part, "Concat")
        if inner is not None and _concat_axis(editor, inner) == axis:
            pending += reversed(inner.inputs)
        elif (sizes := editor.shape(part)) is None or len(sizes) <= axis or sizes[axis] != 0:
            parts.append(part)
    if parts and parts != list(node.inputs):
        editor.set_inputs(node, parts)


def _concat_axis(editor: Editor, node: ir.Node) -> int | None:
    if (node.domain, node.op_type) != ("", "Concat") or not (
        shape := editor.shape(node.outputs[0])
    ):
        return None
    axis: int = attribute(node, "axis", 1)
    return axis % len(shape)
