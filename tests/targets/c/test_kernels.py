"""The hand-written kernels against onnxruntime, with every level's tile shapes."""

import shutil

import numpy as np
import pytest

from onnxsmith.runtime import toolchain
from onnxsmith.targets.c import LEVELS
from tests.support import native
from tests.support.models import assert_same, model, normal, run_onnxruntime

TILES = [LEVELS[name] for name in ("x86-64-v3", "x86-64-v4", "aarch64", "generic")]
every_tile = pytest.mark.parametrize("level", TILES, ids=lambda level: level.name)


def weights(*shape):
    return normal(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def agree(proto, *feeds, **options):
    run = native.build(proto, **options)
    for inputs in feeds:
        assert_same(run(inputs), run_onnxruntime(proto, inputs), rtol=1e-4, atol=1e-4)


PRODUCTS = model(
    """(float[n,37] x, float[n,m] r, float[2,n,k] a, float[2,k,m] b)
        => (float[n,131] y, float[n,5] z, float[2,n,m] d) {
        p = MatMul(x, w)  q = Add(p, bias)  y = Relu(q)
        wide = MatMul(y, up)  g = Gelu(wide)  z = MatMul(g, down)
        ab = MatMul(a, b)  d = Add(ab, r)
    }""",
    w=weights(131, 37).T,
    bias=normal(131),
    up=weights(1100, 131).T,
    down=weights(5, 1100).T,
)


def product_feeds(n, k, m):
    return {"x": normal(n, 37), "r": normal(n, m), "a": normal(2, n, k), "b": normal(2, k, m)}


@every_tile
def test_products_at_ragged_sizes(level):
    sizes = (1, 9, 200), (7, 0, 3), (13, 64, 17), (317, 5, 64)
    agree(PRODUCTS, *(product_feeds(*size) for size in sizes), level=level)


@every_tile
def test_products_of_doubles_vectors_and_small_matrices(level):
    proto = model(
        """(double[2,n,k] a, double[2,k,m] b, float[n,k] x, float[k] v, float[n,3,3] s)
            => (double[2,n,m] y, float[n] z, float[n,3,3] t) {
            y = MatMul(a, b)  z = MatMul(x, v)  t = MatMul(s, s)}"""
    )
    feeds = [
        {"a": normal(2, n, k, dtype="d"), "b": normal(2, k, m, dtype="d")}
        | {"x": normal(n, k), "v": normal(k), "s": normal(n, 3, 3)}
        for n, k, m in [(1, 9, 200), (15, 70, 37)]
    ]
    agree(proto, *feeds, level=level)


def test_sorting_and_selecting_keep_equal_values_in_order():
    proto = model(
        """(float[n,m] x, int64[n,m] i, int64[1] k) => (float[n,?] a, int64[n,?] p, int64[n,?] b,
            int64[n,?] q, int64[2,?] found) {
            a, p = TopK(x, k)  b, q = TopK<largest=0>(i, k)  found = NonZero(x)}"""
    )
    sizes = (3, 1000, 5), (1, 5000, 70), (5, 300, 300), (2, 33, 30), (2, 7, 0)
    values = [(np.round(normal(n, m) * 3), k) for n, m, k in sizes]
    agree(proto, *({"x": x, "i": np.int64(x) << 40, "k": np.array([k])} for x, k in values))


@every_tile
def test_a_softmax_of_many_short_rows(level):
    proto = model("(float[n,m] x) => (y) {y = Softmax(x)}")
    feeds = [{"x": 9 * normal(*shape)} for shape in ((67, 1), (16, 2), (131, 7), (70, 23))]
    feeds[2]["x"][3, 1], feeds[2]["x"][5, :6] = np.nan, -np.inf
    agree(proto, *feeds, level=level)


def test_transposes_at_ragged_sizes():
    proto = model("(int32[n,c,h] x) => (int32[n,h,c] y) {y = Transpose<perm=[0,2,1]>(x)}")
    assert native.kernels(proto) == ["permute"]
    shapes = (2, 67, 130), (1, 8, 8), (3, 3, 200), (1, 0, 9)
    agree(proto, *({"x": np.int32(normal(*shape) * 1e8)} for shape in shapes))


IMAGES = model(
    """(float[n,3,h,w] x) => (float[n,32,?,?] y, float[n,6,?,?] z, float[n,4,?,?] t) {
        s = Conv<pads=[2,2,2,2]>(x, stem, bias)
        r = Relu(s)
        u = Conv<pads=[1,1,1,1]>(r, square, bias)
        v = Add(u, r)
        d = Conv<group=32, pads=[1,1,1,1]>(v, each, bias)
        e = Conv<group=32, pads=[2,2,2,2], strides=[2,2]>(d, large)
        y = MaxPool<kernel_shape=[3,2], pads=[1,1,1,0]>(e)
        g = Conv<group=2, dilations=[2,1], pads=[2,0,2,1], strides=[1,2]>(v, halves)
        z = AveragePool<kernel_shape=[2,2], pads=[1,1,0,0]>(g)
        t = ConvTranspose<strides=[2,3], group=2, pads=[1,0,0,1], output_padding=[1,0]>(z, up, four)
    }""",
    stem=weights(32, 3, 5, 5),
    bias=normal(32),
    square=weights(32, 32, 3, 3),
    each=weights(32, 1, 3, 3),
    large=weights(32, 1, 5, 5),
    halves=weights(6, 16, 3, 2),
    up=weights(6, 2, 3, 4),
    four=normal(4),
)


@every_tile
def test_windows_at_odd_sizes(level):
    agree(IMAGES, {"x": normal(1, 3, 1, 2)}, {"x": normal(3, 3, 29, 39)}, level=level)


@every_tile
def test_narrow_groups_and_channels_that_fill_no_vector(level):
    graph = """(float[n,90,h,w] x) => (float[n,54,?,?] y, float[n,90,?,?] z) {
        g = Conv<group=18, pads=[1,1,1,1]>(x, narrow, few)  y = Sigmoid(g)
        d = Conv<group=90, pads=[1,1,1,1]>(x, each)
        p = Conv(d, square, many)  s = Add(p, d)  r = Relu(s)
        z = MaxPool<kernel_shape=[2,2]>(r)
    }"""
    proto = model(
        graph,
        narrow=weights(54, 5, 3, 3),
        few=normal(54),
        each=weights(90, 1, 3, 3),
        square=weights(90, 90, 1, 1),
        many=normal(90),
    )
    agree(proto, {"x": normal(1, 90, 2, 2)}, {"x": normal(2, 90, 19, 23)}, level=level)


@every_tile
def test_groups_that_share_a_vector(level):
    graph = """(float[n,48,h,w] x) => (a, b, c, d) {
        p = Conv(x, square)  q = Conv<group=6, pads=[1,1,1,1]>(p, eight, bias)  a = Relu(q)
        b = Conv<group=12, pads=[1,1,1,1], strides=[2,2]>(x, four)
        c = Conv<group=24, pads=[2,1,2,1], dilations=[2,1]>(x, two, bias)
        d = Conv<group=3, pads=[1,1,1,1]>(x, sixteen)
    }"""
    proto = model(
        graph,
        square=weights(48, 48, 1, 1),
        bias=normal(48),
        eight=weights(48, 8, 3, 3),
        four=weights(48, 4, 3, 3),
        two=weights(48, 2, 3, 2),
        sixteen=weights(48, 16, 3, 3),
    )
    agree(proto, {"x": normal(1, 48, 1, 2)}, {"x": normal(2, 48, 19, 26)}, level=level)


def mobile_block(window, between="Relu"):
    """Two chains: one whole, with ragged columns, and one that ends in a pool."""
    graph = f"""(float[n,8,h,w] x) => (float[n,11,?,?] y, float[n,32,?,?] z) {{
        a = Conv(x, expand, bias)  b = {between}(a)
        c = Conv<group=32, {window}>(b, each, bias)  d = {between}(c)
        e = Conv(d, project)  f = Conv(e, again)  g = Sigmoid(f)
        z = MaxPool<kernel_shape=[3,2], pads=[1,0,1,1]>(g)
        y = Tanh(e)
    }}"""
    return model(
        graph,
        expand=weights(32, 8, 1, 1),
        bias=normal(32),
        each=weights(32, 1, 3, 3),
        project=weights(11, 32, 1, 1),
        again=weights(32, 11, 1, 1),
    )


@pytest.mark.parametrize(
    ("window", "between"),
    [
        ("pads=[1,1,1,1]", "Relu"),
        ("pads=[0,0,1,1], strides=[2,2]", "HardSwish"),
        ("pads=[5,2,0,2], dilations=[2,2], strides=[1,3]", "Sigmoid"),
        ("pads=[1,1,1,1], strides=[4,1]", "Relu"),
    ],
)
def test_lines_go_through_a_separable_block(window, between):
    proto = mobile_block(window, between)
    assert native.kernels(proto).count("separable") == 2
    sizes = (1, 3, 3), (1, 30, 5), (1, 75, 130), (5, 23, 26), (0, 9, 9)
    agree(proto, *({"x": normal(n, 8, h, w)} for n, h, w in sizes))


def test_a_block_whose_rows_differ_inside_is_not_joined():
    graph = """(float[n,8,h,w] x, float[n,1,h,w] mask) => (float[n,8,?,?] y) {
        a = Conv(x, square)  b = Mul(a, mask)
        c = Conv<group=8, pads=[1,1,1,1]>(b, each)  d = Mul(c, mask)  y = Conv(d, square)
    }"""
    proto = model(graph, square=weights(8, 8, 1, 1), each=weights(8, 1, 3, 3))
    assert "separable" not in native.kernels(proto)
    agree(proto, {"x": normal(2, 8, 40, 40), "mask": normal(2, 1, 40, 40)})


def conv(shape, kernel, attributes):
    result = ",".join("?" * len(shape.split(",")))
    graph = f"""(float[{shape}] x) => (float[{result}] y) {{
        c = Conv<{attributes}>(x, w, b)  t = Add(c, x)  y = LeakyRelu(t)
    }}"""
    return model(graph, w=weights(*kernel), b=normal(kernel[0]))


@pytest.mark.parametrize("size", [7, 10, 14])
def test_winograd_with_few_tiles_and_many(size):
    proto = conv(f"n,80,{size},{size}", (80, 80, 3, 3), "pads=[1,1,1,1]")
    assert "winograd" in native.kernels(proto, level=LEVELS["x86-64-v3"])
    agree(proto, *({"x": normal(n, 80, size, size)} for n in (1, 9)), level=LEVELS["x86-64-v3"])


def test_a_deep_layer_of_an_image_of_any_size_takes_winograd_unless_it_is_tiny():
    graph = """(float[n,128,h,w] x) => (float[n,128,?,?] y) {
        p = MaxPool<kernel_shape=[1,1], strides=[32,32]>(x)
        c = Conv<pads=[1,1,1,1]>(p, k, b)  s = Add(c, p)  y = Tanh(s)
    }"""
    proto, level = model(graph, k=weights(128, 128, 3, 3), b=normal(128)), LEVELS["x86-64-v3"]
    assert "winograd" in native.kernels(proto, level=level)
    sizes = (1, 1), (97, 130), (33, 900)
    agree(proto, *({"x": normal(1, 128, *size)} for size in sizes), level=level)


@pytest.mark.parametrize(("taps", "dilation"), [(3, 1), (4, 2), (5, 6), (7, 12), (9, 1), (11, 5)])
def test_winograd_along_a_line(taps, dilation):
    reach = (taps - 1) * dilation
    attributes = f"dilations=[{dilation}], pads=[{reach // 3},{reach - reach // 3}]"
    proto = conv("n,80,length", (80, 80, taps), attributes)
    assert "winograd1d" in native.kernels(proto)
    agree(proto, *({"x": normal(n, 80, length)} for n, length in ((1, 1), (2, 77), (3, 2501))))


@pytest.mark.parametrize(("slope", "loops"), [(0.1, 0), (0.0, 1), (1.5, 1)])
@pytest.mark.parametrize("channels", [16, 64])
def test_a_leaky_relu_before_a_line_needs_no_loop_of_its_own(slope, loops, channels):
    graph = f"""(float[n,length,{channels}] x) => (float[n,length,{channels}] y) {{
        t = Transpose<perm=[0,2,1]>(x)  a = LeakyRelu<alpha={slope}>(t)
        c = Conv<pads=[4,4]>(a, w)  s = Add(c, t)  y = Transpose<perm=[0,2,1]>(s)
    }}"""
    proto, level = model(graph, w=weights(channels, channels, 9)), LEVELS["x86-64-v3"]
    assert native.kernels(proto, level=level) == ["map"] * loops + ["winograd1d"]
    agree(proto, *({"x": normal(2, length, channels)} for length in (3, 1500)), level=level)


@pytest.mark.parametrize(
    ("shape", "kernel", "attributes"),
    [
        ((2, 64, 41), (1, 64, 7), "pads=[3,2], dilations=[2]"),
        ((2, 64, 9, 11), (3, 64, 3, 3), "pads=[1,0,2,1]"),
    ],
)
def test_a_convolution_with_few_outputs_is_a_product(shape, kernel, attributes):
    sizes = ",".join(["n", "64", *"hw"[: len(shape) - 2]])
    graph = f"""(float[{sizes}] x) => (float[{",".join("?" * len(shape))}] y) {{
        y = Conv<{attributes}>(x, w, b)
    }}"""
    proto = model(graph, w=weights(*kernel), b=normal(kernel[0]))
    assert "product" in native.kernels(proto, level=LEVELS["x86-64-v3"])
    agree(proto, {"x": normal(*shape)})


def test_few_outputs_of_a_wide_kernel_share_a_vector_with_a_line_of_taps():
    graph = "(float[n,16,h,w] x) => (y) {y = Conv<pads=[3,6,2,5], dilations=[1,2]>(x, k, b)}"
    proto, level = model(graph, k=weights(3, 16, 7, 7), b=normal(3)), LEVELS["x86-64-v3"]
    agree(proto, {"x": normal(2, 16, 9, 13)}, {"x": normal(1, 16, 2, 2)}, level=level)


WINDOWS = {
    "tiles of four": ((2, 48, 30, 31), (48, 48, 3, 3), "pads=[1,1,1,1]"),
    "tiles of two": ((1, 80, 7, 7), (80, 80, 3, 3), "pads=[2,0,0,2]"),
    "ragged channels": ((1, 36, 25, 30), (36, 36, 3, 3), "pads=[1,1,1,1]"),
    "dilated": ((1, 48, 23, 29), (48, 48, 3, 3), "pads=[2,3,2,3], dilations=[2,3]"),
    "five taps": ((1, 40, 15, 18), (40, 40, 5, 5), "pads=[2,2,2,2]"),
    "two taps": ((1, 96, 20, 18), (96, 96, 2, 2), "pads=[1,0,0,1]"),
    "volume": ((1, 32, 4, 12, 13), (32, 32, 3, 3, 3), "pads=[1,1,1,1,1,1]"),
    "causal line": ((2, 48, 150), (48, 48, 7), "pads=[6,0]"),
    "dilated line": ((1, 48, 333), (48, 48, 11), "pads=[15,15], dilations=[3]"),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_an_output_of_winograd_depends_on_its_own_window_alone(name):
    shape, kernel, attributes = WINDOWS[name]
    proto = conv(",".join(map(str, shape)), kernel, attributes)
    level = LEVELS["x86-64-v3"]
    assert any(kernel.startswith("winograd") for kernel in native.kernels(proto, level=level))
    run = native.build(proto, level=level)
    for fill in -9999, 1e9, np.inf, np.nan:
        x = normal(*shape)
        x[(0, 3, *(size // 2 for size in shape[2:]))] = x[(-1, 5, *[-1] * len(shape[2:]))] = fill
        assert_same(run({"x": x}), run_onnxruntime(proto, {"x": x}), atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 32, 32, 32), (1, 64, 200)])
def test_a_window_of_zeros_gives_exactly_zero(shape):
    sizes, rank = ",".join(map(str, shape)), len(shape) - 2
    graph = f"(float[{sizes}] x) => (float[{sizes}] y) {{y = Conv<pads={[1] * 2 * rank}>(x, w)}}"
    proto, x = model(graph, w=weights(shape[1], shape[1], *[3] * rank)), normal(*shape)
    x[..., 5:10] = x[..., 19:22] = 0
    (wanted,) = run_onnxruntime(proto, {"x": x})
    assert np.array_equal(native.build(proto)({"x": x})[0] == 0, wanted == 0)


def test_whole_weights_count_a_mask_exactly():
    graph = "(float[1,32,32,32] x) => (float[1,32,30,30] y) {y = Conv(x, w)}"
    proto, x = model(graph, w=np.ones((32, 32, 3, 3), "f")), np.float32(normal(1, 32, 32, 32) > 0)
    assert_same(native.build(proto)({"x": x}), run_onnxruntime(proto, {"x": x}), rtol=0, atol=0)


def test_nan_survives_a_fused_clamp():
    graph = "(float[n,8] x) => (float[n,35] y) {p = MatMul(x, w) y = Clip(p, low, high)}"
    w, x = normal(8, 35), normal(7, 8)
    x[2, 1] = np.nan
    run = native.build(model(graph, w=w, low=np.float32(0), high=np.float32(1)))
    assert_same(run({"x": x}), [np.clip(x @ w, 0, 1)])


SEQUENCES = model(
    """(float[b,4,q,20] x, float[b,2,k,20] keys, float[b,1,q,k] mask, float[q,b,9] frames)
        => (float[b,4,q,20] y, float[b,4,q,20] s, float[q,1,b,70] l, float[q,1,b,70] g) {
        a = Attention(x, keys, keys, mask)
        y = LayerNormalization(a, scale, scale)
        s = Softmax(x)
        l = LSTM<hidden_size=70>(frames, lw, lr)
        g = GRU<hidden_size=70, linear_before_reset=1>(frames, gw, gr, gb)
    }""",
    opset=23,
    scale=normal(20),
    lw=weights(280, 9)[None],
    lr=weights(280, 70)[None],
    gw=weights(210, 9)[None],
    gr=weights(210, 70)[None],
    gb=normal(1, 420),
)


def sequence_feeds(b, q, k):
    feeds = {"x": normal(b, 4, q, 20), "keys": normal(b, 2, k, 20), "mask": normal(b, 1, q, k)}
    return feeds | {"frames": normal(q, b, 9)}


@every_tile
def test_attention_rows_and_recurrence(level):
    sizes = (1, 1, 33), (1, 5, 1), (2, 301, 203)
    agree(SEQUENCES, *(sequence_feeds(*size) for size in sizes), level=level)


@pytest.mark.parametrize("name", ["clang", "zig"])
def test_other_compilers(name, monkeypatch):
    if name == "clang" and not shutil.which(name):
        pytest.skip("clang is not installed")
    monkeypatch.setenv("CC", "clang")
    compiler = toolchain.zig_compiler() if name == "zig" else toolchain.installed_compilers()[0]
    agree(PRODUCTS, product_feeds(13, 5, 17), compiler=compiler)
    agree(IMAGES, {"x": normal(1, 3, 9, 11)}, compiler=compiler)


def test_a_guard_after_softmax_zeroes_every_row_of_nans():
    proto = model(
        """(float[1,2,q,8] x, float[1,2,k,8] keys) => (float[1,2,q,8] y) {
            t = Transpose<perm=[0,1,3,2]>(keys)  s = MatMul(x, t)  p = Softmax(s)
            bad = IsNaN(p)  safe = Where(bad, zero, p)  y = MatMul(safe, keys)
        }""",
        zero=np.float32(0),
    )
    assert "attention" in native.kernels(proto)
    feeds = [{"x": normal(1, 2, q, 8), "keys": normal(1, 2, 11, 8)} for q in (1, 21)]
    for inputs in feeds:
        inputs["x"][0, 1, 0, 3] = np.nan
    agree(proto, *feeds)


def test_a_nan_shows_through_a_mask_that_is_added():
    proto = model(
        """(float[1,1,40,8] x, float[1,1,9,8] keys, float[9] mask) => (float[1,1,40,8] y) {
            t = Transpose<perm=[0,1,3,2]>(keys)  s = MatMul(x, t)  m = Add(s, mask)
            p = Softmax(m)  y = MatMul(p, keys)
        }"""
    )
    keys, mask = normal(1, 1, 9, 8), np.float32([0] * 8 + [-np.inf])
    keys[0, 0, 8, 0] = np.nan
    agree(proto, {"x": normal(1, 1, 40, 8), "keys": keys, "mask": mask})


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("hidden", [-np.inf, np.finfo("f").min])
def test_a_sliding_window_skips_only_what_has_no_effect(hidden, fast):
    proto = model(
        """(float[1,2,n,32] x, float[1,2,n,32] k, float[1,2,n,32] v, float[n,n] mask)
            => (float[1,2,n,32] y) {
            t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(x, t)  m = Add(s, mask)
            p = Softmax(m)  y = MatMul(p, v)
        }"""
    )
    run, places = native.build(proto, LEVELS["x86-64-v3"], fast=fast), np.arange(601)
    window = np.where(abs(places[:, None] - places) < 40, 0, hidden).astype("f")
    global_key, blind_row = window.copy(), window.copy()
    global_key[500, 3], blind_row[400] = 0, hidden
    x, k, v = (normal(1, 2, 601, 32) / 2 for _ in range(3))
    spoilt = np.where(places[:, None] == 2, np.float32(np.nan), v)
    for mask, values in (window, v), (global_key, v), (blind_row, v), (window, spoilt):
        feeds = {"x": x, "k": k, "v": values, "mask": mask}
        assert_same(run(feeds), run_onnxruntime(proto, feeds), atol=2e-3 if fast else 1e-5)


@pytest.mark.parametrize(("operator", "gates"), [("LSTM<", 4), ("GRU<linear_before_reset=1,", 3)])
def test_threads_share_the_steps_of_one_wide_sequence(operator, gates):
    proto = model(
        f"(float[n,1,9] x) => (float[n,1,1,371] y) {{y = {operator}hidden_size=371>(x, w, r)}}",
        w=normal(1, gates * 371, 9),
        r=normal(1, gates * 371, 371) / 20,
    )
    agree(proto, {"x": normal(5, 1, 9)})


@pytest.mark.parametrize(("operator", "gates"), [("LSTM<", 4), ("GRU<linear_before_reset=1,", 3)])
def test_threads_take_sequences_of_their_own(operator, gates):
    proto = model(
        f"""(float[n,b,9] x, float[1,b,70] h) => (float[n,1,b,70] y, float[1,b,70] last) {{
            y, last = {operator}hidden_size=70>(x, w, r, , , h)
        }}""",
        w=normal(1, gates * 70, 9),
        r=normal(1, gates * 70, 70) / 10,
    )
    agree(proto, *({"x": normal(40, b, 9), "h": normal(1, b, 70)} for b in (2, 3, 20)))


@every_tile
def test_a_dilation_as_wide_as_the_image(level):
    proto = conv("n,35,h,w", (35, 35, 3, 3), "pads=[12,24,12,24], dilations=[12,24]")
    sizes = (33, 33), (13, 5), (1, 26)
    agree(proto, *({"x": normal(2, 35, *size)} for size in sizes), level=level)
