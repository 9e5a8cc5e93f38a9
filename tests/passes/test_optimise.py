import numpy as np
import pytest

from onnxsmith.passes import optimise, recognise
from tests.support.models import model, normal
from tests.support.passes import only, rewritten, scalars, work


@pytest.mark.parametrize("exponent", [2, 3, 4, 0.5, -0.5, -1])
def test_small_powers(exponent):
    proto = model("(float[n] x) => (float[n] y) {y = Pow(x, e)}", **scalars(e=exponent))
    x = np.array([-np.inf, -2, -0.0, 0, 0.3, 7, np.inf, np.nan], np.float32)
    assert "pow" not in work(rewritten(optimise, proto, x=x))


STATISTICS = {name: normal(6, seed=seed) for seed, name in enumerate(["g", "h", "m"])}
STATISTICS["v"] = np.linspace(0.5, 2, 6, dtype=np.float32)


@pytest.mark.parametrize(
    ("layer", "weight", "shape", "left"),
    [
        ("Conv<group=2>(x, w)", (6, 2, 3), (2, 4, 7), {"conv": 1}),
        ("Conv(x, w, h)", (6, 4, 3), (2, 4, 7), {"conv": 1}),
        ("ConvTranspose<group=2>(x, w, h)", (4, 3, 3), (2, 4, 7), {"conv_transpose": 1}),
        ("Gemm<transB=1>(x, w, h)", (6, 4), (2, 4), {"matmul": 1, "add": 1}),
    ],
)
def test_batch_norm_folds_into_the_layer_before(layer, weight, shape, left):
    sizes, unknown = ",".join(map(str, shape)), ",".join("?" * len(shape))
    text = f"""(float[{sizes}] x) => (float[{unknown}] y) {{
        a = {layer} y = BatchNormalization(a, g, h, m, v)}}"""
    proto = model(text, w=normal(*weight), **STATISTICS)
    assert work(rewritten(optimise, proto, x=normal(*shape))) == left
    assert "batch_norm" in work(rewritten(recognise, proto, x=normal(*shape)))


@pytest.mark.parametrize(
    ("ending", "constant", "folds"),
    [
        ("y = Sub(a, c)", normal(3, 1), True),
        ("y = Div(a, c)", normal(3, 1), True),
        ("y = Mul(c, a)", normal(1), True),
        ("y = Sub(c, a)", normal(3, 1), False),
        ("y = Mul(a, c)", normal(3), False),  # It varies with the position.
        ("y = Div(a, c)", np.zeros((3, 1), np.float32), False),
        ("b = Mul(a, c) y = Add(a, b)", normal(3, 1), False),
    ],
)
def test_scales_and_shifts(ending, constant, folds):
    text = f"(float[1,2,5] x) => (float[1,3,3] y) {{a = Conv(x, w) {ending}}}"
    left = work(rewritten(optimise, model(text, w=normal(3, 2, 3), c=constant), x=normal(1, 2, 5)))
    assert left["conv"] == 1
    assert (len(left) == 1) == folds


def test_a_scale_that_would_make_the_weights_overflow_is_not_folded():
    text = "(float[2,2] x) => (float[2,2] y) {a = MatMul(x, w) y = Mul(a, k)}"
    proto = model(text, w=normal(2, 2) * 1e30, **scalars(k=1e20))
    assert work(rewritten(optimise, proto, x=normal(2, 2) * 1e-30)) == {"matmul": 1, "mul": 1}


def test_siblings_become_one_product():
    text = """(float[n,4] x) => (float[n,3] q, float[n,2] k, float[n,3] v, float[n,3] raw) {
        a = MatMul(x, wq) q = Add(b, a) k = MatMul(x, wk) raw = MatMul(x, wv) v = Add(raw, b)}"""
    proto = model(text, wq=normal(4, 3), wk=normal(4, 2), wv=normal(4, 3, seed=1), b=normal(3))
    graph = rewritten(optimise, proto, x=normal(5, 4))
    assert only(graph, "matmul").shape[1] == 8
    assert work(graph) == {"matmul": 1, "add": 2}
