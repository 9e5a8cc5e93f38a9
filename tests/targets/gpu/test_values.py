"""The emulated GPU against the standard, onnxruntime and NumPy."""

import os

import ml_dtypes
import numpy as np
import pytest

import onnxsmith
from onnxsmith.runtime.gpu import context
from tests.standard.test_differential import compare, on_reference, seeds
from tests.support import gpu_models
from tests.support.models import assert_same, generator, model, normal, run_onnxruntime
from tests.support.standard import node_cases, stays_in_python

#: All of the standard's cases take two minutes.
EVERY = int(os.environ.get("ONNXSMITH_TEST_GPU_EVERY", "40"))


def emulated(proto, **options):
    compiled = onnxsmith.compile(proto, "gpu-emulated", **options)
    assert not compiled.interpreted
    return compiled.run


def check(proto, *all_feeds, **tolerances):
    run = emulated(proto)
    for feeds in all_feeds:
        assert_same(run(feeds), run_onnxruntime(proto, feeds), **tolerances)


@pytest.mark.parametrize("name", sorted(node_cases())[::EVERY])
def test_the_standard(name):
    case = node_cases()[name]
    prepared = onnxsmith.backend.prepare(case.model, target="gpu-emulated")
    for feeds, outputs in case.runs:
        case.assert_outputs(prepared.run(feeds), outputs)
    assert not prepared.compiled.interpreted or stays_in_python(case)


@pytest.mark.parametrize("seed", seeds(8))
def test_random_graphs(seed):
    compare(seed, emulated, on_reference)


def test_an_encoder_with_one_row_few_and_many():
    sizes = (1, 1), (2, 5), (2, 70), (0, 3)
    proto = gpu_models.encoder(1, 64, 2, np.float32)
    check(proto, *(gpu_models.encoder_inputs(*n, 64, np.float32) for n in sizes[:3]))
    assert emulated(proto)(gpu_models.encoder_inputs(0, 3, 64, np.float32))[0].shape == (0, 3, 64)


@pytest.mark.parametrize(("dtype", "error"), [(np.float16, 0.01), (ml_dtypes.bfloat16, 0.08)])
def test_an_encoder_in_halves(dtype, error):
    proto = gpu_models.encoder(2, 64, 2, dtype)
    for length in 3, 40:
        feeds = gpu_models.encoder_inputs(1, length, 64, dtype)
        assert_same(emulated(proto)(feeds), on_reference(proto)(feeds), error, error)


def test_what_lies_between_half_products_does_not_overflow():
    proto = model(
        """(float16[n, 8] x) => (float16[n, 8] y) {
            p = MatMul(x, w)  squares = Mul(p, p)  mean = ReduceMean(squares, last)
            root = Sqrt(mean)  y = Div(p, root)}""",
        w=np.eye(8, dtype=np.float16) * 1000,
        last=[1],
    )
    for rows in 2, 20:
        x = (normal(rows, 8) * 200).astype(np.float16)
        want = x / np.sqrt(np.mean(x.astype(float) ** 2, 1, keepdims=True))
        assert_same(emulated(proto)({"x": x}), [want.astype(np.float16)], 2e-3)


@pytest.mark.parametrize(
    "source", ["Softmax(x)", "CumSum(x, one)", "ScatterND(x, at, row)", "Concat<axis = 0>(x, row)"]
)
def test_a_half_operand_that_others_read_too(source):
    proto = model(
        f"""(float16[20, 8] x) => (float16[n, 8] y) {{
            t = {source}  p = MatMul(t, w)  y = Add(p, t)}}""",
        w=normal(8, 8, dtype=np.float16) / 8,
        row=normal(1, 8, dtype=np.float16),
        at=[[3]],
        one=1,
    )
    feeds = {"x": normal(20, 8, dtype=np.float16)}
    assert_same(emulated(proto)(feeds), on_reference(proto)(feeds), 0.01, 0.01)


def test_convolutions_and_pools():
    check(gpu_models.residual_block(), {"x": normal(1, 3, 9, 16)}, {"x": normal(3, 3, 20, 16)})
    half, x = gpu_models.residual_block(np.float16), normal(2, 3, 9, 16, dtype=np.float16)
    assert_same(emulated(half)({"x": x}), on_reference(half)({"x": x}), 0.01, 0.01)


@pytest.mark.parametrize("depth", [24, 2100])
def test_a_pointwise_convolution_of_halves_is_a_product(depth):
    proto = model(
        f"""(float16[n, {depth}, 5, 4] x, float16[n, 6, 5, 4] skip) => (float16[n, 6, 5, 4] y) {{
            c = Conv(x, w, b)  s = Add(c, skip)  y = Relu(s)}}""",
        w=normal(6, depth, 1, 1, dtype=np.float16) / 16,
        b=normal(6, dtype=np.float16),
    )
    for batch in 1, 3:
        x, skip = (normal(batch, n, 5, 4, dtype=np.float16) for n in (depth, 6))
        feeds = {"x": x, "skip": skip}
        assert_same(emulated(proto)(feeds), on_reference(proto)(feeds), 2e-3, 2e-3)


@pytest.mark.parametrize(
    ("bits", "block", "depth", "zeros"),
    [(4, 32, 96, True), (4, 16, 601, False), (8, 24, 100, True), (8, 70, 70, False)],
)
def test_quantised_weights_stay_so(bits, block, depth, zeros):
    proto, matrix = gpu_models.quantised_product(bits, block, depth, zeros=zeros)
    compiled = onnxsmith.compile(proto, "gpu-emulated")
    for rows in 1, 3, 50:
        x = normal(rows, depth)
        assert_same(compiled.run({"x": x}), [np.maximum(x @ matrix, 0).astype(np.float32)])
    held = compiled._runnable.first.library.weights.values()
    assert max(tensor.nbytes for tensor in held) == -(-depth * bits // 8) * 40


def test_products_of_bytes_are_exact():
    def feeds(rows):
        return {"x": generator([rows]).integers(0, 256, (rows, 80), np.uint8), "zero": zero}

    zero = np.array(7, np.uint8)
    check(gpu_models.integer_product(), feeds(1), feeds(9), feeds(70))


@pytest.mark.parametrize(("length", "past"), [(1, 150), (40, 0), (7, 33), (1, 700), (9, 380)])
def test_attention_over_several_blocks(length, past):
    proto, feeds = gpu_models.attention(24), gpu_models.attention_inputs(length, past, 24)
    assert_same(emulated(proto)(feeds), on_reference(proto)(feeds))


def test_split_keys_of_which_some_or_all_are_hidden():
    proto, feeds = gpu_models.attention(8), gpu_models.attention_inputs(2, 600, 8)
    feeds["mask"][0, :, 0] = False
    feeds["mask"][1, :, :, :400] = False
    assert_same(emulated(proto)(feeds), on_reference(proto)(feeds))


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize("type", ["float", "int8"])
def test_repeated_indices_are_applied_in_order(reduction, type):
    proto = model(
        f"""({type}[9, 3] x, int64[n, 1] at, {type}[n, 3] updates) => ({type}[9, 3] y) {{
            y = ScatterND<reduction = "{reduction}">(x, at, updates)}}"""
    )
    dtype = np.float32 if type == "float" else np.int8
    x, updates = ((normal(rows, 3) * 3).astype(dtype) for rows in (9, 80))
    at, want = generator([80]).integers(-7, 7, 80), x.copy()
    combine = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
    for row, update in zip(at, updates):
        want[row] = combine.get(reduction, lambda old, new: new)(want[row], update)
    assert_same(emulated(proto)({"x": x, "at": at[:, None], "updates": updates}), [want], 0, 0)


@pytest.mark.parametrize("shape", ["3, 5000", "3, n", "n, 40"])
@pytest.mark.parametrize("axis", [0, 1])
def test_rows_longer_than_a_block(shape, axis):
    proto = model(
        f"""(float[{shape}] x) => (float[a, b] p, float[a, b] sums, int64[c, d] best) {{
            p = Softmax<axis = {axis}>(x)  sums = CumSum(p, axis)  best = ArgMax<axis = {axis}>(x)
        }}""",
        axis=axis,
    )
    check(proto, {"x": normal(*(2500 if n == "n" else int(n) for n in shape.split(", ")))})


def test_wide_indices_give_the_same(monkeypatch):
    monkeypatch.setattr(context, "_NARROW_INDEX", 0)
    check(gpu_models.encoder(1, 64, 2, np.float32), gpu_models.encoder_inputs(1, 5, 64, np.float32))


def test_a_large_size_keeps_all_its_bits():
    proto = model(
        "(float[n] x) => (int64[1] y) {size = Shape(x)  y = Mul(size, factor)}", factor=[2**30 + 8]
    )
    check(proto, {"x": normal(5)}, {"x": normal(1)})


def awkward(dtype):
    """Each pair of the values at which arithmetic has a rule of its own."""
    if np.dtype(dtype).kind == "f":
        values = [0.0, -0.0, 0.5, -1, 2.5, -7, 1e-40, 3e38, np.inf, -np.inf, np.nan]
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [0, 1, 2, 7, 64, low, high, *([-1, -3] if low else [])]
    a, b = np.meshgrid(*[np.array(values, dtype)] * 2)
    return {"a": a.ravel(), "b": b.ravel()}


@pytest.mark.parametrize("type", ["float", "double", "int8", "int64", "uint8", "uint64"])
def test_arithmetic_at_its_edges(type):
    calls = ["Div(a, b)", "Mod<fmod = 1>(a, b)", "Max(a, b)", "Min(a, b)", "Sign(a)", "Abs(a)"]
    if type in ("float", "double"):
        calls += ["Pow(a, b)", "Neg(a)", "Round(a)", "Sigmoid(a)", "Sqrt(a)"]
    elif type.startswith("u"):
        calls += [f'BitShift<direction = "{side}">(a, b)' for side in ("LEFT", "RIGHT")]
    else:
        calls += ["Mod(a, b)", "Neg(a)", *["Pow(a, b)"] * (type == "int64")]
    outputs = ", ".join(f"{type}[n] y{n}" for n in range(len(calls)))
    body = "  ".join(f"y{n} = {call}" for n, call in enumerate(calls))
    proto = model(f"({type}[n] a, {type}[n] b) => ({outputs}) {{{body}}}")
    feeds = awkward({"float": "float32"}.get(type, type))
    assert_same(emulated(proto)(feeds), on_reference(proto)(feeds), 1e-6, 0)


def test_angles_of_every_size():
    proto = model(
        """(float[n] x) => (float[n] s, float[n] c, float[n] t) {
            s = Sin(x)  c = Cos(x)  t = Tan(x)}"""
    )
    anything = generator([0]).integers(0, 1 << 32, 20_000, np.uint32).view(np.float32)
    # The float32 that is nearest to a multiple of a right angle, among others that are near.
    close = np.float32([16367173 * 2.0**72, *(np.arange(-2000, 2000) * np.pi / 4)])
    x = np.concatenate([anything, close, awkward("float32")["a"]])
    with np.errstate(invalid="ignore"):
        want = [f(x.astype(float)).astype(np.float32) for f in (np.sin, np.cos, np.tan)]
    assert_same(emulated(proto)({"x": x}), want, 4e-7, 0)


@pytest.mark.parametrize(
    ("type", "number", "dtype"),
    [
        ("float8e4m3fn", 17, ml_dtypes.float8_e4m3fn),
        ("float8e4m3fnuz", 18, ml_dtypes.float8_e4m3fnuz),
        ("float8e5m2", 19, ml_dtypes.float8_e5m2),
        ("float8e5m2fnuz", 20, ml_dtypes.float8_e5m2fnuz),
        ("bfloat16", 16, ml_dtypes.bfloat16),
    ],
)
def test_every_half_rounds_to_a_narrow_float_and_back(type, number, dtype):
    proto = model(
        f"""(float[n] x) => ({type}[n] y, float[n] back) {{
            y = Cast<to = {number}, saturate = 0>(x)  back = Cast<to = 1>(y)}}"""
    )
    with np.errstate(all="ignore"):
        x = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
        want = x.astype(dtype)
        assert_same(emulated(proto)({"x": x}), [want, want.astype(np.float32)], 0, 0)
