"""What is fused, what is stored, and where."""

import itertools
import math

import numpy as np
import pytest

from onnxsmith.schedule.memory import lifetimes
from tests.support import native
from tests.support.models import assert_same, model, normal, run_onnxruntime


def test_views_and_elementwise_work_make_one_loop():
    graph = """(float[n,6] x, float[n] b) => (float[6,n] y) {
        s = Sigmoid(x)  m = Mul(x, s)  t = Transpose(m)  y = Add(t, b)
    }"""
    assert native.kernels(model(graph)) == ["map"]


def test_a_value_that_is_broadcast_is_computed_once():
    graph = "(float[n,1] x, float[n,64] b) => (float[n,64] y) {e = Exp(x)  y = Add(e, b)}"
    assert native.kernels(model(graph)) == ["map", "map"]


def test_bias_residual_and_gelu_join_the_product():
    graph = """(float[n,32] x) => (float[n,32] y) {
        p = MatMul(x, w)  q = Add(p, b)  r = Add(q, x)  y = Gelu(r)
    }"""
    assert native.kernels(model(graph, w=normal(32, 32), b=normal(32))) == ["product"]


def test_convolutions_stay_channels_last():
    graph = """(float[n,24,9,9] x) => (float[n,24,1,1] y) {
        a = Conv<group=24>(x, each)  r = Relu(a)
        b = Conv(r, point)  s = Add(b, r)
        c = MaxPool<kernel_shape=[2,2]>(s)  y = GlobalMaxPool(c)
    }"""
    proto = model(graph, each=normal(24, 1, 3, 3), point=normal(24, 24, 1, 1))
    assert native.kernels(proto) == ["permute", "depthwise", "product", "depthwise", "reduce"]


def test_equal_layers_share_their_code():
    def files(layers):
        body = " ".join(f"p{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(p{i})" for i in range(layers))
        weights = {f"w{i}": normal(16, 16, seed=i) for i in range(layers)}
        proto = model(f"(float[n,16] x0) => (float[n,16] x{layers}) {{{body}}}", **weights)
        return native.generate(proto).files

    assert files(12)["model.c"].count("smith_tanh") == files(1)["model.c"].count("smith_tanh") == 1


def test_a_broadcast_constant_is_not_written_out():
    graph = "(float[1] x) => (float[?,?] y) {e = Expand(w, size)  s = Sqrt(e)  y = Add(s, x)}"
    proto = model(graph, w=np.abs(normal(64)), size=np.array([100_000, 64]))
    assert native.generate(proto).weights.size <= 1024


def test_buffers_that_live_together_do_not_overlap():
    graph = """(float[8,64] x) => (float[8,64] y) {
        a = Softmax(x)  b = Softmax(a)  c = Softmax(b)
        d = Softmax(c)  e = Softmax(d)  y = Add(a, e)
    }"""
    program = native.generate(model(graph))
    lives, offsets, size = lifetimes(program.steps), program.memory.offsets, 8 * 64 * 4
    assert program.memory.arena_bytes == 3 * size
    for one, other in itertools.combinations(offsets, 2):
        if set(lives[one]) & set(lives[other]):
            assert abs(offsets[one] - offsets[other]) >= size


def test_random_numbers_in_a_model_with_many_loops():
    """Its loops go to files of their own, and the main file still needs the generator."""
    steps = " ".join(f"c{i} = Concat<axis=0>(c{i - 1}, x)  " for i in range(1, 90))
    outputs = ", ".join(f"float[?] s{i}" for i in range(90))
    sums = " ".join(f"s{i} = Add(c{i}, k{i})" for i in range(90))
    graph = f"(float[1] x) => ({outputs}) {{c0 = RandomUniformLike(x) {steps} {sums}}}"
    proto = model(graph, **{f"k{i}": np.float32(i + 1) for i in range(90)})
    assert "loops_0.c" in native.generate(proto).files
    last = native.build(proto)({"x": np.float32([2])})[-1]
    assert 90 <= last[0] <= 91
    assert_same(last[1:], np.full(89, 92, np.float32))


def test_a_loop_over_constants_is_folded_with_the_products_in_it():
    graph = """(float[n,8] x) => (float[n,8] y) {
        power = Loop(three, "", w) <body = body (int64 turn, bool go, float[8,8] old)
            => (bool again, float[8,8] new) {again = Identity(go)  new = MatMul(old, w)}>
        y = MatMul(x, power)
    }"""
    proto, feeds = model(graph, w=normal(8, 8) / 3, three=3), {"x": normal(2, 8)}
    assert native.kernels(proto) == ["product"]
    assert_same(native.build(proto)(feeds), run_onnxruntime(proto, feeds))


@pytest.mark.parametrize(
    "between",
    [
        'b = Resize<mode="linear">(a, "", scales)',
        "b = InstanceNormalization(a, scale, bias)",
        "b = GroupNormalization<num_groups=4>(a, scale, bias)",
        """r = Reshape(a, rows)  t = InstanceNormalization(r, four, four)
        s = Shape(a)  b = Reshape(t, s)""",
    ],
)
def test_an_image_stays_channels_last(between):
    graph = f"""(float[2,16,9,11] x) => (float[2,16,?,?] y) {{
        a = Conv(x, w)  {between}  y = Conv(b, w)
    }}"""
    constants = {"scales": np.float32([1, 1, 2, 2]), "rows": np.int64([0, 4, -1])}
    vectors = {"scale": normal(16), "bias": normal(16, seed=1), "four": normal(4)}
    proto = model(graph, w=normal(16, 16, 1, 1), **constants, **vectors)
    steps = native.generate(proto).steps
    first, last = (
        index for index, step in enumerate(steps) if getattr(step, "function", "") == "product"
    )
    images = [step.target.layout for step in steps[first + 1 : last] if step.kind == "map"]
    images = [layout for layout in images if math.prod(layout.shape) >= 2 * 16 * 9 * 11]
    assert images and all(layout.strides[layout.shape.index(16)] == 1 for layout in images)
    feeds = {"x": normal(2, 16, 9, 11) + 3}
    assert_same(native.build(proto)(feeds), run_onnxruntime(proto, feeds), atol=1e-4)
