"""Quantised products and convolutions: exact sums in every kind of word."""

import numpy as np
import pytest

import onnxsmith
from onnxsmith.core.dtypes import limits
from onnxsmith.targets.c import LEVELS
from tests.support import native
from tests.support.models import assert_same, generator, model, normal, run_onnxruntime

MACHINES = {
    "native": {},
    "widened bytes": {"level": LEVELS["generic"]},
    "widened weights": {"level": LEVELS["wasm32"]},
    "unsigned bytes": {"level": LEVELS["x86-64-v3"], "byte_dot": "unsigned"},
    "wide bytes without VNNI": {"level": LEVELS["x86-64-v4"]},
    "signed bytes": {"level": LEVELS["aarch64"]},
}
every_machine = pytest.mark.parametrize("options", MACHINES.values(), ids=MACHINES)


def codes(*shape, dtype=np.int8, reach=None):
    info = np.iinfo(dtype)
    low, high = (info.min, info.max) if reach is None else (-reach, reach)
    return generator(shape).integers(low, high, shape, dtype, endpoint=True)


def integer_kernels(proto, **options):
    return sum(name.startswith("integer_") for name in native.kernels(proto, **options))


def bell(*shape, spread):
    """Weights as training leaves them: mostly small, and now and then as large as can be."""
    values = generator(shape).laplace(0, spread, shape)
    return values.round().clip(-128, 127).astype(np.int8)


@every_machine
def test_products_are_exact_where_bytes_would_saturate(options):
    tables = {
        "full": np.where(codes(67, 37) < 100, 127, -128).astype(np.int8),
        "small": codes(67, 37, reach=64),
        "shifted": codes(67, 37, dtype=np.uint8),
    }
    proto = model(
        """(uint8[n,67] x, uint8 zero) => (int32[n,37] a, int32[n,37] b, int32[n,37] c) {
            a = MatMulInteger(x, full, zero)
            b = MatMulInteger(x, small, zero)
            c = MatMulInteger(x, shifted, zero, shift)
        }""",
        shift=np.uint8(3),
        **tables,
    )
    assert integer_kernels(proto, **options) == 3
    run = native.build(proto, **options)
    for x in (
        np.full((1, 67), 255, np.uint8),
        codes(211, 67, dtype=np.uint8),
        np.zeros((0, 67), "u1"),
    ):
        centred = x.astype(np.int32) - 7
        right = tables["full"], tables["small"], tables["shifted"].astype(np.int32) - 3
        assert_same(run({"x": x, "zero": np.array(7, np.uint8)}), [centred @ w for w in right])


@every_machine
@pytest.mark.parametrize("reach", [64, 128])
def test_sums_on_either_side_of_the_int16_limit(options, reach):
    """Rows parallel to a column's weights are the worst case, and these sweep past the limit."""
    w = bell(300, 290, spread=20).clip(-reach, reach - 1)
    w[16:32, 5], w[32:48, 40], w[48:50, 289] = -reach, reach - 1, -reach
    proto = model("(uint8[n,300] x) => (int32[n,290] y) { y = MatMulInteger(x, w) }", w=w)
    assert native.microkernels(proto, level=LEVELS["x86-64-v3"]).count("qu8_gemm_maddubs") == 1
    columns = w.T[[5, 40, 289, 100]].astype(np.float32)
    parts = np.concatenate([columns, -columns]).clip(0)
    x = (np.geomspace(0.1, 8, 140)[:, None, None] * parts).clip(0, 255).astype(np.uint8)
    x = np.concatenate([x.reshape(-1, 300), np.full((3, 300), [[255], [0], [1]], np.uint8)])
    run = native.build(proto, **options)
    for rows in x, x[-1:], x[-67:]:
        assert_same(run({"x": rows}), [(rows @ w.astype(np.float64)).astype(np.int32)])


@every_machine
def test_runs_of_bytes_cross_taps(options):
    proto = model(
        """(uint8[n,3,h,w] x, uint8[n,88,h,w] wide)
            => (int32[n,21,?,?] a, int32[n,40,?,?] b, int32[n,6,?,?] c, int32[n,21,?,?] d,
                int32[n,8,?,?] e) {
            e = ConvInteger<pads=[5,5,5,5], group=2>(wide, passes, zero)
            d = ConvInteger<pads=[0,4,0,2], strides=[1,4]>(x, line, zero)
            a = ConvInteger<pads=[3,3,3,3], strides=[2,2]>(x, stem, zero)
            b = ConvInteger<pads=[2,1,2,1], dilations=[2,1]>(wide, square)
            c = ConvInteger<pads=[1,1,1,1], group=2>(wide, halves, zero)
        }""",
        zero=np.uint8(5),
        stem=bell(21, 3, 7, 7, spread=20),
        line=bell(21, 3, 1, 7, spread=20),
        square=bell(40, 88, 3, 3, spread=20),
        halves=bell(6, 44, 3, 3, spread=20),
        passes=bell(8, 44, 11, 11, spread=20),
    )
    assert native.microkernels(proto, level=LEVELS["x86-64-v3"]).count("qu8_gemm_maddubs") == 5
    run, reference = native.build(proto, **options), onnxsmith.compile(proto, target="reference")
    for n, h, w in (1, 1, 1), (2, 9, 11):
        wide = codes(n, 88, h, w, dtype=np.uint8) >> codes(n, 1, h, w, dtype=np.uint8) % 9
        feeds = {"x": codes(n, 3, h, w, dtype=np.uint8), "wide": wide}
        assert_same(run(feeds), reference.run(feeds))


@every_machine
def test_convolutions_pad_with_the_zero_point(options):
    proto = model(
        """(int8[n,3,h,w] x, int8[n,38,h,w] wide)
            => (int32[n,21,?,?] a, int32[n,38,?,?] b, int32[n,10,?,?] c) {
            a = ConvInteger<pads=[1,2,1,2], strides=[1,2]>(x, stem, zero)
            b = ConvInteger<pads=[1,1,1,1], group=38>(wide, each, zero)
            c = ConvInteger<pads=[5,5,5,5], group=2>(wide, halves, zero, zero)
        }""",
        zero=np.int8(-9),
        stem=codes(21, 3, 3, 5, reach=60),
        each=codes(38, 1, 3, 3),
        halves=codes(10, 19, 11, 11),
    )
    assert integer_kernels(proto, **options) == 3
    run, reference = native.build(proto, **options), onnxsmith.compile(proto, target="reference")
    for n, h, w in (1, 1, 1), (2, 13, 17):
        feeds = {"x": codes(n, 3, h, w), "wide": codes(n, 38, h, w)}
        assert_same(run(feeds), reference.run(feeds))


@every_machine
def test_batches_of_products_of_two_activations(options):
    proto = model(
        """(uint8[b,h,m,k] x, int8[b,h,k,n] w, uint8[1,1,k,n] one, uint8 zero)
            => (int32[b,h,m,n] y, int32[b,h,m,n] z) {
            y = MatMulInteger(x, w, zero, shift)
            z = MatMulInteger(x, one, zero, zero)
        }""",
        shift=np.int8(-128),
    )
    assert integer_kernels(proto, **options) == 2
    run = native.build(proto, **options)
    for b, h, m, k, n in (2, 3, 13, 37, 21), (1, 1, 1, 1, 1), (0, 2, 3, 4, 5), (1, 2, 3, 0, 5):
        x, one = codes(b, h, m, k, dtype=np.uint8), codes(1, 1, k, n, dtype=np.uint8)
        w, left = codes(b, h, k, n), x.astype(np.int32) - 255
        want = [left @ (w.astype(np.int32) + 128), left @ (one.astype(np.int32) - 255)]
        assert_same(run({"x": x, "w": w, "one": one, "zero": np.array(255, np.uint8)}), want)


@pytest.mark.parametrize("level", [x for x in LEVELS.values() if x.is_hosted], ids=lambda x: x.name)
@pytest.mark.parametrize("zero", [np.int8(0), np.uint8(100)], ids=["signed", "unsigned"])
def test_weights_take_a_byte_each(level, zero):
    w = bell(256, 192, spread=10).astype(np.int32) + zero
    w[0] = np.iinfo(zero.dtype).max
    proto = model(
        "(uint8[n,256] x) => (int32[n,192] y) { y = MatMulInteger(x, w, none, zero) }",
        w=w.clip(np.iinfo(zero.dtype).min).astype(zero.dtype),
        none=np.uint8(0),
        zero=zero,
    )
    assert native.generate(proto, level).weights.size < 1.1 * w.size


def powers(*shape):
    """Scales with which float arithmetic is exact, so that onnxruntime must agree."""
    return np.float32(2) ** generator(shape).integers(-6, -3, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("left", "x_shape", "right", "w_shape", "kernel"),
    [
        ("axis=0", (7,), "axis=1", (80,), "integer"),
        ("axis=1", (), "axis=0, block_size=64", (1, 80), "integer"),
        ("axis=1", (), "axis=0, block_size=100", (1, 80), "integer"),
        ("axis=1", (), "axis=0, block_size=16", (4, 80), "compressed"),
        ("axis=1, block_size=32", (7, 2), "axis=0, block_size=32", (2, 80), "compressed"),
        ("axis=1", (64,), "axis=1", (80,), "compressed"),
    ],
)
def test_scales_wait_unless_they_change_along_the_sum(left, x_shape, right, w_shape, kernel):
    proto = model(
        f"""(float[7,64] x) => (float[7,80] y) {{
            q = QuantizeLinear<{left}>(x, s, z)  d = DequantizeLinear<{left}>(q, s, z)
            v = DequantizeLinear<{right}>(w, t, u)  y = MatMul(d, v)
        }}""",
        s=powers(*x_shape),
        z=codes(*x_shape, reach=9),
        w=codes(64, 80),
        t=powers(*w_shape),
        u=codes(*w_shape, reach=9),
    )
    assert integer_kernels(proto) == (kernel == "integer")
    assert ("compressed_product" in native.kernels(proto)) == (kernel == "compressed")
    feeds = {"x": normal(7, 64)}
    assert_same(native.build(proto)(feeds), run_onnxruntime(proto, feeds), rtol=0, atol=0)


def test_one_matrix_for_a_whole_batch_is_packed_once():
    proto = model(
        """(float[b,n,64] x) => (float[b,n,80] y) {
            q = QuantizeLinear(x, s)  d = DequantizeLinear(q, s)
            v = DequantizeLinear<axis=2>(w, t)  y = MatMul(d, v)
        }""",
        s=np.float32(2**-5),
        w=bell(1, 64, 80, spread=10),
        t=powers(80),
    )
    assert native.kernels(proto, level=LEVELS["x86-64-v3"]) == ["map", "integer_product"]
    feeds = {"x": normal(3, 5, 64)}
    assert_same(native.build(proto)(feeds), run_onnxruntime(proto, feeds), rtol=0, atol=0)


def test_quantise_dequantise_pairs_become_integer_kernels():
    """The scales are powers of two, so float arithmetic is exact and onnxruntime must agree."""
    proto = model(
        """(float[n,16,9,9] x) => (float[n,5] y) {
            q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
            p = Pad(d, pads)
            pq = QuantizeLinear(p, s, z)  pd = DequantizeLinear(pq, s, z)
            wd = DequantizeLinear<axis=0>(w, ws)
            c = Conv(pd, wd, bias)
            sum = Add(c, d)
            cq = QuantizeLinear(sum, t, z)  cd = DequantizeLinear(cq, t, z)
            m = MaxPool<kernel_shape=[3,3], strides=[3,3]>(cd)
            f = Flatten(m)
            vd = DequantizeLinear<axis=0>(v, vs)
            y = Gemm<transB=1>(f, vd)
        }""",
        s=np.float32(2**-5),
        t=np.float32(2**-3),
        z=np.uint8(120),
        pads=np.array([0, 0, 1, 1, 0, 0, 1, 1]),
        w=codes(16, 16, 3, 3),
        ws=np.float32(2.0) ** np.resize(np.float32([-9, -10]), 16),
        bias=np.arange(16, dtype=np.float32) / 8,
        v=codes(5, 144),
        vs=np.float32([1, 2, 4, 0.5, 0.25]),
    )
    assert integer_kernels(proto) == 2
    assert not {"conv", "product", "winograd"} & set(native.kernels(proto))
    feeds = {"x": normal(3, 16, 9, 9)}
    assert_same(native.build(proto)(feeds), run_onnxruntime(proto, feeds), rtol=0, atol=0)


def test_dynamic_quantisation():
    proto = model(
        """(float[b,n,160] x) => (float[b,n,24] y) {
            q, scale, zero = DynamicQuantizeLinear(x)
            p = MatMulInteger(q, w, zero)  f = Cast<to=1>(p)  y = Mul(f, scale)
        }""",
        w=codes(160, 24, reach=63),
    )
    feeds = {"x": normal(2, 33, 160)}
    assert_same(native.build(proto)(feeds), run_onnxruntime(proto, feeds))


@pytest.mark.parametrize(("dtype", "zero"), [(np.uint8, 0), (np.uint8, 131), (np.int8, -7)])
def test_quantising_rounds_ties_to_even_and_saturates(dtype, zero):
    proto = model(
        f"""(float[n] x) => ({np.dtype(dtype)}[n] q, float[n] y) {{
            q = QuantizeLinear(x, s, z)
            other = QuantizeLinear(x, t, z)  y = DequantizeLinear(other, t, z)
        }}""",
        s=np.float32(0.5),
        t=np.float32(0.25),
        z=dtype(zero),
    )
    x = np.float32([*np.arange(-1100, 1100) / 8, -0.0, -0.01, 3e9, -3e9, np.inf, -np.inf])
    q, other = (np.clip(np.rint(x / s) + zero, *limits(np.dtype(dtype))) for s in (0.5, 0.25))
    assert_same(
        native.build(proto)({"x": x}), [q.astype(dtype), (other - zero) / 4], rtol=0, atol=0
    )


def test_a_zero_point_for_each_row_fixes_the_number_of_rows():
    graph = "(uint8[n,67] x) => (int32[n,5] y) {y = MatMulInteger(x, w, zero)}"
    w, x, zero = codes(67, 5), codes(2, 67, dtype=np.uint8), np.uint8([3, 200])
    run = native.build(model(graph, w=w, zero=zero))
    assert_same(run({"x": x}), [(x.astype(np.int32) - zero[:, None]) @ w])


@pytest.mark.parametrize("zero", [np.uint8(9), np.int8(-100)], ids=["unsigned", "signed"])
def test_concatenations_and_maxima_stay_in_bytes(zero):
    name = zero.dtype.name
    proto = model(
        f"""({name}[n,19,h,w] a, {name}[n,21,h,w] b) => ({name}[n,40,?,?] y) {{
            c = DequantizeLinear(a, s, z)  d = DequantizeLinear(b, t, z)  e = Concat<axis=1>(c, d)
            f = QuantizeLinear(e, t, z)  g = DequantizeLinear(f, t, z)
            m = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(g)
            y = QuantizeLinear(m, t, z)
        }}""",
        s=np.float32(0.375),
        t=np.float32(0.25),
        z=zero,
    )
    steps = native.generate(proto).steps
    assert {buffer.dtype for step in steps for buffer in step.buffers()} == {zero.dtype}
    feeds = {"a": codes(2, 19, 7, 10, dtype=zero.dtype), "b": codes(2, 21, 7, 10, dtype=zero.dtype)}
    assert_same(native.build(proto)(feeds), run_onnxruntime(proto, feeds))
