"""From the nodes of a tree ensemble, as ONNX lists them, to the tables of `trees`.

Every kind of test is reduced to one, "above a threshold", so that targets need only one loop.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites import trees
from onnxsmith.core.dtypes import INT32, INT64, Array, DType
from onnxsmith.core.primitives import identity
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError
from onnxsmith.shapes import MAX_SIZE


class Mode(IntEnum):
    """A node's test. TreeEnsemble numbers them like this, and the older operators name them."""

    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6
    LEAF = 7


@dataclass(frozen=True)
class Nodes:
    """Parallel vectors. Nodes name each other by position, and may share children."""

    modes: Array
    features: Array
    splits: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array
    #: The set of each BRANCH_MEMBER node, in order.
    members: list[Array]


@dataclass(frozen=True)
class Votes:
    """Parallel vectors: a leaf gives a weight to a target."""

    leaves: Array
    targets: Array
    weights: Array


@dataclass(frozen=True)
class Forest:
    nodes: Nodes
    votes: Votes
    roots: Array
    targets: int

    def predict(self, x: Tensor, combine: str) -> Tensor:
        """[rows, targets]. A target that gets no vote holds the identity of `combine`."""
        if self.targets > MAX_SIZE:
            raise ModelError(f"it has {self.targets} targets; the limit is {MAX_SIZE}")
        within("a target", self.votes.targets, self.targets)
        splits = _as_splits(self.nodes, x.dtype)
        # The last node is a leaf with no vote, which fills up groups that have fewer trees.
        blank = len(splits) - 1
        depths, lowest, highest = _survey(splits, self.votes)
        if (lowest >= highest)[self.roots].all():  # Each tree serves one target, as in boosting.
            groups = [self.roots[highest[self.roots] == target] for target in range(self.targets)]
        else:
            groups = [self.roots]
        count, width = max(1, *map(len, groups)), self.targets // len(groups)
        roots = [np.pad(group, (0, count - len(group)), constant_values=blank) for group in groups]

        votes = np.full((len(splits), width), identity(combine, x.dtype), x.dtype)
        merge = {"add": np.add, "min": np.minimum, "max": np.maximum}[combine]
        merge.at(votes, (self.votes.leaves, self.votes.targets % width), self.votes.weights)

        # Each branch gets a copy of its two children, side by side.
        is_branch = depths > 0
        pairs = np.stack([splits["low"], splits["high"]], axis=1)[is_branch]
        order = np.concatenate([*roots, pairs.ravel()])
        first_child = len(groups) * count + 2 * (np.cumsum(is_branch) - 1)
        children = np.where(is_branch[order], first_child[order], np.arange(len(order)))

        needed = int(splits["feature"].max()) + 1
        message = f"the trees read {needed} features, and the input has {x.shape[1]}"
        ops.require(shapes.ge(x.shape[1], needed), message)
        tables = [splits[column][order] for column in ("feature", "threshold", "nan_is_high")]
        return trees(
            x,
            *map(ops.constant, [*tables, children.astype(INT32), votes[order]]),
            groups=len(groups),
            count=count,
            depth=int(depths[self.roots].max(initial=0)),
            combine=combine,
        )


def within(what: str, indices: Array, size: int) -> Array:
    if (outside := (indices < 0) | (indices >= size)).any():
        raise ModelError(f"{what} is {indices[outside][0]}, which is not in 0 to {size - 1}")
    return indices


def _as_splits(nodes: Nodes, dtype: DType) -> Array:
    """Records of threshold tests: one for each node, those that sets need, and a blank leaf."""
    modes, count = nodes.modes, len(nodes.modes)
    record = np.dtype(
        {
            "names": ["feature", "threshold", "low", "high", "nan_is_high"],
            "formats": [INT32, dtype, INT64, INT64, np.bool_],
        }
    )
    is_leaf = modes == Mode.LEAF
    strict = np.isin(modes, [Mode.BRANCH_LT, Mode.BRANCH_GTE])
    true_is_high = np.isin(modes, [Mode.BRANCH_GTE, Mode.BRANCH_GT])
    # No number is below minus infinity, and none compares with NaN: then all take the low side.
    unanimous = np.isnan(nodes.splits) | (strict & (nodes.splits == -np.inf))
    true_is_high ^= unanimous & ~(np.isnan(nodes.splits) & true_is_high)

    splits = np.zeros(count, record)
    splits["feature"] = within("a feature", np.where(is_leaf, 0, nodes.features), 2**31 - 1)
    splits["threshold"] = np.where(unanimous, np.inf, _floor(nodes.splits, dtype, strict))
    splits["low"] = np.where(true_is_high, nodes.if_false, nodes.if_true)
    splits["high"] = np.where(true_is_high, nodes.if_true, nodes.if_false)
    splits["nan_is_high"] = nodes.nan_is_true == true_is_high
    for column, value in ("threshold", np.inf), ("low", -1), ("high", -1), ("nan_is_high", False):
        splits[column][is_leaf] = value

    added: list[tuple[object, ...]] = []
    members = iter(nodes.members)
    for node in np.flatnonzero((modes >= Mode.BRANCH_EQ) & ~is_leaf).tolist():
        values = next(members) if modes[node] == Mode.BRANCH_MEMBER else nodes.splits[[node]]
        splits[node] = _search(nodes, node, values, dtype, added)
    return np.concatenate([splits, np.array([*added, (0, np.inf, -1, -1, False)], record)])


def _search(
    nodes: Nodes, node: int, values: Array, dtype: DType, added: list[tuple[object, ...]]
) -> tuple[object, ...]:
    """A test for membership as a binary search: its first record. The others go to `added`."""
    feature, inside, outside = nodes.features[node], nodes.if_true[node], nodes.if_false[node]
    if_nan = inside if nodes.nan_is_true[node] else outside
    if nodes.modes[node] == Mode.BRANCH_NEQ:
        inside, outside = outside, inside
    values = np.unique(values[_floor(values, dtype, False) == values])
    # The edges cut the number line into stretches that are outside and inside by turns.
    edges = np.stack([_floor(values, dtype, True), values], axis=1).ravel().tolist()
    stretches = [outside, *[inside, outside] * len(values)]
    if len(values) and values[0] == -np.inf:
        del edges[0], stretches[0]

    def split(first: int, last: int) -> tuple[object, ...]:
        middle = (first + last) // 2
        low, high = link(first, middle), link(middle + 1, last)
        return feature, edges[middle], low, high, if_nan not in stretches[first : middle + 1][:2]

    def link(first: int, last: int) -> int:
        if first == last:
            return int(stretches[first])
        added.append(split(first, last))
        return len(nodes.modes) + len(added) - 1

    return split(0, len(edges)) if edges else (feature, np.inf, outside, if_nan, True)


def _floor(values: Array, dtype: DType, strict: Array | bool) -> Array:
    """The greatest number of this type that is at most the value, or if `strict` below it."""
    with np.errstate(over="ignore"):
        nearest = values.astype(dtype)
        too_high = np.where(strict, nearest >= values, nearest > values)
        return np.where(too_high, np.nextafter(nearest, dtype.type(-np.inf)), nearest)


def _survey(splits: Array, votes: Votes) -> tuple[Array, Array, Array]:
    """For each node: its longest path to a leaf, and the lowest and highest target below it."""
    low, high = splits["low"], splits["high"]
    depths = np.where(low < 0, 0, -1)
    lowest, highest = np.full(len(splits), np.iinfo(INT64).max), np.full(len(splits), -1)
    np.minimum.at(lowest, votes.leaves, votes.targets)
    np.maximum.at(highest, votes.leaves, votes.targets)
    waiting, depth = np.flatnonzero(depths), 0
    while len(waiting):
        ready = (depths[low[waiting]] >= 0) & (depths[high[waiting]] >= 0)
        if not ready.any():
            raise ModelError("the nodes of a tree form a cycle")
        done, waiting, depth = waiting[ready], waiting[~ready], depth + 1
        depths[done] = depth
        lowest[done] = np.minimum(lowest[low[done]], lowest[high[done]])
        highest[done] = np.maximum(highest[low[done]], highest[high[done]])
    return depths, lowest, highest
