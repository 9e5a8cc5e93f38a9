"""`precision="fast"`: about float16's accuracy from 16-bit products, or else float32."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith.cli import main
from onnxsmith.targets.c import LEVELS
from tests.support import native
from tests.support.exports import call, make, run_exported, zig
from tests.support.models import model, normal, run_onnxruntime

V3 = LEVELS["x86-64-v3"]
#: Rounding both operands of a product to float16 costs about 3e-4.
BOUND = 6e-4


def error(got, want):
    """Of the worst row."""
    assert got.shape == want.shape
    got, want = (x.reshape(len(x), x[:1].size).astype(np.float64) for x in (got, want))
    return (np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)).max(initial=0)


def product(w):
    return model(f"(float[n,{len(w)}] x) => (float[n,?] y) {{y = MatMul(x, w)}}", w=w)


def fast(proto):
    """With x86's arithmetic, on any machine."""
    assert set(native.microkernels(proto, level=V3, fast=True)) == {"qd16_gemm"}
    return native.build(proto, V3, fast=True)


@pytest.mark.parametrize(("depth", "columns"), [(53, 75), (2101, 131)])
def test_products_of_any_size_with_an_epilogue(depth, columns):
    proto = model(
        f"""(float[n,{depth}] x, float[n,{columns}] r) => (float[n,{columns}] y) {{
            p = Gemm(x, w, b)  s = Add(p, r)  t = Max(s, low)  y = Abs(t)
        }}""",
        w=normal(depth, columns),
        b=normal(columns),
        low=np.float32(-60),
    )
    run = fast(proto)
    for rows in 0, 1, 5, 13, 307:
        feeds = {"x": normal(rows, depth), "r": normal(rows, columns)}
        assert error(*run(feeds), *run_onnxruntime(proto, feeds)) < BOUND
    assert native.generate(proto, V3, fast=True).weights.size < 2.1 * (depth + 32) * (columns + 16)


@pytest.mark.parametrize(("channels", "kernel"), [(50, 3), (1030, 2), (50, 1)])
def test_convolutions_scale_each_pixel_by_itself(channels, kernel):
    proto = model(
        f"""(float[n,{channels},h,w] x) => (float[n,49,?,?] y) {{
            y = Conv<pads=[1,0,1,1], strides=[2,3]>(x, w, b)
        }}""",
        w=normal(49, channels, kernel, kernel),
        b=normal(49),
    )
    x = normal(2, channels, 9, 7)
    x[0, :, 5:] *= 1e6
    (got,), (want,) = fast(proto)({"x": x}), run_onnxruntime(proto, {"x": x})
    assert error(*(np.moveaxis(y, 1, -1).reshape(-1, 49) for y in (got, want))) < BOUND


def test_no_sum_overflows_and_extreme_rows_keep_their_size():
    w = normal(1024, 64)
    w[:, 1], w[:, 2], w[:, 3] = 0.3, 0, 1e-25 * w[:, 3]
    x = np.stack([w[:, 0], -w[:, 0], w[:, 1], np.eye(1024)[5], *normal(3, 1024)], dtype=np.float32)
    x[-3:] *= np.float32([[1e30], [1e-30], [0]])
    (got,), want = fast(product(w))({"x": x}), x.astype(np.float64) @ w
    bounds = np.outer(*(np.linalg.norm(a.astype(np.float64), axis=1) for a in (x, w.T)))
    assert (np.abs(got - want) <= 5e-4 * bounds + 1e-40).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_shows_in_its_own_row(value):
    w, x = normal(53, 75), normal(9, 53)
    w[7], x[4, 7] = 0, value
    proto = model("(float[n,53] x) => (float[n,75] y) {p = MatMul(x, w)  y = Relu(p)}", w=w)
    (got,) = fast(proto)({"x": x})
    assert np.isnan(got[4]).all() and np.isfinite(np.delete(got, 4, 0)).all()


def test_features_of_very_different_sizes_keep_their_digits():
    sizes = np.geomspace(1e-4, 1e4, 53, dtype=np.float32)
    w, x = normal(53, 75) / sizes[:, None], normal(9, 53) * sizes
    assert error(*fast(product(w))({"x": x}), x.astype(np.float64) @ w) < BOUND


STAYING = {
    "filter bank": np.maximum(1 - abs(np.arange(200.0)[:, None] / 3.1 - np.arange(64)), 0),
    "counts": np.round(3 * normal(64, 64)),
    "infinite": np.where(np.eye(64), np.inf, normal(64, 64)),
    "narrow": normal(200, 10),
}


@pytest.mark.parametrize("w", STAYING.values(), ids=STAYING)
def test_ill_conditioned_and_small_layers_stay_in_float32(w):
    assert native.microkernels(product(w.astype(np.float32)), level=V3, fast=True) == ["f32_gemm"]


@pytest.mark.parametrize("level", ["x86-64-v3", "x86-64-v4"])
def test_quantised_weights_stay_compressed_and_tiles_may_be_wider(level):
    proto = model(
        """(float[n,900] x) => (float[n,50] y) {
            v = DequantizeLinear<axis=0, block_size=32>(q, s)  p = MatMul(x, v)  y = MatMul(p, w)
        }""",
        q=(30 * normal(900, 141)).clip(-128, 127).astype(np.int8),
        s=normal(29, 141),
        w=normal(141, 50),
    )
    options = {"level": LEVELS[level], "fast": True}
    assert native.microkernels(proto, **options) == ["qd16_qw_gemm", "qd16_gemm"]
    run = native.build(proto, **options)
    for rows in 1, 3, 5, 29:
        feeds = {"x": normal(rows, 900)}
        assert error(*run(feeds), *run_onnxruntime(proto, feeds)) < BOUND


PROTO, FEEDS = product(normal(200, 75)), {"x": normal(13, 200)}


def test_it_is_never_the_default_and_every_way_in_takes_it():
    (want,) = run_onnxruntime(PROTO, FEEDS)
    assert error(*onnxsmith.compile(PROTO).run(FEEDS), want) < 1e-6
    compiled = onnxsmith.compile(PROTO, precision="fast")
    (got,) = compiled.run(FEEDS)
    assert 1e-5 < error(got, want) < 2 * BOUND
    assert np.array_equal(*pickle.loads(pickle.dumps(compiled)).run(FEEDS), got)
    providers = [("CPUExecutionProvider", {"precision": "fast"})]
    session = onnxsmith.InferenceSession(PROTO.SerializeToString(), providers=providers)
    assert np.array_equal(*session.run(None, FEEDS), got)
    assert onnxsmith.verify(PROTO, precision="fast")
    assert not onnxsmith.verify(PROTO, precision="fast", tolerance=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"precision": "half"}, 'must be "fast"'), ({"precision": "fast", "exact": True}, "forbids")],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(onnxsmith.OnnxsmithError, match=message):
        onnxsmith.compile(PROTO, **options)


def test_commands_say_how_far_the_outputs_moved(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(PROTO, "m.onnx")
    assert main(["bench", "m.onnx", "--precision", "fast", "--seconds", "0", "--json"]) == 0
    assert 1e-5 < json.loads(capsys.readouterr().out)["drift"]["outputs"][0]["error"] < 2 * BOUND
    assert main(["export", "m.onnx", "--to", "library", "--precision", "fast"]) == 0
    assert "With --precision, on random inputs" in capsys.readouterr().out
    got = onnxsmith.load("m_library").run(FEEDS)
    assert 1e-5 < error(*got, *run_onnxruntime(PROTO, FEEDS)) < 2 * BOUND


def test_arm_multiplies_float16_and_an_older_processor_gets_a_message(tmp_path):
    libraries = Path("/usr/aarch64-linux-gnu")
    if sys.platform != "linux" or not libraries.is_dir():
        pytest.skip("libc6-arm64-cross is not installed")
    w, x = normal(1100, 75), normal(13, 1100)
    x[0], x[1], x[2] = w[:, 0], 1e20 * x[1], 1e-20 * x[2]
    onnxsmith.export(product(w), tmp_path, to="c", cpu="aarch64", precision="fast")
    compiler = zig("cc", "-target", "aarch64-linux-gnu.2.17")
    make(tmp_path, "model_run", CC=compiler, CPU_FLAGS="-mcpu=baseline", CFLAGS="-O1")
    emulator = "qemu-aarch64", "-L", libraries, "-cpu"
    got = run_exported(tmp_path, {"x": x}, emulator=(*emulator, "max"))
    assert 1e-4 < error(*got, x.astype(np.float64) @ w) < 2 * BOUND  # Its sums round too.
    refusal = call(*emulator, "cortex-a53", "./model_run", "in0.npy", cwd=tmp_path, status=1)
    assert "cannot run code" in refusal


@pytest.mark.parametrize(("size", "kernel"), [(4, "fast_conv"), (32, "winograd")])
def test_winograd_stays_where_it_is_quicker(size, kernel):
    text = f"(float[1,64,{size},{size}] x) => (y) {{y = Conv<pads=[1,1,1,1]>(x, w)}}"
    assert kernel in native.kernels(model(text, w=normal(64, 64, 3, 3)), level=V3, fast=True)


def attention(mask="", attributes=""):
    inputs = "float[1,4,n,64] q, float[1,2,m,64] k, float[1,2,m,32] v" + mask
    names = "q, k, v" + ", mask" * bool(mask)
    return model(f"({inputs}) => (y) {{y = Attention{attributes}({names})}}", opset=23)


def heads(queries, keys):
    sizes = {"q": (4, queries, 64), "k": (2, keys, 64), "v": (2, keys, 32)}
    return {name: normal(1, *shape) for name, shape in sizes.items()}


def error_of_queries(run, proto, feeds):
    (got,), (want,) = run(feeds), run_onnxruntime(proto, feeds)
    return error(got.reshape(-1, 32), want.reshape(-1, 32))


@pytest.mark.parametrize("level", [V3, LEVELS["x86-64-v4"]], ids=lambda level: level.name)
def test_attention_multiplies_int16(level):
    proto = attention(attributes="<is_causal = 1>")
    run = native.build(proto, level, fast=True)
    for queries, keys in (67, 67), (203, 203):
        assert 1e-5 < error_of_queries(run, proto, heads(queries, keys)) < 2 * BOUND


def test_a_huge_hidden_value_and_extreme_scales_leave_attention_right():
    proto = attention(", bool[n,m] mask")
    run, feeds = native.build(proto, V3, fast=True), heads(40, 201)
    feeds["mask"] = np.broadcast_to(np.arange(201) != 7, (40, 201)).copy()
    feeds["v"][:, :, 7] *= 1e6
    assert error_of_queries(run, proto, feeds) < 2 * BOUND
    feeds["q"] *= 1e20
    feeds["k"] /= 1e20
    assert error_of_queries(run, proto, feeds) < 2 * BOUND
    feeds = heads(40, 201) | {"mask": feeds["mask"]}
    feeds["q"][0, 1, 5, 3] = np.nan
    assert np.argwhere(np.isnan(run(feeds)[0]).any(-1)).tolist() == [[0, 1, 5]]
