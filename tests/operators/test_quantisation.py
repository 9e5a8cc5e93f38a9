"""Quantised and packed values."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import onnxsmith
from tests.support.models import assert_same, check, generator, model, normal

#: Format -> the elements and the bytes of a block.
GGUF = {
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_0": (32, 34),
    "q8_1": (32, 36),
    "iq4_nl": (32, 18),
    "mxfp4": (32, 17),
    "nvfp4": (64, 36),
    "q1_0": (128, 18),
    "q2_0": (64, 18),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "q8_k": (256, 292),
    "iq2_xxs": (256, 66),
    "iq2_xs": (256, 74),
    "iq2_s": (256, 82),
    "iq3_xxs": (256, 98),
    "iq3_s": (256, 110),
    "iq1_s": (256, 50),
    "iq1_m": (256, 56),
    "iq4_xs": (256, 136),
    "tq1_0": (256, 54),
    "tq2_0": (256, 66),
}


def codes(*shape, dtype=np.uint8, below=256):
    return generator(shape).integers(below, size=shape).astype(dtype)


def check_against_the_standard(proto, feeds):
    with np.errstate(all="ignore"):
        want = ReferenceEvaluator(proto).run(None, feeds)
    assert_same(onnxsmith.compile(proto, target="reference").run(feeds), want, rtol=0, atol=0)


@pytest.mark.parametrize("name", GGUF)
def test_every_gguf_format(name):
    elements, size = GGUF[name]
    node = f'DequantizePacked <format="gguf:{name}", shape=[20, {2 * elements}]>'
    proto = model(f"(uint8[n] x) => (float[?,?] y) {{y = {node} (x)}}", 29)
    check_against_the_standard(proto, {"x": codes(40 * size)})


@pytest.mark.parametrize("word", [2, 12])
@pytest.mark.parametrize("count", [0, 1, 43])
@pytest.mark.parametrize(
    ("attributes", "radix"), [("bits=3", 8), ("bits=4", 16), ("radix=3, group_size=39", 3)]
)
def test_packing_and_unpacking(attributes, radix, count, word):
    nodes = f"""p = Pack <{attributes}, axis=0, output_type={word}> (x)
                y = Unpack <{attributes}, axis=0> (p, count)"""
    proto = model(f"(uint8[n,2] x, int64 count) => (p, y) {{{nodes}}}", 29)
    check_against_the_standard(proto, {"x": codes(count, 2, below=radix), "count": np.array(count)})


def test_blocks_that_do_not_divide_the_axis():
    nodes = """q = QuantizeLinear <axis=1, block_size=3> (x, scale, zero)
               y = DequantizeLinear <axis=1, block_size=3> (q, scale, zero)"""
    inputs = "float[m,n] x, float[m,k] scale, int8[m,k] zero"
    proto = model(f"({inputs}) => (int8[m,n] q, float[m,n] y) {{{nodes}}}")
    feeds = {"x": normal(2, 7), "scale": abs(normal(2, 3)) / 50, "zero": codes(2, 3, dtype=np.int8)}
    compiled = check(proto, feeds)
    with pytest.raises(onnxsmith.OnnxsmithError, match="a scale or a zero point"):
        compiled.run(feeds | {"x": normal(2, 10)})


def test_integer_products_with_a_zero_point_for_each_row_and_column():
    a, b, rows, columns = codes(3, 3), codes(3, 4, dtype=np.int8), codes(3), codes(4, dtype=np.int8)
    graph = "(uint8[m,k] a) => (int32[m,4] y) {y = MatMulInteger(a, b, rows, columns)}"
    compiled = onnxsmith.compile(model(graph, b=b, rows=rows, columns=columns), target="reference")
    want = (a.astype(np.int32) - rows[:, None]) @ (b.astype(np.int32) - columns)
    assert_same(compiled.run({"a": a}), [want])


def test_dynamic_quantisation_of_one_sign_and_of_zeros():
    proto = model("(float[n] x) => (y, scale, zero) {y, scale, zero = DynamicQuantizeLinear(x)}")
    check(proto, *({"x": abs(normal(9)) * factor} for factor in (1, -1, 0)))
