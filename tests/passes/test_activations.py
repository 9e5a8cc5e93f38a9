import math

import pytest

from onnxsmith.passes import recognise
from tests.support.models import model, normal
from tests.support.passes import only, rewritten, scalars, work

NUMBERS = scalars(
    one=1, two=2, three=3, half=0.5, eps=1e-3, root2=1.41421, rroot2=math.sqrt(0.5)
) | scalars(cubic=0.044715, root=0.7978845608, minus_half=-0.5)


def recognised(body):
    text = f"(float[n,3,8] x) => (float[n,3,8] y) {{{body}}}"
    proto = model(text, opset=12, w=normal(8), b=normal(8, seed=1), **NUMBERS)
    return rewritten(recognise, proto, x=normal(2, 3, 8))


CENTRED = "m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) "
DEVIATION = "v = ReduceMean<axes=[-1]>(s) e = Add(v, eps) d = Sqrt(e) "


@pytest.mark.parametrize(
    ("body", "operands"),
    [
        (CENTRED + "s = Pow(c, two)" + DEVIATION + "y = Div(c, d)", 1),
        (CENTRED + "s = Mul(c, c)" + DEVIATION + "z = Div(c, d) p = Mul(w, z) y = Add(p, b)", 3),
        (
            CENTRED + "s = Mul(c, c)" + DEVIATION + "r = Reciprocal(d) z = Mul(r, c) y = Mul(z, w)",
            2,
        ),
        (
            CENTRED + "s = Mul(c, c)" + DEVIATION + "r = Reciprocal(d) g = Mul(r, w) "
            "p = Mul(x, g) q = Mul(m, g) t = Sub(b, q) y = Add(p, t)",
            3,
        ),
    ],
)
def test_layer_norm(body, operands):
    graph = recognised(body)
    assert work(graph) == {"layer_norm": 1}
    assert len(only(graph, "layer_norm").inputs) == operands


@pytest.mark.parametrize("ending", ["z = Div(x, d)", "r = Pow(e, minus_half) z = Mul(x, r)"])
def test_rms_norm(ending):
    assert work(recognised(f"s = Pow(x, two) {DEVIATION} {ending} y = Mul(w, z)")) == {
        "rms_norm": 1
    }


@pytest.mark.parametrize(
    "body",
    [
        "m = ReduceMean<axes=[1]>(x) c = Sub(x, m) s = Mul(c, c)" + DEVIATION + "y = Div(c, d)",
        "t = ReduceSum<axes=[2]>(x) m = Div(t, two) c = Sub(x, m) s = Mul(c, c)"
        f"{DEVIATION} y = Div(c, d)",
        CENTRED + "s = Mul(c, c) v = ReduceMean<axes=[-1]>(s) d = Sqrt(v) e = Add(d, eps)"
        "y = Div(c, e)",
    ],
)
def test_look_alikes_are_no_layer_norm(body):
    assert "layer_norm" not in work(recognised(body))


CURVES = {
    "a = Div(x, root2) t = Erf(a)": False,
    "a = Mul(rroot2, x) t = Erf(a)": False,
    "c = Pow(x, three) d = Mul(c, cubic) e = Add(x, d) a = Mul(e, root) t = Tanh(a)": True,
    "c = Mul(x, cubic) d = Mul(c, x) e = Add(d, one) f = Mul(x, root) a = Mul(f, e) "
    "t = Tanh(a)": True,
}


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize(
    "ending",
    [
        "h = Mul(x, half) y = Mul(h, g)",
        "h = Mul(g, x) y = Div(h, two)",
        "h = Mul(half, g) y = Mul(x, h)",
    ],
)
def test_gelu(curve, ending):
    graph = recognised(f"{curve} g = Add(t, one) {ending}")
    assert work(graph) == {"gelu": 1}
    assert only(graph, "gelu").params["approximate"] == CURVES[curve]


def test_another_slope_is_no_gelu():
    body = "a = Mul(x, root) t = Erf(a) g = Add(t, one) h = Mul(x, half) y = Mul(h, g)"
    assert "gelu" not in work(recognised(body))


@pytest.mark.parametrize(
    ("axis", "ending", "found"),
    [
        (1, "y = Div(e, t)", {"softmax"}),
        (1, "l = Log(t) y = Sub(s, l)", {"log_softmax"}),
        (2, "y = Div(e, t)", {"reduce", "sub", "exp", "div"}),
    ],
)
def test_softmax(axis, ending, found):
    start = f"m = ReduceMax<axes=[1]>(x) s = Sub(x, m) e = Exp(s) t = ReduceSum<axes=[{axis}]>(e) "
    assert set(work(recognised(start + ending))) == found


def test_a_sum_over_repeated_elements_is_no_softmax():
    text = """(float[2,1] x) => (float[2,1] y) {
        m = ReduceMax(x, axes) s = Sub(x, m) e = Exp(s) r = Expand(e, wide)
        t = ReduceSum(r, axes) y = Div(e, t)}"""
    graph = rewritten(recognise, model(text, axes=[1], wide=[2, 5]), x=normal(2, 1))
    assert "softmax" not in work(graph)
