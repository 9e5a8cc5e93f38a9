"""Ensembles that an exporter lists tree by tree, against onnxruntime."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn import ensemble

from onnxsmith import files
from onnxsmith.core.evaluator import Evaluator
from onnxsmith.operators import trace_model
from onnxsmith.passes import optimise
from tests.support.models import assert_same, check, model, normal, run_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

TRAIN, TEST = normal(90, 5), normal(21, 5)
FEW = {"n_estimators": 3, "random_state": 0}


def export(estimator, y=None, **options):
    estimator.fit(TRAIN, y)
    return to_onnx(estimator, TRAIN[:1], target_opset={"": 18, "ai.onnx.ml": 3}, options=options)


def count_ensembles(proto, feeds, **options):
    """After checking the optimised graph's results."""
    graph = optimise(trace_model(files.load(proto), **options).graph)
    assert_same(Evaluator().run(graph, list(feeds.values())), run_onnxruntime(proto, feeds))
    return sum(node.op == "trees" for node in graph.nodes)


@pytest.mark.parametrize("rows", [None, 1])
@pytest.mark.parametrize(
    ("estimator", "y", "options"),
    [
        (ensemble.IsolationForest(**FEW), None, {}),
        (ensemble.BaggingRegressor(**FEW), TRAIN[:, 0], {}),
        (ensemble.BaggingClassifier(**FEW), (TRAIN[:, 0] > 0) * 1, {"zipmap": False}),
        (ensemble.BaggingClassifier(**FEW), TRAIN[:, :3].argmax(1), {"zipmap": False}),
    ],
    ids=["isolation", "bagging", "two classes", "three classes"],
)
def test_separate_trees_become_one_ensemble(estimator, y, options, rows):
    proto = export(estimator, y, **options)
    assert count_ensembles(proto, {"X": TEST[:rows]}, shapes={"X": [rows, 5]}) == 1


def test_an_isolation_forest_in_native_code():
    proto = export(ensemble.IsolationForest(**FEW))
    check(proto, {"X": TEST}, {"X": np.where(TEST > 1, np.nan, TEST)[:3]}, target="cpu")


def stump(name, x, threshold):
    return f"""{name} = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0, 0, 0],
        nodes_nodeids = [0, 1, 2], nodes_featureids = [1, 0, 0],
        nodes_values = [{threshold}, 0.0, 0.0],
        nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids = [1, 0, 0],
        nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0], target_nodeids = [1, 2],
        target_ids = [0, 0], target_weights = [2.0, 5.0]>({x})"""


@pytest.mark.parametrize(
    ("second", "rest", "ensembles"),
    [
        ("chosen", "c = Sqrt(b)  y = Add(a, c)", 1),
        ("negated", "y = Add(a, b)", 2),
        ("x", "y = Mul(a, b)", 2),
        ("x", "c = ReduceMax<keepdims = 1>(b)  y = Add(a, c)", 2),
        ("x", "c = Mul(b, each_row)  y = Add(a, c)", 2),
        ("x", "c = Add(a, b)  y = Add(c, c)", 1),
        ("x", "y = Concat<axis = 0>(a, b)", 1),
    ],
)
def test_only_what_depends_on_one_leaf_is_joined(second, rest, ensembles):
    proto = model(
        f"""(float[21, 5] x) => (float[?, 1] y) {{
            chosen = Gather<axis = 1>(x, columns)  negated = Neg(x)
            {stump("a", "x", 0.0)}  {stump("b", second, 0.5)}  {rest}
        }}""",
        domains={"ai.onnx.ml": 3},
        columns=[4, -2],
        each_row=normal(21, 1),
    )
    assert count_ensembles(proto, {"x": TEST}) == ensembles
