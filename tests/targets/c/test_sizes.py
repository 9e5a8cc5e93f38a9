"""Formulas of sizes in C: shared parts, overflow, and sums as long as a size allows."""

import numpy as np
import pytest

import onnxsmith
from tests.support import native
from tests.support.models import check, model, normal

every_target = pytest.mark.parametrize("target", ["reference", "cpu"])


def resizes(pairs):
    body = " ".join(
        f'a{i} = Resize<mode="linear">(t{i}, , up)  t{i + 1} = Resize(a{i}, , down)'
        for i in range(pairs)
    )
    up, down = np.float32([1, 1, 1.5, 1.5]), np.float32([1, 1, 0.75, 0.75])
    return model(f"(float[1,2,h,w] t0) => (float[1,2,?,?] t{pairs}) {{{body}}}", up=up, down=down)


def test_the_code_grows_linearly_with_a_chain_of_sizes():
    few, many = (len(native.generate(resizes(pairs)).files["model.c"]) for pairs in (2, 16))
    assert many < 10 * few
    check(resizes(4), {"t0": normal(1, 2, 9, 14)}, {"t0": normal(1, 2, 5, 3)}, target="cpu")


@every_target
@pytest.mark.parametrize("first", ["Reshape(x, shape)", "Expand(one, shape)"])
def test_a_size_that_overflows_is_refused(target, first):
    proto = model(
        f"""(float[n] x, int64[2] shape) => (float[?] y) {{
            r = {first}  f = Reshape(r, flat)  s = Slice(f, start, end)  y = Relu(s)}}""",
        one=np.float32([[1]]),
        flat=[-1],
        start=[0],
        end=[1000],
    )
    compiled = onnxsmith.compile(proto, target=target)
    with pytest.raises(onnxsmith.OnnxsmithError):
        compiled.run({"x": np.zeros(0, "f"), "shape": np.array([2**32, 2**32])})


@every_target
@pytest.mark.parametrize(("type", "to", "factor"), [("int32", 6, 1103515245), ("int64", 7, 3**39)])
def test_a_size_that_is_data_wraps(target, type, to, factor):
    graph = f"""(float[n] x) => ({type}[1] y) {{
        s = Shape(x)  i = Cast<to={to}>(s)  m = Mul(i, a)  y = Div(m, b)}}"""
    proto = model(graph, a=np.array([factor], type), b=np.array([65536], type))
    check(proto, {"x": normal(1)}, {"x": normal(7)}, target=target)


@every_target
@pytest.mark.parametrize("step", [2**63 - 1, -(2**63), 2**40])
def test_a_slice_with_a_huge_step(target, step):
    graph = "(float[n,3] x) => (float[?,3] y) {y = Slice(x, start, end, axis, step)}"
    proto = model(graph, start=[1], end=[step], axis=[0], step=[step])
    x = normal(6, 3)
    assert np.array_equal(onnxsmith.compile(proto, target=target).run({"x": x})[0], x[1:2])


def test_long_sums_keep_their_accuracy_on_every_axis():
    proto = model(
        """(float[n,c] x) => (float[1,c] down, float[n,1] across, float[n,c] running,
            float[n,c] p) {
            down = ReduceSum(x, first)  across = ReduceSum(x, last)
            running = CumSum(x, zero)  p = Softmax(x)}""",
        first=[0],
        last=[1],
        zero=np.int64(0),
    )
    compiled = onnxsmith.compile(proto)
    for shape in (2_000_000, 2), (1, 4_000_001), (3000, 300):
        x = np.full(shape, 0.1, "f")
        x[0, 0] = 0.2
        wide = np.float64(x)
        shares = np.exp(wide) / np.exp(wide).sum(1, keepdims=True)
        wanted = wide.sum(0, keepdims=True), wide.sum(1, keepdims=True), wide.cumsum(0), shares
        for pair in zip(compiled.run({"x": x}), wanted):
            np.testing.assert_allclose(*pair, rtol=2e-5)
