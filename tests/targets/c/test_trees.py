import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn import ensemble

import onnxsmith
from tests.support import forests
from tests.support.models import assert_same, normal

MIXED, APART = [[0, 1, 3]] * 11, [[0]] * 9 + [[3]] * 2


@pytest.mark.parametrize(
    ("leaf_targets", "targets", "aggregate", "dtype"),
    [
        (MIXED, 4, "SUM", np.float32),
        (APART, 4, "AVERAGE", np.float16),
        (MIXED, 200, "MIN", np.float32),
        (APART, 4, "MAX", np.float32),
        (MIXED, 300, "SUM", np.float32),  # This and the next are not for the kernel.
        (APART, 4, "SUM", np.float64),
    ],
)
def test_every_mode_with_and_without_missing_values(leaf_targets, targets, aggregate, dtype):
    rng = np.random.default_rng(targets)
    roots = [forests.grow(rng, 6, choices, dtype) for choices in leaf_targets]
    compiled = onnxsmith.compile(forests.as_model(roots, targets, aggregate, dtype), threads=2)
    assert not compiled.interpreted
    for count in 0, 1, 7, 8, 555:
        holed = forests.rows(rng, count, dtype)
        for x in holed, np.where(np.isnan(holed), 1, holed):
            want = forests.predict(roots, x, targets, aggregate)
            assert_same(compiled.run({"x": x}), [want], rtol=1e-3)


def test_a_tied_forest_picks_the_class_that_scikit_learn_does():
    train, x = normal(100, 4), normal(300, 4)
    labels = np.where(normal(100) > 0, "yes", "no")
    forest = ensemble.RandomForestClassifier(30, random_state=0).fit(train, labels)
    assert (forest.predict_proba(x) == 0.5).any()
    label, maps = onnxsmith.compile(to_onnx(forest, x[:1])).run({"X": x})
    assert label.tolist() == forest.predict(x).tolist()
    np.testing.assert_allclose([row["yes"] for row in maps], forest.predict_proba(x)[:, 1], 1e-6)
