import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith.operators.registry import DEFINITIONS
from tests.support.models import assert_same, model, normal

SCALE = model("(float[n] x) => (y) {y = my.Scale(x)}", domains={"my": 1})
X = normal(5)


@pytest.fixture(autouse=True)
def forget_definitions():
    before = dict(DEFINITIONS)
    yield
    DEFINITIONS.clear()
    DEFINITIONS.update(before)


def test_the_guide_runs():
    guide = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
    scope = {"__name__": "guide"}
    for block in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        exec(block, scope)
    gate, value = np.split(scope["x"], 2, -1)
    assert_same(scope["y"], gate / (1 + np.exp(-1.5 * gate)) * value)
    assert scope["compiled"].interpreted == []


def test_the_cache_notices_any_change_of_a_definition(builds, tmp_path):
    onnx.save(SCALE, path := tmp_path / "model.onnx")
    settings = {}

    @onnxsmith.operator("Scale", domain="my")
    def scale(x):
        return x * settings["factor"]

    for settings["factor"] in 2, 3, 2:
        assert_same(onnxsmith.compile(path).run({"x": X}), [X * settings["factor"]])
    assert len(builds) == 2
    del DEFINITIONS["my", "Scale"]
    with pytest.raises(onnxsmith.OnnxsmithError, match="Scale"):
        onnxsmith.compile(SCALE)


def test_one_of_onnxsmiths_own_functions_counts_as_a_definition(builds):
    for function, expected in (onnxsmith.ops.sin, np.sin), (onnxsmith.ops.cos, np.cos):
        onnxsmith.operator("Scale", domain="my")(function)
        assert_same(onnxsmith.compile(SCALE).run({"x": X}), [expected(X)])


def test_a_replaced_standard_operator_does_not_meet_the_old_build(builds):
    proto = model("(float[n] x) => (float[n] y) {y = Relu(x)}")
    onnxsmith.compile(proto)
    onnxsmith.operator("Relu")(lambda x: onnxsmith.ops.clamp(x, 0, 0.25))
    assert_same(onnxsmith.compile(proto).run({"x": X}), [X.clip(0, 0.25)])
