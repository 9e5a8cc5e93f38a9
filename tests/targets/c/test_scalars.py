"""Generated code for one element, against NumPy, `math` and `ml_dtypes`."""

import math

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.support import native
from tests.support.models import assert_same, model

EDGES = [0, -0.0, np.inf, -np.inf, np.nan, 1e-30, -1e-42, 3e38, -3e38, 88.7, -103, 1, -1]
POINTS = np.float32([*np.linspace(-12, 12, 20001), *np.geomspace(1e-9, 100, 2001), *EDGES])
POINTS = np.float32([*POINTS, *np.geomspace(1e-44, 3e38, 2001)])
TRUTHS = {
    "Exp": np.exp,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    **{op: getattr(np, op.lower()) for op in ["Log", "Sin", "Cos", "Tan", "Sinh", "Cosh"]},
    **{f"A{op}": getattr(np, f"arc{op}") for op in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    "Softplus": lambda x: np.logaddexp(0, x),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
}


def unary(op, x):
    return native.build(model(f"(float[n] x) => (float[n] y) {{y = {op}(x)}}"))({"x": x})


@pytest.mark.parametrize("op", TRUTHS)
def test_vector_functions_are_accurate(op):
    with np.errstate(all="ignore"):
        want = TRUTHS[op](POINTS.astype(np.float64)).astype(np.float32)
    assert_same(unary(op, POINTS), [want], rtol=5e-7, atol=1e-38)


def test_powers_are_accurate():
    specials = np.float32([*EDGES, 0.5, -0.5, 2, -2, 3, -3, 1.0001, 2**24 + 2, 0.3, 31.7])
    generator = np.random.default_rng(0)
    bases, exponents = (
        np.float32(generator.lognormal(0, 2, 9000)),
        np.float32(generator.normal(0, 9, 9000)),
    )
    x = np.concatenate([specials.repeat(len(specials)), bases])
    y = np.concatenate([np.tile(specials, len(specials)), exponents])
    with np.errstate(all="ignore"):
        want = np.float32(np.float64(x) ** np.float64(y))
    run = native.build(model("(float[n] x, float[n] y) => (float[n] z) {z = Pow(x, y)}"))
    assert_same(run({"x": x, "y": y}), [want], rtol=5e-7, atol=1e-38)


def test_a_remainder_is_exact_at_every_ratio():
    x, y = np.meshgrid(POINTS[::37], np.float32([*POINTS[::151], *EDGES, 0.1, 3, 2.0**-28]))
    proto = model("(float[n,m] x, float[n,m] y) => (z) {z = Mod<fmod = 1>(x, y)}")
    (got,) = native.build(proto)({"x": x, "y": y})
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(got, np.fmod(x, y))


def test_gelu_of_extreme_values():
    x = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 40, -40, 1e-20])
    want = np.float32([np.nan, np.inf, np.nan, 3e38, 0, 40, 0, 5e-21])
    assert_same(unary("Gelu", x), [want], rtol=1e-6, atol=1e-30)


def test_gelu_is_accurate_where_erf_cancels():
    x = np.linspace(-8, -2.9, 999, dtype=np.float32)
    want = [value / 2 * math.erfc(-value / math.sqrt(2)) for value in x.tolist()]
    assert_same(unary("Gelu", x), [np.float32(want)], rtol=0, atol=2e-7)


NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"]
NARROW += ["float8_e5m2fnuz", "float4_e2m1fn"]


@pytest.mark.parametrize("name", NARROW)
def test_narrow_floats_round_as_ml_dtypes_does(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    count = 2 ** ml_dtypes.finfo(dtype).bits
    every = np.arange(count).astype(f"u{dtype.itemsize}").view(dtype)
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    type = onnx.TensorProto.DataType.Name(code).lower()
    graph = f"""(float[n] x, {type}[m] codes) => ({type}[n] y, float[m] values) {{
        y = Cast<to={code}, saturate=0>(x)  values = Cast<to=1>(codes)
    }}"""
    with np.errstate(all="ignore"):
        values = every.astype(np.float32)
        grid = np.unique(values[np.isfinite(values)])
        ties = grid[:-1] / 2 + grid[1:] / 2
        x = np.concatenate(
            [grid, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), grid * 3]
        )
        run = native.build(model(graph, opset=23))
        assert_same(run({"x": x, "codes": every}), [x.astype(dtype), values], rtol=0, atol=0)


def test_integer_division_never_traps():
    graph = "(int64[n] a, int64[n] b) => (int64[n] q, int64[n] r) {q = Div(a, b) r = Mod(a, b)}"
    least = -(2**63)
    a, b = np.array([7, -7, 7, least, 5]), np.array([2, 2, -2, -1, 0])
    quotients, rests = native.build(model(graph))({"a": a, "b": b})
    assert quotients[:4].tolist() == [3, -3, -3, least]
    assert rests[:4].tolist() == [1, 1, -1, 0]


def test_mean_of_more_halves_than_a_half_can_count():
    graph = "(float16[n] x) => (float16[1] y) {y = ReduceMean(x)}"
    run = native.build(model(graph))
    assert_same(run({"x": np.full(70_000, 3, np.float16)}), [np.float16([3])])
