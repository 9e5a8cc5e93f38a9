"""Tree ensembles. Their many attributes are parallel lists, and are read by name."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Array, DType, is_float
from onnxsmith.core.primitives import identity
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError
from onnxsmith.operators.arguments import choice
from onnxsmith.operators.lookup import pick
from onnxsmith.operators.ml.attributes import Ints, Strings, as_rows, one_of, operator
from onnxsmith.operators.ml.forest import Forest, Mode, Nodes, Votes, within
from onnxsmith.operators.ml.scores import TRANSFORMS, both_classes, transform

#: In the order in which TreeEnsemble numbers them.
_AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}


@operator("TreeEnsemble")
def tree_ensemble(
    x: Tensor,
    *,
    n_targets: int | None = None,
    aggregate_function: int,
    post_transform: int,
    **attributes: Any,
) -> Tensor:
    forest = _read_by_position(_Lists(attributes), n_targets)
    aggregate = choice("aggregate_function", aggregate_function, dict(enumerate(_AGGREGATES)))
    finish = choice("post_transform", post_transform, dict(enumerate(TRANSFORMS.values())))
    return finish(_predict(x, forest, aggregate)).cast(x.dtype)


@operator("TreeEnsembleRegressor")
def tree_ensemble_regressor(
    x: Tensor,
    *,
    n_targets: int | None = None,
    aggregate_function: str,
    post_transform: str,
    **attributes: Any,
) -> Tensor:
    lists = _Lists(attributes)
    forest = _read_by_id(lists, "target", n_targets)
    scores = _add_base(_predict(x, forest, aggregate_function), lists.numbers("base_values"))
    return transform(scores, post_transform).cast(FLOAT32)


@operator("TreeEnsembleClassifier")
def tree_ensemble_classifier(
    x: Tensor,
    *,
    classlabels_int64s: Ints = (),
    classlabels_strings: Strings = (),
    post_transform: str,
    **attributes: Any,
) -> tuple[Tensor, Tensor]:
    labels = one_of("labels", ints=classlabels_int64s, strings=classlabels_strings)
    lists = _Lists(attributes)
    forest, base = _read_by_id(lists, "class", len(labels)), lists.numbers("base_values")
    voted = np.unique(forest.votes.targets)
    if len(labels) == 2 and len(voted) == 1:
        # Exporters give a binary model one score. It is the second class's, whatever its id.
        column = int(within("a class", voted, 2)[0])
        votes = Votes(forest.votes.leaves, forest.votes.targets - column, forest.votes.weights)
        score = _predict(x, Forest(forest.nodes, votes, forest.roots, 1), "SUM")
        score = _add_base(score, base[[column]] if len(base) == 2 else base)
        scores = both_classes(score, post_transform, probability=bool((votes.weights >= 0).all()))
    else:
        scores = _add_base(_predict(x, forest, "SUM"), base)
    return pick(labels, ops.argmax(scores, 1)), transform(scores, post_transform).cast(FLOAT32)


def _predict(x: Tensor, forest: Forest, aggregate: str) -> Tensor:
    combine = choice("aggregate_function", aggregate, _AGGREGATES)
    wide = (x.dtype if is_float(x.dtype) else forest.nodes.splits.dtype) == FLOAT64
    scores = forest.predict(as_rows(x).cast(FLOAT64 if wide else FLOAT32), combine)
    if combine != "add":
        return ops.where(scores == identity(combine, scores.dtype), 0, scores)
    return scores / max(len(forest.roots), 1) if aggregate == "AVERAGE" else scores


def _add_base(scores: Tensor, base: Array) -> Tensor:
    if len(base) not in (0, 1, scores.shape[1]):
        raise ModelError(f"base_values has {len(base)} values for {scores.shape[1]} scores")
    return scores + ops.constant(base, scores.dtype) if len(base) else scores


class _Lists:
    """A node's attributes as vectors, each as long as the others of its table."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self._attributes = {key: value for key, value in attributes.items() if value is not None}

    def get(self, name: str, size: int | None = None, dtype: DType | None = INT64) -> Array:
        values = np.asarray(self._attributes.get(name, ()), dtype).ravel()
        if size is not None and len(values) != size:
            raise ModelError(f"{name} has {len(values)} values, not {size}")
        return values

    def numbers(self, name: str, size: int | None = None) -> Array:
        """Floats, from a list or from the tensor that stands for it."""
        for key in f"{name}_as_tensor", name:
            if isinstance(self._attributes.get(key), np.ndarray):
                return self.get(key, size, None)
        return self.get(name, size, FLOAT32)

    def flags(self, name: str, size: int) -> Array:
        return self.get(name, size, BOOL) if self._attributes.get(name) else np.zeros(size, BOOL)

    def modes(self) -> Array:
        names = self._attributes.get("nodes_modes", ())
        known = {name: choice("a mode", name, Mode.__members__).value for name in set(names)}
        if Mode.BRANCH_MEMBER in known.values():
            raise ModelError("only TreeEnsemble has BRANCH_MEMBER")
        return np.fromiter(map(known.__getitem__, names), INT64, len(names))


def _count_targets(stated: int | None, votes: Votes) -> int:
    if stated is not None and stated < 1:
        raise ModelError(f"n_targets is {stated}")
    return stated or int(votes.targets.max(initial=0)) + 1


def _read_by_position(lists: _Lists, targets: int | None) -> Forest:
    """TreeEnsemble lists branches and leaves apart. Here the leaves follow the branches."""
    modes = within("a mode", lists.get("nodes_modes"), Mode.LEAF)
    weights = lists.numbers("leaf_weights")
    branches, leaves = len(modes), len(weights)

    def side(name: str) -> Array:
        ids = lists.get(f"nodes_{name}nodeids", branches)
        is_leaf = lists.get(f"nodes_{name}leafs", branches, BOOL)
        within("a leaf", ids[is_leaf], leaves)
        within("a node", ids[~is_leaf], branches)
        return np.where(is_leaf, ids + branches, ids)

    listed = lists.numbers("membership_values")
    members = [part[~np.isnan(part)] for part in np.split(listed, np.flatnonzero(np.isnan(listed)))]
    if len(members) - (not len(members[-1])) != (sets := (modes == Mode.BRANCH_MEMBER).sum()):
        raise ModelError(f"membership_values must hold {sets} sets, each ended by NaN")
    columns = (
        lists.get("nodes_featureids", branches),
        lists.numbers("nodes_splits", branches),
        side("true"),
        side("false"),
        lists.flags("nodes_missing_value_tracks_true", branches),
    )
    modes = np.pad(modes, (0, leaves), constant_values=Mode.LEAF)
    features, splits, if_true, if_false, nan_is_true = (np.pad(x, (0, leaves)) for x in columns)
    nodes = Nodes(modes, features, splits, if_true, if_false, nan_is_true, members)
    votes = Votes(np.arange(leaves) + branches, lists.get("leaf_targetids", leaves), weights)
    roots = within("a root", lists.get("tree_roots"), branches)
    return Forest(nodes, votes, roots, _count_targets(targets, votes))


def _read_by_id(lists: _Lists, prefix: str, targets: int | None) -> Forest:
    """The older operators name a node by its tree and an id. A tree's first node is its root."""
    modes = lists.modes()
    if not (count := len(modes)):
        raise ModelError("there are no trees")
    tree_ids = lists.get("nodes_treeids", count)

    def key(trees: Array, ids: Array) -> Array:
        return np.asarray(within("a tree id", trees, 2**31) << 32 | within("an id", ids, 2**32))

    keys, positions = np.unique(key(tree_ids, lists.get("nodes_nodeids", count)), return_index=True)
    if len(keys) < count:
        raise ModelError("two nodes of one tree have the same id")

    def locate(trees: Array, ids: Array) -> Array:
        wanted = key(trees, ids)
        slots = np.minimum(np.searchsorted(keys, wanted), count - 1)
        if (absent := keys[slots] != wanted).any():
            raise ModelError(f"tree {trees[absent][0]} has no node {ids[absent][0]}")
        return np.asarray(positions[slots])

    def side(name: str) -> Array:
        children, is_branch = np.zeros(count, INT64), modes != Mode.LEAF
        children[is_branch] = locate(tree_ids[is_branch], lists.get(name, count)[is_branch])
        return children

    nodes = Nodes(
        modes,
        lists.get("nodes_featureids", count),
        lists.numbers("nodes_values", count),
        side("nodes_truenodeids"),
        side("nodes_falsenodeids"),
        lists.flags("nodes_missing_value_tracks_true", count),
        members=[],
    )
    weights = lists.numbers(f"{prefix}_weights")
    trees, ids, voted = (
        lists.get(f"{prefix}_{name}ids", len(weights)) for name in ("tree", "node", "")
    )
    votes = Votes(locate(trees, ids), voted, weights)
    roots = np.unique(tree_ids, return_index=True)[1]
    return Forest(nodes, votes, roots, _count_targets(targets, votes))
