"""Half precision is carried in float32 between nodes. Only Cast and the outputs round."""

import numpy as np
import pytest

import onnxsmith
from tests.support.models import assert_same, model

every_target = pytest.mark.parametrize("target", ["reference", "cpu"])
X = np.float16([[400, 1, -2, 300]])


def run(body, target, **weights):
    proto = model(f"(float16[1,n] x) => (float16[1,?] y) {{{body}}}", opset=17, **weights)
    return onnxsmith.compile(proto, target=target).run({"x": X})[0]


@every_target
@pytest.mark.parametrize(
    ("middle", "rule"),
    [
        ("ReduceMean<axes=[1]>(s)", lambda s: s.mean(1, keepdims=True)),
        ("ReduceL1<axes=[1]>(s)", lambda s: s.sum(1, keepdims=True)),
        ("ReduceLogSumExp<axes=[1]>(s)", lambda s: s.max(1, keepdims=True)),
        ("Pow(s, one)", lambda s: s),
        ("Mean(s, s, s)", lambda s: s),
        ("CumSum(s, axis)", lambda s: s.cumsum(1)),
    ],
)
def test_a_value_past_the_range_survives_an_operator(target, middle, rule):
    body = f"s = Mul(x, x)  m = {middle}  y = Sqrt(m)"
    found = run(body, target, one=np.float32(1), axis=np.int64(1))
    assert_same(found, np.sqrt(rule(np.float64(X) ** 2)).astype(np.float16), rtol=1e-3)


@every_target
def test_an_attribute_is_not_rounded(target):
    found = run(
        "a = LeakyRelu<alpha=1e-9>(x)  b = Mul(a, k)  y = Min(b, k)", target, k=np.float16(6e4)
    )
    assert_same(found, np.float16([[6e4, 6e4, -2e-9 * 6e4, 6e4]]), rtol=1e-3, atol=0)


@every_target
def test_a_folded_constant_is_not_rounded(target):
    body = "c = Constant<value=float16{23744}>()  s = Mul(c, c)  y = Div(x, s)"  # The bits of 304.
    assert_same(
        run(body, target), (np.float64(X) / 304**2).astype(np.float16), rtol=1e-3, atol=1e-7
    )


@every_target
@pytest.mark.parametrize(
    "casts", ["w = Cast<to=1>(s)  m = Cast<to=10>(w)", "w = Cast<to=11>(s)  m = CastLike(w, x)"]
)
def test_a_cast_rounds(target, casts):
    found = run(f"s = Mul(x, x)  {casts}  y = Sqrt(m)", target)
    assert_same(found, np.float16([[np.inf, 1, 2, np.inf]]))
