"""float16 passes between nodes as float32, so `simplify` may not store what it would round."""

import numpy as np
import pytest

import onnxsmith
from tests.support.models import assert_same, model, normal
from tests.support.simplifying import operators

half = np.float16


def simplified(nodes, x, **weights):
    """The operators that are left, and what they give."""
    shape = ",".join(map(str, x.shape))
    graph = f"(float16[{shape}] x) => (float16[{shape}] y) {{{nodes}}}"
    result = onnxsmith.simplify(model(graph, **weights))
    return " ".join(operators(result)), onnxsmith.compile(result, "reference").run({"x": x})[0]


@pytest.mark.parametrize("size", [1, 2, 2000])
@pytest.mark.parametrize(
    ("nodes", "left", "want"),
    [
        ("a = Add(big, one)  b = Sub(a, big)  y = Div(b, x)", "Div", 2**-11),
        ("a = Add(big, one)  y = Sub(a, x)", "Add Sub", 1),
        ("a = Mul(big, big)  y = Div(a, x)", "Mul Div", 2048),
        ("a = Add(big, one)  b = Cast<to=1>(a)  c = Cast<to=10>(b)  y = Sub(c, x)", "Sub", 0),
        ("a = Add(x, one)  b = Cast<to=1>(a)  c = Cast<to=10>(b)  y = Sub(c, x)", None, 0),
    ],
)
def test_only_a_cast_rounds(nodes, left, want, size):
    x = np.full(size, 2048, half)
    got = simplified(nodes, x, big=np.full(size, 2048, half), one=np.ones(size, half))
    assert_same(got[1], np.full(size, want, half), 0, 0)
    assert size > 2 or left in (None, got[0])


@pytest.mark.parametrize(
    ("gain", "mean", "variance", "left"),
    [
        (1, 0.5, 2, "Gemm"),
        (1e-3, 0, 30000, "MatMul BatchNormalization"),
        (1, 900, 2, "MatMul BatchNormalization"),
    ],
)
def test_a_batch_norm_folds_only_if_every_channel_keeps_its_digits(gain, mean, variance, left):
    weights = {
        "g": half([1, gain]),
        "b": half([0, 0]),
        "m": half([0, mean]),
        "v": half([1, variance]),
    }
    nodes = "p = MatMul(x, w)  y = BatchNormalization(p, g, b, m, v)"
    assert simplified(nodes, half([[1, 2]]), w=half([[1, 0.02], [2, 0.03]]), **weights)[0] == left


@pytest.mark.parametrize(("scale", "left"), [(0.5, "MatMul"), (0.3, "MatMul Mul")])
def test_a_scale_folds_only_if_no_weight_is_rounded(scale, left):
    w = 3 + normal(4, 4, dtype=half) / 2
    assert simplified("p = MatMul(x, w)  y = Mul(p, k)", w, w=w, k=half(scale))[0] == left
