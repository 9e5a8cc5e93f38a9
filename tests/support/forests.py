"""Random tree ensembles with every kind of test, and a plain walk that says what they predict."""

import operator
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

COMPARISONS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]
MEMBER = len(COMPARISONS)
#: Thresholds and inputs share these, so that every boundary is hit.
EDGES = [-np.inf, -2.0, -1.0, 0.0, 0.1, 1.0, 2.0, 3.0, np.inf]
AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]
FEATURES = 5


@dataclass
class Leaf:
    target: int
    weight: float


@dataclass
class Branch:
    mode: int
    feature: int
    split: float
    members: list
    nan_is_true: bool
    if_true: object
    if_false: object


def grow(rng, depth, targets, dtype):
    def child():
        if depth > 1 and rng.random() < 0.8:
            return grow(rng, depth - 1, targets, dtype)
        return Leaf(int(rng.choice(targets)), int(rng.integers(-64, 64)) / 8)

    values = rng.permutation(np.array(EDGES, dtype)).tolist()
    mode, feature = int(rng.integers(MEMBER + 1)), int(rng.integers(FEATURES))
    split = np.nan if rng.random() < 0.05 else values[0]
    members = values[: rng.integers(1, 6)]
    return Branch(mode, feature, split, members, rng.random() < 0.5, child(), child())


def rows(rng, count, dtype):
    edges = np.array([*EDGES, np.nan], dtype)
    near = [edges, edges, *(np.nextafter(edges, dtype(side)) for side in (-1e4, 1e4))]
    return rng.choice(np.concatenate(near), (count, FEATURES))


def predict(roots, x, targets, aggregate):
    def reach(node, row):
        while isinstance(node, Branch):
            value = row[node.feature]
            if np.isnan(value):
                holds = node.nan_is_true
            elif node.mode == MEMBER:
                holds = value in node.members
            else:
                holds = COMPARISONS[node.mode](value, node.split)
            node = node.if_true if holds else node.if_false
        return node

    combine = {"AVERAGE": lambda w: sum(w) / len(roots), "SUM": sum, "MIN": min, "MAX": max}
    result = np.zeros((len(x), targets), x.dtype)
    for scores, row in zip(result, x.tolist()):
        leaves = [reach(root, row) for root in roots]
        for target in {leaf.target for leaf in leaves}:
            scores[target] = combine[aggregate]([v.weight for v in leaves if v.target == target])
    return result


def as_model(roots, targets, aggregate, dtype):
    """One TreeEnsemble node."""
    branches, leaves, links = list(roots), [], {"true": [], "false": []}
    for node in branches:
        for side, child in ("true", node.if_true), ("false", node.if_false):
            table = leaves if isinstance(child, Leaf) else branches
            links[side].append((len(table), int(table is leaves)))
            table.append(child)

    def tensor(values, dtype=dtype):
        return numpy_helper.from_array(np.array(values, dtype))

    sets = [v for node in branches if node.mode == MEMBER for v in (*node.members, np.nan)]
    node = helper.make_node(
        "TreeEnsemble",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=targets,
        aggregate_function=AGGREGATES.index(aggregate),
        tree_roots=range(len(roots)),
        nodes_modes=tensor([node.mode for node in branches], np.uint8),
        nodes_featureids=[node.feature for node in branches],
        nodes_splits=tensor([node.split for node in branches]),
        nodes_missing_value_tracks_true=[int(node.nan_is_true) for node in branches],
        membership_values=tensor(sets) if sets else None,
        leaf_targetids=[leaf.target for leaf in leaves],
        leaf_weights=tensor([leaf.weight for leaf in leaves]),
        **{f"nodes_{side}nodeids": [at for at, _ in links[side]] for side in links},
        **{f"nodes_{side}leafs": [is_leaf for _, is_leaf in links[side]] for side in links},
    )
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x = helper.make_tensor_value_info("x", element, ["n", FEATURES])
    y = helper.make_tensor_value_info("y", element, ["n", targets])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 5)]
    graph = helper.make_graph([node], "forest", [x], [y])
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)
