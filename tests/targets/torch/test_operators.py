"""Each form that is written, against onnxruntime."""

import ml_dtypes
import numpy as np
import pytest
import torch

from onnxsmith import OnnxsmithError
from tests.support.models import assert_same, model, normal
from tests.support.passes import ints, scalars

IMAGES = [{"x": normal(2, 4, 7, 6)}, {"x": normal(1, 4, 9, 6)}]
CONSTANTS = {
    "w": normal(4, 4, 3, 3),
    "half_w": normal(4, 2, 3, 2),
    "b": normal(4),
    "v": np.linspace(0.5, 2, 4, dtype=np.float32),
    "row": normal(6),
    "matrix": normal(6, 3),
    "three": normal(3),
    "grid": normal(1, 3, 2, 2),
    **scalars(half=0.5, two=2, zero=0, twice=[1, 1, 2, 2], odd=[1, 1, 1.7, 0.6]),
    **ints(first=[0], last=[-1], start=[-2], end=[-100], back=[-2], axis=[2], picks=[[-1, 0]]),
    **ints(pads=[0, 0, 1, 0, 0, 0, -1, 2], size=[2], inner=[2, 3], minus_two=[-2], one=[1]),
}


@pytest.mark.parametrize(
    ("body", "form"),
    [
        ("h = Mul(x, half) y = Add(h, row)", "x * 0.5 + self.row"),
        ("y = Div(two, x)", "torch.div(2.0, x)"),
        ("c = Less(half, x) y = Where(c, two, zero)", "x > 0.5"),
        ("y = Clip(x, half, two)", "x.clamp(0.5, 2.0)"),
        ("s = Sigmoid(x) y = Mul(s, x)", "F.silu(x)"),
        ("y = HardSwish(x)", "F.hardswish(x)"),
        ("y = LeakyRelu<alpha=0.2>(x)", "F.leaky_relu(x, 0.2)"),
        ("y = Elu(x)", "F.elu(x)"),
        ("y = Mish(x)", "F.mish(x)"),
        ('y = Gelu<approximate="tanh">(x)', 'F.gelu(x, approximate="tanh")'),
        ("y = ReduceMean(x, inner)", "x.mean((2, 3), keepdim=True)"),
        ("y = ReduceProd(x, inner)", ".prod("),
        ("y = ReduceMax(x, axis)", "torch.amax"),
        ("y, i = TopK(x, size)", "argsort"),
        ("y = Slice(x, start, end, axis, back)", "x.flip(2)"),
        ("g = Gather<axis=3>(x, picks) y = Squeeze(g, minus_two)", "x[..., self.constant]"),
        ("y = Pad(x, pads, half)", "value=0.5"),
        ("m = ReduceMin<keepdims=0>(x) y = Pad(x, pads, m)", "pad_with("),
        ("m = MatMul(x, matrix) y = Add(three, m)", "nn.Linear(6, 3)"),
        ("y = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w, b)", "nn.Conv2d(4, 4, 3, stride=2, pad"),
        ("y = Conv<pads=[0,1,2,0], group=2>(x, half_w)", "F.pad(x, (1, 0, 0, 2))"),
        ("k = Tanh(w) y = Conv(x, k)", "F.conv2d("),
        ("y = ConvTranspose<strides=[2,2], pads=[1,1,0,0]>(x, w, b)", "output_padding=1"),
        ("y = ConvTranspose<pads=[0,1,2,0], group=2>(x, half_w, b)", "nn.ConvTranspose2d("),
        ("y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)", "F.max_pool2d, x, "),
        ("y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)", "F.max_pool2d"),
        ("y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", "F.max_pool2d(x, 3, stride=1, pad"),
        ("m = ReduceMean(x, axis) y = InstanceNormalization(m, v, b)", "nn.InstanceNorm2d(4, aff"),
        ("y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", "count_include_pad=False"),
        ("y = AveragePool<kernel_shape=[3,3], pads=[0,1,2,1]>(x)", "divisor_override=1"),
        ("y = BatchNormalization(x, b, b, b, v)", "nn.BatchNorm2d(4)"),
        ("y = InstanceNormalization(x, v, b)", "torch.group_norm(x, 4, "),
        ("y = GroupNormalization<num_groups=2>(x, v, b)", "nn.GroupNorm(2, 4)"),
        ("y = LayerNormalization<epsilon=1e-3>(x, row, row)", "nn.LayerNorm(6, eps=0.001)"),
        ("y = RMSNormalization(x, row)", "nn.RMSNorm(6, eps=1e-05)"),
        ('y = Resize<mode="linear">(x, , twice)', 'scale_factor=2, mode="bilinear"'),
        ("y = Resize(x, , twice)", 'mode="nearest-exact"'),
        ('y = Resize<mode="linear">(x, , odd)', "torch.arange("),
        ("h = Slice(x, first, one, first) y = GridSample(h, grid)", "F.grid_sample("),
        ("y = Attention<is_causal=1>(x, x, x)", "is_causal=True"),
    ],
)
def test_form(export, body, form):
    proto = model(f"(float[n,4,h,6] x) => (float[?,?,?,?] y) {{{body}}}", opset=23, **CONSTANTS)
    result = export(proto, *IMAGES)
    assert form in result.source
    assert "expand" not in result.source
    assert result.module.to("meta")(torch.empty(2, 4, 7, 6, device="meta")).is_meta


@pytest.mark.parametrize(
    ("operator", "options", "gates"), [("LSTM", "", 4), ("GRU", ", linear_before_reset=1", 3)]
)
@pytest.mark.parametrize("state", ["", ", , h"])
def test_recurrent_layers(export, operator, options, gates, state):
    text = f"""(float[t,2,3] x, float[1,2,5] h) => (float[t,1,2,5] y, float[1,2,5] last) {{
        y, last = {operator}<hidden_size=5{options}>(x, w, r, b{state})}}"""
    weights = {
        "w": normal(1, gates * 5, 3),
        "r": normal(1, gates * 5, 5),
        "b": normal(1, gates * 10),
    }
    result = export(model(text, **weights), {"x": normal(4, 2, 3), "h": normal(1, 2, 5)})
    assert operator in result.layers()


def test_an_embedding_takes_negative_indices_and_no_wild_ones(export):
    proto = model("(int64[n] i) => (float[n,3] y) {y = Gather(table, i)}", table=normal(5, 3))
    result = export(proto, {"i": np.array([0, -1, -5, 4])})
    assert "Embedding" in result.layers()
    for index in 5, -6:
        with pytest.raises(IndexError):
            result.run({"i": np.array([index])})


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max"])
def test_scatter(export, reduction):
    text = f"""(float[3,4] x, int64[2,2] i, float[2,2] u) => (float[3,4] y) {{
        y = ScatterElements<axis=1, reduction="{reduction}">(x, i, u)}}"""
    indices = np.array([[1, -1], [2, 0 if reduction == "none" else 2]])
    export(model(text), {"x": normal(3, 4), "i": indices, "u": normal(2, 2)})


@pytest.mark.parametrize(("name", "dtype"), [("int32", np.int32), ("uint32", np.uint32)])
def test_integer_arithmetic(export, name, dtype):
    text = f"""({name}[4] a, {name}[4] b) => ({name}[4] q, {name}[4] m, {name}[4] top) {{
        q = Div(a, b) m = Mod(a, b) top = Max(a, b)}}"""
    a, b = np.array([[-7, 7, 9, -8], [2, -2, 4, -3]]).astype(dtype)
    export(model(text), {"a": a, "b": b})


def test_quantised_products_are_exact(export):
    text = "(uint8[2,600] x) => (int32[2,3] y) {y = MatMulInteger(x, w)}"
    proto = model(text, w=np.full((600, 3), 255, np.uint8))
    export(proto, {"x": np.full((2, 600), 253, np.uint8)})


def test_sign_keeps_nan_and_an_empty_axis_has_extremes(export):
    text = "(float[n] x) => (float[n] s, float top) {s = Sign(x) top = ReduceMax<keepdims=0>(x)}"
    result = export(model(text))
    x = np.array([np.nan, -2], np.float32)
    assert_same(result.run({"x": x})[0], np.sign(x))
    assert result.run({"x": x[:0]})[1] == -np.inf


def test_sizes_from_data(export):
    text = """(float[n] x, int64[2] shape) => (int64[1,?] found, float[?,?] y, int64[2] s) {
        r = Relu(x) found = NonZero(r) s = Shape(found) y = Reshape(x, shape)}"""
    export(model(text), *({"x": normal(6), "shape": np.array(s)} for s in ([2, 3], [-1, 2])))


def test_branches(export):
    text = """(bool c, float[n] x) => (float[?] y) {z = If(c) <
        then_branch = a () => (float[?] p) {p = Concat<axis=0>(x, w)},
        else_branch = b () => (float[n] q) {q = Abs(x)}> y = Softmax(z)}"""
    feeds = [{"c": np.array(flag), "x": normal(3)} for flag in (True, False)]
    assert "        if c:\n" in export(model(text, w=normal(2)), *feeds).source


def test_loops_swap_grow_stack_and_stop(export):
    text = """(int64 trips, float[2] x) => (float[2] a, float[2] b, float[?] c, float[?,2] all) {
        a, b, c, all = Loop(trips, yes, x, w, x) <body = g (
            int64 i, bool go, float[2] p, float[2] q, float[?] grown
        ) => (bool more, float[2] p2, float[2] q2, float[?] longer, float[2] each) {
            more = Less(i, limit) f = Cast<to=1>(i) p2 = Add(q, f) q2 = Identity(p)
            longer = Concat<axis=0>(grown, x) each = Mul(p, x)}>}"""
    proto = model(text, w=normal(2, seed=1), yes=np.array(True), **ints(limit=3))
    result = export(proto, *({"trips": np.array(n), "x": normal(2)} for n in (0, 2, 9)))
    assert "for step in range(" in result.source


def test_constant_results_are_copies(export):
    result = export(model("(float[2,3] x) => (int64[2] s) {s = Shape(x)}"))
    result.run({"x": normal(2, 3)})[0][:] = 0
    assert result.run({"x": normal(2, 3)})[0].tolist() == [2, 3]


def test_a_pool_that_no_window_fits(export):
    text = """(float[1,4,h,w] x) => (float[1,4,?,?] y) {
        y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)}"""
    export(model(text), {"x": normal(1, 4, 2, 2)}, {"x": normal(1, 4, 3, 4)})


def test_instance_norm_of_one_pixel(export):
    text = "(float[1,4,h,w] x) => (float[1,4,h,w] y) {y = InstanceNormalization(x, v, b)}"
    proto = model(text, v=CONSTANTS["v"], b=CONSTANTS["b"])
    export(proto, {"x": normal(1, 4, 1, 1)}, {"x": normal(1, 4, 1, 3)}, atol=1e-4)


def test_log_softmax_keeps_small_values_in_half_precision(export):
    result = export(model("(float16[1,2] x) => (float16[1,2] y) {y = LogSoftmax(x)}"))
    (y,) = result.run({"x": np.array([[0, -10]], np.float16)})
    np.testing.assert_allclose(y[0, 0], -np.log1p(np.exp(-10)), rtol=1e-2)


def test_coordinates_stay_exact_in_a_halved_model(export):
    text = """(float[n] x, int64[1] i) => (float[1] y) {
        f = Cast<to=1>(i) m = Mul(f, half) j = Cast<to=7>(m) y = Gather(x, j)}"""
    x = torch.zeros(5000).index_fill(0, torch.tensor(4099), 1)
    module = export(model(text, **scalars(half=0.5))).module.half()
    assert module(x.half(), torch.tensor([8198])) == 1


def test_narrow_weights_are_stored_wider(export):
    text = """(float[2,40] x) => (float[2,40] y) {
        w = DequantizeLinear(q, half) y = MatMul(x, w)}"""
    q = (np.arange(1600).reshape(40, 40) % 15 - 7).astype(ml_dtypes.int4)
    result, x = export(model(text, q=q, **scalars(half=0.5))), normal(2, 40)
    assert_same(result.run({"x": x}), [x @ q.astype(np.float32) * np.float32(0.5)], atol=1e-4)


def test_what_torch_cannot_compute_is_refused(export):
    proto = model("(uint64[2] a) => (uint64[2] y) {[ratio] y = Div(a, a)}")
    with pytest.raises(OnnxsmithError, match=r"'ratio'.*uint64"):
        export(proto)


@pytest.mark.parametrize(
    ("operator", "expected"), [("ReduceLogSum", np.log(90_000)), ("ReduceL2", 300 * np.sqrt(300))]
)
def test_a_sum_beyond_half_precision(export, operator, expected):
    result = export(model(f"(float16[300] x) => (float16 y) {{y = {operator}<keepdims=0>(x)}}"))
    np.testing.assert_allclose(result.run({"x": np.full(300, 300, np.float16)})[0], expected, 1e-3)


def test_a_convolution_without_a_result(export):
    proto = model("(float[1,4,2,5] x) => (float[1,4,0,3] y) {y = Conv(x, w)}", w=CONSTANTS["w"])
    assert export(proto).run({"x": normal(1, 4, 2, 5)})[0].shape == (1, 4, 0, 3)
