"""Ensembles of decision trees, as flat tables with a row for each node."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.composites.definition import composite
from onnxsmith.core.control import Iteration, loop
from onnxsmith.core.dtypes import INT64
from onnxsmith.core.tensor import Tensor


@composite
def trees(
    x: Tensor,
    features: Tensor,
    thresholds: Tensor,
    missing: Tensor,
    children: Tensor,
    votes: Tensor,
    *,
    groups: int,
    count: int,
    depth: int,
    combine: str,
) -> Tensor:
    """Send each row of `x` down every tree, and combine the votes of the leaves that it reaches.

    A node's two children lie side by side, from `children[node]` on. A row takes the second if
    `x[row, features[node]]` is above `thresholds[node]`, or is NaN and `missing[node]` is set.
    A leaf is its own first child, and sends no row to the second. No path has more than `depth`
    steps. The tables are constants, and every index in them is in range.

    The first nodes are the roots: `groups` times `count` of them. Each group has its own
    columns in the result, as many as `votes` has. `combine` is "add", "min" or "max".
    """
    rows = x.shape[0]

    def descend(_: Tensor, state: list[Tensor]) -> Iteration:
        (node,) = state
        value = ops.take_along_axis(x, ops.gather(features, node), axis=1)
        above = value > ops.gather(thresholds, node)
        second = above | (ops.isnan(value) & ops.gather(missing, node))
        return Iteration([ops.gather(children, node).cast(INT64) + second.cast(INT64)])

    roots = ops.iota(groups * count).broadcast_to([rows, groups * count])
    (leaves,), _ = loop(descend, [roots], trips=depth)
    reached = ops.gather(votes, leaves.reshape([rows, groups, count]))
    return ops.reduce(combine, reached, 2).reshape([rows, groups * votes.shape[1]])
