"""Quantised products and convolutions: exact sums in every kind of word."""

import numpy as np
import pytest

import onnxsmith
from onnxsmith.targets.c import LEVELS
from tests.support import native
from tests.support.models import assert_same, model, normal, run_onnxruntime

MACHINES = {
    "native": {},
    "pairs": {"level": LEVELS["generic"]},
    "scalar": {"level": LEVELS["cortex-m4"]},
    "unsigned bytes": {"level": LEVELS["x86-64-v4"], "byte_dot": "unsigned"},
    "signed bytes": {"level": LEVELS["aarch64"], "byte_dot": "signed"},
}
every_machine = pytest.mark.parametrize("options", MACHINES.values(), ids=MACHINES)


def codes(*shape, dtype=np.int8, reach=None):
    info = np.iinfo(dtype)
    low, high = (info.min, info.max) if reach is None else (-reach, reach)
    return np.random.default_rng(shape).integers(low, high, shape, dtype, endpoint=True)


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
    assert native.kernels(proto, **options).count("integer_conv") == 3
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
def test_convolutions_pad_with_the_zero_point(options):
    proto = model(
        """(int8[n,3,h,w] x, int8[n,38,h,w] wide)
            => (int32[n,21,?,?] a, int32[n,38,?,?] b, int32[n,10,?,?] c) {
            a = ConvInteger<pads=[1,2,1,2], strides=[2,1]>(x, stem, zero)
            b = ConvInteger<pads=[1,1,1,1], group=38>(wide, each, zero)
            c = ConvInteger<pads=[5,5,5,5], group=2>(wide, halves, zero)
        }""",
        zero=np.int8(-9),
        stem=codes(21, 3, 3, 5, reach=60),
        each=codes(38, 1, 3, 3),
        halves=codes(10, 19, 11, 11),
    )
    assert native.kernels(proto, **options).count("integer_conv") == 3
    run, reference = native.build(proto, **options), onnxsmith.compile(proto, target="reference")
    for n, h, w in (1, 1, 1), (2, 13, 17):
        feeds = {"x": codes(n, 3, h, w), "wide": codes(n, 38, h, w)}
        assert_same(run(feeds), reference.run(feeds))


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
    names = native.kernels(proto)
    assert names.count("integer_conv") == 2
    assert not {"conv", "product", "winograd"} & set(names)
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
