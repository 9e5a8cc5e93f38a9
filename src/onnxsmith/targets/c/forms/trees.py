"""Tree ensembles, with what one step of a walk reads side by side."""

from __future__ import annotations

from dataclasses import dataclass

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, INT32
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, emit, fixed
from onnxsmith.schedule.block import Block, kernel
from onnxsmith.schedule.steps import Arguments, Call
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim
from onnxsmith.targets.c.target import Target

#: As in `trees.h`.
_MOST_VOTES = 256


def trees(node: Node, target: Target) -> Tensor | None:
    x, features, thresholds, missing, children, votes = map(Tensor, node.inputs)
    if x.dtype != FLOAT32 or fixed(votes.shape[1]) > _MOST_VOTES:
        return None
    records = ops.stack([ops.bitcast(thresholds, INT32), features, children], axis=1)
    flags = [missing] if missing.value().any() else []
    return emit(walk_trees, x, records, votes, *flags, type=node.type, **node.params)


@dataclass(frozen=True)
class Trees(Arguments):
    input: View
    nodes: View
    votes: View
    out: View
    rows: Dim
    features: Dim
    width: Dim
    groups: int
    count: int
    depth: int
    combine: str
    missing: View | None = None


@kernel
def walk_trees(block: Block[Target], node: Node) -> View:
    x, nodes, votes, *missing = map(block.dense, node.inputs)
    (rows, features), width = node.inputs[0].shape, node.inputs[2].shape[1]
    out = block.new(FLOAT32, node.shape)
    groups, count, depth = (node.params[key] for key in ("groups", "count", "depth"))
    combine = f"SMITH_VOTES_{node.params['combine'].upper()}"
    sizes = rows, features, width, groups, count, depth
    block.add(Call("trees", Trees(x, nodes, votes, out, *sizes, combine, *missing)))
    return out
