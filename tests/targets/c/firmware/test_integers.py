"""Quantised models as firmware, against onnxruntime's float operators between the quantisers."""

import json
import re

import numpy as np
import pytest

import onnxsmith
from benchmarks import boards
from onnxsmith.errors import InputError
from onnxsmith.targets.c import LEVELS
from tests.support.exports import call, need
from tests.support.firmware import Quantised, codes, every_layer, run_here
from tests.support.models import assert_same, model, normal, run_onnxruntime


@pytest.mark.parametrize(("cpu", "exact"), [("cortex-m4", False), ("cortex-m0", True)])
def test_layers_of_every_shape_stay_in_their_memory(tmp_path, cpu, exact):
    q = every_layer()
    q.check(run_here(tmp_path, q.model(), q.feeds, cpu, exact=exact))
    assert ("smith_saturate" in (tmp_path / "model_src/graph.c").read_text()) != exact


@pytest.mark.parametrize("cpu", boards.BOARDS)
def test_layers_on_each_board(tmp_path, cpu):
    need(f"{LEVELS[cpu].cross.prefix}gcc", boards.BOARDS[cpu].emulator)
    q = every_layer()
    onnxsmith.export(q.model(), tmp_path, to="c", cpu=cpu)
    q.check(boards.run(tmp_path, [*q.feeds.values()], "-O1 -Wall -Wextra -Werror").outputs)


def between_layers():
    q, window = Quantised(), "kernel_shape = [3,3], pads = [1,1,1,1], strides = [2,2]"
    a, b = q.input(1, 4, 5, 6), q.input(1, 4, 5, 6, scale=0.02, zero=np.uint8(99))
    q.output(q.node("Add", a, b))
    q.output(q.node("Relu", q.node("Sub", q.conv(a, (4, 4, 1, 1)), b)))
    q.output(q.node("Mul", a, q.input(1, 4, 1, 1, scale=0.007)))
    q.output(q.node("Clip", q.conv(a, (3, 4, 1, 1)), *map(q.constant, np.float32([-1, 2.5]))))
    q.output(q.node("HardSwish", a))
    q.output(q.node("Sigmoid", b), 1 / 256, np.uint8(0))
    q.output(q.node("Concat<axis = 1>", a, b))
    q.output(q.node(f"MaxPool<{window}>", b))
    q.output(q.node(f"AveragePool<{window}>", a), 0.0171)
    q.output(q.node("GlobalAveragePool", b), 0.0093)
    q.output(q.node("Pad", a, q.constant(np.array([0, 0, 1, 2, 0, 0, 0, 1]))))
    q.output(q.node("ReduceMean<keepdims = 0>", b, q.constant(np.array([2, 3]))), 0.0093)
    q.output(q.node("PRelu", a, q.constant(normal(4, 1, 1))))
    q.output(q.node("MaxPool<kernel_shape = [2,2]>", q.node("Relu", q.conv(a, (3, 4, 1, 1)))))
    q.output(q.node("MatMul", a, q.node("Transpose<perm = [0,1,3,2]>", b)), 0.171)
    for size, more in (2, ""), (4, ", pads = [1,1,1,1]"), (3, ", group = 2"):
        operands = b, q.weights(4, 3, size, size, axis=1), q.constant(normal(3 + 3 * (size == 3)))
        q.output(q.node("Relu", q.node(f"ConvTranspose<strides = [2,2]{more}>", *operands)))
    q.output(q.node("Softmax", q.input(6, 12)), 1 / 256, np.int8(-128))
    return q


def test_operators_between_layers_need_no_float(tmp_path):
    q = between_layers()
    q.check(run_here(tmp_path, q.model(), q.feeds, "cortex-m0"))
    assert not re.search(r"\b(float|double)\b", (tmp_path / "model_src/graph.c").read_text())


def steps_of(q):
    return onnxsmith.inspect(q.model(), schedule=True, target="c", cpu="cortex-m4")["schedule"]


def test_a_chain_of_quantised_activations_is_one_table(tmp_path):
    q = Quantised()
    x = q.input(1, 256, zero=np.uint8(120))
    silu = q.requantised(q.node("Mul", x, q.requantised(q.node("Sigmoid", x), 1 / 200)))
    q.output(q.node("Tanh", silu), 0.009, np.uint8(40))
    assert len(re.findall(r"\bw\d+\[", steps_of(q))) == 1
    q.check(run_here(tmp_path, q.model(), q.feeds), share=0)


def test_unsigned_codes_and_shared_codes_take_no_more_memory(tmp_path):
    """A squeeze-and-excitation block, after a pool and a concatenation."""
    q, zero = Quantised(), np.uint8(120)
    x = q.requantised(q.conv(q.input(1, 4, 8, 8), (8, 4, 1, 1)), zero=zero)
    pooled = q.node("MaxPool<kernel_shape = [3,3], pads = [1,1,1,1]>", x)
    x = q.requantised(q.node("Concat<axis = 1>", x, pooled), zero=zero)
    gate = q.requantised(q.node("GlobalAveragePool", x), 0.0171, zero)
    x = q.requantised(q.node("Mul", x, gate), 0.11, zero)
    q.output(q.conv(x, (4, 16, 1, 1)))
    assert not re.search(r"flip|int32\[1, 16,", steps_of(q))
    q.check(run_here(tmp_path, q.model(), q.feeds), share=0.02)


def test_ties_round_to_even(tmp_path):
    q = Quantised()
    a, b = (q.input(1, 2, 10, 10, scale=0.25) for _ in range(2))
    q.output(q.node("Add", a, b), 0.5)
    q.output(q.node("AveragePool<kernel_shape = [2,2]>", a), 0.25, np.uint8(100))
    q.check(run_here(tmp_path, q.model(), q.feeds), share=0)


def test_integer_operators_and_a_zero_point_from_the_data(tmp_path):
    graph = """(float[1,4,5,5] x, uint8[3,8] rows) => (sums, product, requantised) {
        q, scale, zero = DynamicQuantizeLinear(x)
        sums = ConvInteger<pads = [1,1,1,1]>(q, filters, zero)
        product = MatMulInteger(rows, matrix, middle, middle)
        requantised = QLinearMatMul(rows, step, middle, matrix, step, middle, large, middle)
    }"""
    constants = {"filters": codes((3, 4, 3, 3), np.uint8), "matrix": codes((8, 5), np.uint8)}
    constants |= {"middle": np.uint8(120), "step": np.float32(0.03), "large": np.float32(0.37)}
    feeds = {"x": normal(1, 4, 5, 5), "rows": codes((3, 8), np.uint8)}
    proto = model(graph, **constants)
    assert_same(run_here(tmp_path, proto, feeds, exact=True), run_onnxruntime(proto, feeds))


def test_layers_overlap_in_the_arena(tmp_path):
    q, pads = Quantised(), "pads = [1,1,1,1]"
    x = q.input(1, 4, 24, 8)
    for weights, attributes in [
        ((16, 4, 1, 1), "group = 1"),
        ((16, 1, 3, 3), f"group = 16, {pads}"),
        ((16, 16, 3, 3), pads),
        ((32, 8, 1, 1), "group = 2"),
        ((32, 1, 3, 3), f"group = 32, {pads}, strides = [2,2]"),
    ]:
        x = q.requantised(q.conv(x, weights, attributes))
    q.output(x)
    q.check(run_here(tmp_path, q.model(), q.feeds), share=0.01)
    largest = 32 * 24 * 8
    assert json.loads((tmp_path / "model.json").read_text())["arena_bytes"] < 1.25 * largest


FLOAT_PORTS = """(float[1,2,3] x, float[4] other) => (float[1,6] y, float[4] same) {
    flat = Flatten(x)
    a = QuantizeLinear(flat, fine, low) b = DequantizeLinear(a, fine, low)
    c = Tanh(b)
    d = QuantizeLinear(c, finer, middle) y = DequantizeLinear(d, finer, middle)
    same = Neg(other)
}"""
GRIDS = {"fine": np.float32(0.02), "low": np.uint8(100)}
GRIDS |= {"finer": np.float32(0.008), "middle": np.int8(-3)}


def test_io_takes_and_gives_codes_whose_scales_the_header_has(tmp_path):
    proto = model(FLOAT_PORTS, **GRIDS)
    feeds = {"x": codes((1, 2, 3), np.int8), "other": normal(4)}
    y, same = run_here(tmp_path, proto, feeds, io="int8")
    real = feeds | {"x": (feeds["x"].astype("f") + 28) * GRIDS["fine"]}
    assert y.dtype == np.int8
    assert_same([(y.astype("f") + 3) * GRIDS["finer"], same], run_onnxruntime(proto, real))

    macros = call("gcc", "-dM", "-E", "model.h", cwd=tmp_path)
    assert "MODEL_INPUT_X_SCALE 0.02f\n" in macros and "MODEL_INPUT_X_ZERO_POINT (-28)\n" in macros
    assert "MODEL_OUTPUT_Y_SCALE 0.008f\n" in macros and "OTHER_SCALE" not in macros
    grids = json.loads((tmp_path / "model.json").read_text())["quantisation"]
    assert grids["outputs"] == {"y": {"scale": float(GRIDS["finer"]), "zero_point": -3}}


def test_io_is_refused_for_a_float_model(tmp_path):
    with pytest.raises(InputError, match="--io int8 needs a quantised model"):
        onnxsmith.export(model("(float[4] x) => (y) {y = Relu(x)}"), tmp_path, to="c", io="int8")
