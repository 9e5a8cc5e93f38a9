"""Arithmetic, logic, activations and casts, where the standard's node tests stop."""

import ml_dtypes
import numpy as np
import pytest

import onnxsmith
from tests.support.models import assert_same, check, model, normal


def run(graph, opset=21, **feeds):
    return onnxsmith.compile(model(graph, opset), target="reference").run(feeds)


@pytest.mark.parametrize(
    "op",
    ["Softplus", "Mish", "Elu", "Selu", "Celu <alpha=2.0>", "HardSwish", "Sigmoid", "Softsign"],
)
def test_activations_stay_accurate_at_the_extremes(op):
    x = np.array([-1e4, -90, -1e-3, 0, 1e-3, 90, 1e4], np.float32)
    check(model(f"(float[n] x) => (float[n] y) {{y = {op}(x)}}"), {"x": x}, {"x": x[:0]})


def test_integer_powers_are_exact_past_the_precision_of_doubles():
    (y,) = run(
        "(int64[2] x, int32[2] p) => (int64[2] y) {y = Pow(x, p)}",
        x=np.array([3, -7]),
        p=np.array([39, 21], np.int32),
    )
    assert y.tolist() == [3**39, (-7) ** 21]


def test_an_exponent_is_not_rounded_to_the_type_of_the_base():
    graph = "(float16[1] x, int32[1] p) => (float16[1] y) {y = Pow(x, p)}"
    assert run(graph, x=np.array([-1], np.float16), p=np.array([2049], np.int32))[0] == -1
    graph = "(int32[1] x) => (int32[1] y) <float p = {0.5}> {y = Pow(x, p)}"
    assert run(graph, x=np.array([17], np.int32))[0] == 4


def test_clip_gives_the_upper_bound_when_the_bounds_cross():
    graph = "(float[n] x) => (float[n] y) <float a = {1}, float b = {-1}> {y = Clip(x, a, b)}"
    check(model(graph), {"x": normal(5)})


def test_shrink_takes_integers():
    graph = "(int32[n] x) => (int32[n] y) {y = Shrink <bias=1.5, lambd=1.5> (x)}"
    check(model(graph), {"x": np.arange(-4, 5, dtype=np.int32)})


def test_a_type_without_infinities_has_none():
    x = np.array([448, -448, np.nan], ml_dtypes.float8_e4m3fn)
    assert not run("(float8e4m3fn[3] x) => (bool[3] y) {y = IsInf(x)}", x=x)[0].any()


def test_an_unknown_word_in_an_attribute_is_named():
    graph = '(uint8[1] x) => (uint8[1] y) {y = BitShift <direction="UP"> (x, x)}'
    with pytest.raises(onnxsmith.OnnxsmithError, match="LEFT, RIGHT, not 'UP'"):
        onnxsmith.compile(model(graph), target="reference")


@pytest.mark.parametrize(
    ("mode", "saturate", "powers"),
    [
        ("up", 1, [-127, -126, 0, 1, 1, 127]),
        ("down", 1, [-127, -127, 0, 0, 0, 127]),
        ("nearest", 0, [np.nan, -127, 0, 0, 1, np.nan]),
    ],
)
def test_rounding_to_a_power_of_two(mode, saturate, powers):
    cast = f'Cast <to=24, round_mode="{mode}", saturate={saturate}>'
    graph = f"(float[6] x) => (double[6] y) {{e = {cast} (x) y = Cast <to=11> (e)}}"
    x = np.array([0, 1.25 * 2.0**-127, 1, 1.25, 1.5, np.inf], np.float32)
    np.testing.assert_array_equal(run(graph, 24, x=x)[0], 2.0 ** np.array(powers))


def test_numbers_to_strings_and_back():
    x = np.array([0.5, -3, 314.25, np.inf, -np.inf, np.nan], np.float32)
    nodes = "s = Cast <to=8> (x) y = Cast <to=1> (s)"
    check(model(f"(float[n] x) => (string[n] s, float[n] y) {{{nodes}}}"), {"x": x})


def test_strings_become_integers_exactly():
    graph = "(string[n] s) => (int64[n] y) {y = Cast <to=7> (s)}"
    texts = np.array(["9007199254740993", "-5", "100.5"], object)
    assert_same(run(graph, s=texts), [np.array([2**53 + 1, -5, 100])])
    with pytest.raises(onnxsmith.OnnxsmithError, match="'five'"):
        run(graph, s=np.array(["five"], object))


def test_bit_cast_counts_bits_and_not_bytes():
    with pytest.raises(onnxsmith.OnnxsmithError, match="differ in width"):
        run("(uint8[1] x) => (uint4[1] y) {y = BitCast <to=21> (x)}", 26, x=np.zeros(1, np.uint8))


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_long_odd_exponent_keeps_the_sign(target):
    proto = model("(float[4] x, int64[4] n) => (float[4] y) {y = Pow(x, n)}")
    feeds = {"x": np.float32([-1, -1, -2, 1]), "n": np.array([2**24 + 1, 2**60, 2**60 + 1, -3])}
    assert onnxsmith.compile(proto, target=target).run(feeds)[0].tolist() == [-1, 1, -np.inf, 1]
