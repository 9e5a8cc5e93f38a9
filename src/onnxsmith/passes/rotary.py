"""Rotary embeddings as `transformers` spells them, in one loop instead of three."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.dtypes import is_float
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.passes.driver import Uses, on
from onnxsmith.passes.patterns import unbroadcast


@on("add")
def turn_halves(node: Node, uses: Uses) -> Tensor | None:
    """`x*cos + concat(-second, first)*sin`, over the last axis cut in its two halves.

    There the concatenation is only a view, and its sign moves to the sines, which layers share.
    """
    if not is_float(node.dtype) or any(source.op != "mul" for source in node.inputs):
        return None
    for straight, crossed in node.inputs, node.inputs[::-1]:
        for joined, sines in crossed.inputs, crossed.inputs[::-1]:
            for x, cosines in straight.inputs, straight.inputs[::-1]:
                if _is_turned(joined, x):
                    return _turn(x, cosines, sines).reshape(node.shape)
    return None


def _is_turned(joined: Node, x: Node) -> bool:
    if joined.op != "concat" or len(joined.inputs) != 2 or joined.inputs[0].op != "neg":
        return False
    width = x.shape[-1]
    if joined.params["axis"] != len(x.shape) - 1 or not isinstance(width, int) or width % 2:
        return False
    second, first = (Tensor(x).narrow(-1, start, width // 2).node for start in (width // 2, 0))
    return joined.inputs[0].inputs[0] is second and joined.inputs[1] is first


def _turn(x: Node, cosines: Node, sines: Node) -> Tensor:
    width = x.shape[-1]

    def halves(source: Node) -> Tensor:
        lead = source.shape[:-1]
        return Tensor(source).broadcast_to([*lead, width]).reshape([*lead, 2, width // 2])

    signs = ops.constant([[-1], [1]], x.dtype)
    cos, sin = halves(unbroadcast(cosines)), halves(unbroadcast(sines)) * signs
    cos, sin = (table.broadcast_to(halves(x).shape) for table in (cos, sin))
    return halves(x) * cos + ops.flip(halves(x), -2) * sin
