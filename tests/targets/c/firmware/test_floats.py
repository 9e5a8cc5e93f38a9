"""Float models as firmware, against onnxruntime."""

import json

import numpy as np
import pytest

import onnxsmith
from tests.support import exports
from tests.support.firmware import codes, run_here
from tests.support.models import assert_same, model, normal, run_onnxruntime


def check(folder, proto, feeds, cpu="cortex-m4", **options):
    got = run_here(folder, proto, feeds, cpu, **options)
    assert_same(got, run_onnxruntime(proto, feeds), rtol=1e-3, atol=2e-4)
    return json.loads((folder / "model.json").read_text())


def test_every_kind_of_step_is_plain_c99(tmp_path):
    sizes = {"n": 2, "h": 7, "w": 9, "t": 5}
    check(
        tmp_path, exports.every_kernel(), exports.every_kernel_feeds(**sizes), "generic", dims=sizes
    )
    sources = "".join(path.read_text() for path in (tmp_path / "model_src").glob("*.c"))
    assert "__builtin" not in sources and "__attribute__" not in sources


def test_loops_along_axes_and_through_views(tmp_path):
    graph = """(float[3,1100] x, int64[4,1] places) => (long, sums, best, placed, sorted, wide) {
        long = ReduceSum(x, one)
        small = Slice(x, five, zero, one, back)
        sums = CumSum(small, axis)
        best = ArgMax<axis = 0>(small)
        turned = Transpose(small)
        rows = Slice(turned, zero, four, zero)
        placed = ScatterND<reduction = "add">(turned, places, rows)
        whole = Cast<to = 7>(small)
        values, sorted = TopK<largest = 0>(whole, five)
        halves = Cast<to = 10>(small)
        wide = Cast<to = 11>(halves)
    }"""
    numbers = {"zero": [0], "one": [1], "four": [4], "five": [5], "back": [-1], "axis": 1}
    check(tmp_path, model(graph, **numbers), {"x": normal(3, 1100), "places": np.c_[[1, 0, 1, -1]]})


def test_compressed_weights_stay_so_in_flash(tmp_path):
    graph = """(float[3,64] x, float[1,8,4,4] image) => (a, b, c, d) {
        bytes = DequantizeLinear<axis = 1>(w8, columns) a = MatMul(x, bytes)
        b = com.microsoft.MatMulNBits<K = 64, N = 30, bits = 4, block_size = 32>(x, w4, s4, z4)
        wide = Cast<to = 1>(w16) c = MatMul(x, wide)
        filters = DequantizeLinear<axis = 0>(f8, columns) d = Conv(image, filters)
    }"""
    weights = {"w8": codes((64, 30), np.int8), "columns": normal(30) / 100}
    weights |= {"w4": codes((30, 2, 16), np.uint8), "s4": normal(60) / 10}
    weights |= {"z4": codes((30,), np.uint8), "w16": normal(64, 30, dtype=np.float16)}
    weights |= {"f8": codes((30, 8, 3, 3), np.int8)}
    proto = model(graph, domains={"com.microsoft": 1}, **weights)
    manifest = check(tmp_path, proto, {"x": normal(3, 64), "image": normal(1, 8, 4, 4)})
    assert manifest["weights_bytes"] < 1.15 * sum(array.nbytes for array in weights.values())


def test_transforms_of_any_length(tmp_path):
    graph = """(float[2,30,1] x, float[2,21,2] z) => (a, b, c, d) {
        a = DFT<onesided = 1>(x) b = DFT(x, odd) c = DFT<inverse = 1>(z) d = DFT(z, longer)
    }"""
    check(tmp_path, model(graph, odd=13, longer=32), {"x": normal(2, 30, 1), "z": normal(2, 21, 2)})


@pytest.mark.parametrize(
    "bands",
    [
        "power = ReduceSumSquare<keepdims = 0>(s, last) bands = MatMul(power, filters)",
        # As torchaudio's: the frames last, and the filters on the left.
        """t = Transpose<perm = [0,2,1,3]>(s) re = Gather<axis = 3>(t, zero)
        im = Gather<axis = 3>(t, one) a = Mul(re, re) b = Mul(im, im) power = Add(a, b)
        left = Transpose(filters) bands = MatMul(left, power)""",
    ],
    ids=["frames first", "frames last"],
)
def test_an_audio_front_end_never_holds_its_spectrogram(tmp_path, bands):
    graph = f"""(float[1,16000,1] x) => (y) {{
        s = STFT(x, step, window) {bands}
        levels = Log(bands) loudest = ReduceMax(levels) y = Sub(levels, loudest)
    }}"""
    constants = {"step": 320, "window": np.hanning(512).astype("f"), "last": [-1]}
    proto = model(graph, **constants, zero=0, one=1, filters=np.abs(normal(257, 40)))
    manifest = check(tmp_path, proto, {"x": normal(1, 16000, 1)})
    assert manifest["arena_bytes"] < 20_000 and manifest["weights_bytes"] < 257 * 40 * 4 + 7000


def test_a_small_perceptron_takes_little(tmp_path):
    graph = "(float[1,1] x) => (y) {a = Gemm(x, u) b = Relu(a) c = Gemm(b, v) y = Gemm(c, w)}"
    proto = model(graph, u=normal(1, 16), v=normal(16, 16), w=normal(16, 1))
    written = onnxsmith.export(proto, tmp_path, to="c", cpu="cortex-m4")
    assert {path.name for path in written if path.suffix == ".c"} == {
        "api.c", "graph.c", "weights.c", "model_run.c"
    }  # fmt: skip
    assert json.loads((tmp_path / "model.json").read_text())["arena_bytes"] < 256


@pytest.mark.parametrize(("layer", "gates"), [("LSTM<", 4), ("GRU<linear_before_reset = 1, ", 3)])
def test_a_recurrent_layer_holds_the_gates_of_one_step(tmp_path, layer, gates):
    graph = f"""(float[40,2,3] x) => (last) {{
        every = {layer}hidden_size = 4>(x, w, r, b)  next = Squeeze(every, one)
        unread, last = {layer}hidden_size = 4, direction = "reverse">(next, r, r, b)
    }}"""
    weights = {"w": normal(1, 4 * gates, 3), "r": normal(1, 4 * gates, 4) / 2}
    proto, feeds = model(graph, b=normal(1, 8 * gates), one=[1], **weights), {"x": normal(40, 2, 3)}
    assert_same(run_here(tmp_path, proto, feeds), run_onnxruntime(proto, feeds))
    history = 40 * 2 * 4 * 4
    assert json.loads((tmp_path / "model.json").read_text())["arena_bytes"] < 3 * history
