"""Tree ensembles, with what one step of a walk reads side by side."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, INT32
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, emit, fixed
from onnxsmith.targets.c.block import Block, kernel
from onnxsmith.targets.c.options import Options
from onnxsmith.targets.c.steps import Call
from onnxsmith.targets.c.terms import View

#: As in `trees.h`.
_MOST_VOTES = 256


def trees(node: Node, options: Options) -> Tensor | None:
    x, features, thresholds, missing, children, votes = map(Tensor, node.inputs)
    if x.dtype != FLOAT32 or fixed(votes.shape[1]) > _MOST_VOTES:
        return None
    records = ops.stack([ops.bitcast(thresholds, INT32), features, children], axis=1)
    flags = [missing] if missing.value().any() else []
    return emit(walk_trees, x, records, votes, *flags, type=node.type, **node.params)


@kernel
def walk_trees(block: Block, node: Node) -> View:
    names = "input", "nodes", "votes", "missing"
    fields: dict[str, object] = dict(zip(names, map(block.dense, node.inputs)))
    (rows, features), width = node.inputs[0].shape, node.inputs[2].shape[1]
    out = block.new(FLOAT32, node.shape)
    fields |= {"out": out, "rows": rows, "features": features, "width": width}
    fields |= {key: node.params[key] for key in ("groups", "count", "depth")}
    fields["combine"] = f"SMITH_VOTES_{node.params['combine'].upper()}"
    block.add(Call("trees", "trees", "trees", fields))
    return out
