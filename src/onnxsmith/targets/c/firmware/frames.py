"""Runs an audio front end one frame at a time, so that no whole spectrogram is ever in memory.

After an FFT, the nodes that treat each frame by itself are followed to the smallest result, such
as the mel bands. All from the window to there becomes the body of a loop over the frames.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnxsmith.core.control import Iteration, bounded_counter, loop
from onnxsmith.core.graph import Graph, Node, TensorType
from onnxsmith.core.primitives import VIEWS
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.passes.driver import Replacement, Uses, rewrite
from onnxsmith.passes.rowwise import row_sources
from onnxsmith.shapes import Dim, typical
from onnxsmith.targets.c.firmware.fourier import fft
from onnxsmith.targets.c.target import Target

#: How many nodes after the FFT are tried as the end of the loop.
_MOST_TRIED = 64
#: The nodes of a loop's body, each with its axis of frames.
_Body = dict[Node, int]


def split_frames(graph: Graph, target: Target) -> Graph:
    bodies = (_best_body(graph, node) for node in graph.nodes if node.primitive is fft)
    ends = {next(iter(body)): body for body in bodies if body}

    def as_loop(node: Node, uses: Uses) -> Replacement:
        old = uses.previous(node)
        return _loop(node, old, ends[old]) if old is not None and old in ends else None

    return rewrite(graph, [as_loop]) if ends else graph


def _best_body(graph: Graph, spectrum: Node) -> _Body | None:
    later = {spectrum: None}
    for node in graph.nodes:
        if not later.keys().isdisjoint(node.inputs):
            later[node] = None
    candidates = [
        node
        for node in list(later)[:_MOST_TRIED]
        if isinstance(node.type, TensorType) and _size(node) <= _size(spectrum) // 2
    ]
    for end in sorted(candidates, key=_size):
        for axis, frames in enumerate(end.shape):
            if isinstance(frames, int) and frames > 1 and frames in spectrum.shape[:-2]:
                body = _body(end, axis, set(later))
                inner = [node for node in body or () if node in later and node is not end]
                readers = {reader for node in inner for reader in graph.readers[node]}
                if body and readers <= body.keys() and not set(inner) & set(graph.outputs):
                    return body
    return None


def _size(node: Node) -> int:
    return typical(node.tensor_type.size)


def _body(end: Node, axis: int, later: set[Node]) -> _Body | None:
    """It starts with the end. None if the way back to the FFT mixes the frames."""
    body: _Body = {}
    pending: list[tuple[Node, int | None]] = [(end, axis)]
    while pending:
        node, along = pending.pop()
        is_cheap = not node.static and (node.primitive.elementwise or node.op in VIEWS)
        axes = _operand_axes(node, along) if along is not None else None
        if along is not None and axes is not None and (node in later or is_cheap):
            pending += zip(node.inputs, axes) if node not in body else ()
            if body.setdefault(node, along) != along:
                return None
        elif node in later:
            return None
    return body


def _operand_axes(node: Node, axis: int) -> Sequence[int | None] | None:
    """Where each operand has the frames, if one frame of the node needs one frame of them."""
    if node.symbols or not node.inputs or not isinstance(node.inputs[0].type, TensorType):
        return None
    if node.primitive is fft:
        return [None, *[axis] * (len(node.inputs) - 1)] if axis < len(node.shape) - 2 else None
    if node.op == "matmul" and axis == len(node.shape) - 1:  # As in `filters @ spectrogram`.
        return [None, len(node.inputs[1].shape) - 1]
    if node.op not in ("slice", "concat"):
        return row_sources(node, axis)
    is_whole = node.inputs[0].shape[axis] == node.shape[axis]
    is_in_order = node.op == "concat" or node.params["steps"][axis] == 1
    return [axis] * len(node.inputs) if is_whole and is_in_order else None


def _loop(end: Node, old_end: Node, body: _Body) -> Tensor:
    """`body` is in terms of the graph before the sweep, of which `end` is a plain copy."""
    count = end.shape[body[old_end]]

    def turn(step: Tensor, _: list[Tensor]) -> Iteration:
        frame, done = bounded_counter(step, count).dim(), dict[Node, Tensor]()

        def one_frame(node: Node, old: Node, axis: int | None) -> Tensor:
            if axis is None or body.get(old) != axis:
                return Tensor(node) if axis is None else Tensor(node).narrow(axis, frame, 1)
            if old not in done:
                operands = map(one_frame, node.inputs, old.inputs, _operand_axes(old, axis) or ())
                done[old] = emit(node.primitive, *operands, **_narrowed(node, axis))
            return done[old]

        return Iteration([], [one_frame(end, old_end, body[old_end]).squeeze(body[old_end])])

    _, (stacked,) = loop(turn, [], trips=count)
    return stacked.move_axis(0, body[old_end])


def _narrowed(node: Node, axis: int) -> dict[str, object]:
    shape: tuple[Dim, ...] = (*node.shape[:axis], 1, *node.shape[axis + 1 :])
    changes = {"shape": shape, "type": replace(node.tensor_type, shape=shape)}
    return {key: changes.get(key, value) for key, value in node.params.items()}
