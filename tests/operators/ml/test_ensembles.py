"""Tree ensembles, against onnxruntime and a plain walk of the trees."""

import numpy as np
import pytest

import onnxsmith
from tests.support import forests
from tests.support.models import assert_same, check, model, normal


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("aggregate", forests.AGGREGATES)
@pytest.mark.parametrize("leaf_targets", [[[0, 1, 3]] * 6, [[0], [0], [0], [1], [3], [3]]])
def test_every_mode_at_every_boundary(dtype, aggregate, leaf_targets):
    rng = np.random.default_rng([len(aggregate), np.dtype(dtype).itemsize, *leaf_targets[0]])
    roots = [forests.grow(rng, 5, targets, dtype) for targets in leaf_targets]
    compiled = onnxsmith.compile(forests.as_model(roots, 4, aggregate, dtype), target="reference")
    for count in 0, 200:
        x = forests.rows(rng, count, dtype)
        assert_same(compiled.run({"x": x}), [forests.predict(roots, x, 4, aggregate)], rtol=1e-3)


def stump(op="Regressor", input="float[n, 2]", **changes):
    """A tree of one test, beside one that is only a leaf."""
    prefix = "target" if op == "Regressor" else "class"
    attributes = {
        "nodes_treeids": [0, 0, 0, 4],
        "nodes_nodeids": [0, 1, 2, 0],
        "nodes_modes": '["BRANCH_LEQ", "LEAF", "LEAF", "LEAF"]',
        "nodes_featureids": [1, 0, 0, 0],
        "nodes_values": [0.5, 0.0, 0.0, 0.0],
        "nodes_truenodeids": [2, 0, 0, 0],
        "nodes_falsenodeids": [1, 0, 0, 0],
        f"{prefix}_treeids": [0, 0, 4],
        f"{prefix}_nodeids": [2, 1, 0],
        f"{prefix}_ids": [0, 0, 0],
        f"{prefix}_weights": [0.125, 0.75, 0.125],
    } | ({"n_targets": 1} if op == "Regressor" else {"classlabels_int64s": [5, 9]})
    listed = ", ".join(f"{k} = {v}" for k, v in (attributes | changes).items() if v is not None)
    outputs, names = ("float[n, ?] y", "y")
    if op == "Classifier":
        outputs, names = f"int64[n] label, {outputs}", "label, y"
    body = f"[grove] {names} = ai.onnx.ml.TreeEnsemble{op} <{listed}> (x)"
    return model(f"({input} x) => ({outputs}) {{{body}}}", domains={"ai.onnx.ml": 3})


@pytest.mark.parametrize(
    ("op", "changes"),
    [
        ("Regressor", {"base_values": [2.0], "aggregate_function": '"AVERAGE"'}),
        ("Regressor", {"n_targets": 2, "target_ids": [0, 1, 1], "post_transform": '"SOFTMAX"'}),
        ("Classifier", {}),
        ("Classifier", {"class_weights": [-1.0, 2.0, 0.5]}),
        (
            "Classifier",
            {
                "class_weights": [-1.0, 2.0, 0.5],
                "base_values": [0.25],
                "post_transform": '"LOGISTIC"',
            },
        ),
        (
            "Classifier",
            {
                "classlabels_int64s": [5, 9, 2],
                "class_ids": [0, 1, 2],
                "post_transform": '"SOFTMAX_ZERO"',
            },
        ),
    ],
)
def test_older_operators_agree_with_onnxruntime(op, changes):
    check(stump(op, **changes), {"x": normal(20, 2)})


def test_ids_need_be_neither_in_order_nor_dense():
    sides = {"nodes_truenodeids": [3, 0, 0, 0], "nodes_falsenodeids": [7, 0, 0, 0]}
    proto = stump(nodes_nodeids=[9, 7, 3, 5], target_nodeids=[3, 7, 5], **sides)
    (y,) = onnxsmith.compile(proto, target="reference").run({"x": np.float32([[0, 0], [0, 1]])})
    assert y.tolist() == [[0.25], [0.875]]


def test_a_double_threshold_is_not_rounded_to_the_type_of_the_input():
    proto = stump(nodes_values=None, nodes_values_as_tensor="double[4] {0.1, 0, 0, 0}")
    x = np.float32([[0, 0.1], [0, np.nextafter(np.float32(0.1), np.float32(0))]])
    (y,) = onnxsmith.compile(proto, target="reference").run({"x": x})
    assert y.tolist() == [[0.875], [0.25]]  # The float32 nearest to 0.1 is above it.


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"nodes_truenodeids": [0, 0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [8, 0, 0, 0]}, "tree 0 has no node 8"),
        ({"nodes_nodeids": [0, 1, 1, 0]}, "same id"),
        ({"nodes_featureids": [2, 0, 0, 0]}, "read 3 features"),
        ({"nodes_featureids": [-1, 0, 0, 0]}, "a feature is -1"),
        ({"nodes_values": [0.5]}, "nodes_values has 1 values, not 4"),
        ({"target_ids": [0, 1, 0]}, "a target is 1"),
        ({"aggregate_function": '"MEDIAN"'}, "MEDIAN"),
    ],
)
def test_a_broken_ensemble_is_refused(changes, cause):
    with pytest.raises(onnxsmith.OnnxsmithError, match=f"grove.*{cause}"):
        onnxsmith.compile(stump(**changes), target="reference")


def test_too_few_features_are_refused_at_run_time():
    compiled = onnxsmith.compile(stump(input="float[n, f]"), target="reference")
    with pytest.raises(onnxsmith.OnnxsmithError, match="read 2 features"):
        compiled.run({"x": normal(3, 1)})
