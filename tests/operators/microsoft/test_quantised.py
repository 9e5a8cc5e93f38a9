"""The operators of quantised models, against onnxruntime."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.layers import Input, integers
from tests.support.models import generator, normal

SIZES = {"n": [1, 2, 3], "s": [5, 1, 4]}
BYTES = Input("n,s,8", np.uint8)
IN, OUT = (np.float32(0.031), np.uint8(120)), (np.float32(0.047), np.uint8(99))


def codes(*shape, dtype=np.uint8, low=0, high=256):
    return generator(shape).integers(low, high, shape).astype(dtype)


def weights(*shape):
    """Seven bits, which onnxruntime multiplies without saturating on any processor."""
    return codes(*shape, dtype=np.int8, low=-64, high=64)


def scales(*shape):
    return (1 + abs(normal(*shape))) / 100


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", [None, "packed"])
def test_matmul_nbits(layer, bits, zeros):
    zeros = zeros and codes(5, -(-3 * bits // 8))
    inputs = "n,s,40", codes(5, 3, 2 * bits), scales(5, 3), zeros, None, normal(5)
    layer("MatMulNBits", *inputs, K=40, N=5, bits=bits, block_size=16).check(**SIZES, atol=1e-4)


@pytest.mark.parametrize(
    ("zeros", "groups"), [(normal(15) + 8, None), (None, codes(48, dtype=np.int32, high=3))]
)
def test_matmul_nbits_with_float_zeros_or_a_group_for_each_row(layer, zeros, groups):
    inputs = "n,48", codes(5, 3, 8), scales(15), zeros, groups
    layer("MatMulNBits", *inputs, K=48, N=5, block_size=16).check(**SIZES)


@pytest.mark.parametrize("quant_type", [0, 1])
def test_matmul_bnb4_with_blocks_that_span_rows(layer, quant_type):
    attributes = {"K": 21, "N": 5, "block_size": 16, "quant_type": quant_type}
    layer("MatMulBnb4", "n,s,21", codes(53), scales(7) * 100, **attributes).check(**SIZES)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_from_packed_blocks(layer, bits, has_zeros):
    zeros = codes(7, -(-3 * bits // 8)) if has_zeros else None
    inputs = codes(7, 6 * bits), Input("n,s", np.int64, integers(-9, 8)), scales(7, 3), zeros
    layer("GatherBlockQuantized", *inputs, bits=bits, block_size=16).check(**SIZES)


@pytest.mark.parametrize("axis", [0, 1])
def test_gather_from_four_bit_blocks(layer, axis):
    data, zeros = (codes(6, size, dtype=ml_dtypes.int4, low=-8, high=8) for size in (40, 3))
    inputs = data, Input("n,s", np.int32, integers(-6, 5)), scales(6, 3), zeros
    layer("GatherBlockQuantized", *inputs, gather_axis=axis, block_size=16).check(**SIZES)


def test_quantize_and_dequantize(layer):
    parameters = scales(8), codes(8, dtype=np.int16)
    layer("QuantizeLinear", "n,s,8", *parameters, axis=2).check(**SIZES)
    layer("DequantizeLinear", Input("n,8", np.int16), *parameters).check(**SIZES)


@pytest.mark.parametrize("result", [(), (np.float32(0.4), np.uint8(128))])
def test_qgemm(layer, result):
    b = weights(3, 8), scales(3), np.zeros(3, np.int8), codes(3, dtype=np.int32)
    built = layer("QGemm", Input("n,8", np.uint8), *IN, *b, *result, transB=1, alpha=0.5)
    built.check(**SIZES)


def test_products_that_give_floats(layer):
    b, scale, zero, bias = weights(8, 3), scales(3), weights(3) // 8, normal(3)
    layer("DynamicQuantizeMatMul", "n,s,8", b, scale, zero, bias).check(**SIZES)
    layer("MatMulIntegerToFloat", BYTES, b, IN[0], scale, IN[1], zero, bias).check(**SIZES)


def test_dynamic_quantize_lstm(layer):
    inputs = "s,n,5", weights(2, 5, 12), weights(2, 3, 12), normal(2, 24), None, None, None, None
    parameters = scales(2, 12) / 2, np.zeros((2, 12), np.int8), scales(2) / 2, np.int8([0, 0])
    options = {"hidden_size": 3, "direction": "bidirectional", "outputs": 3}
    # onnxruntime rounds the activations to eight bits.
    layer("DynamicQuantizeLSTM", *inputs, *parameters, **options).check(**SIZES, atol=0.03)


@pytest.mark.parametrize("has_segments", [False, True])
def test_quantised_embeddings(layer, has_segments):
    words, flags = Input("n,s", np.int32, integers(0, 9)), Input("n,s", np.int32, integers(0, 1))
    tables = [codes(10, 8), codes(6, 8), codes(2, 8), codes(8), codes(8)[::-1]]
    inputs = [words, flags, *tables, flags, *scales(5), *codes(5)]
    for index in () if has_segments else (1, 4, 10, 15):
        inputs[index] = None
    layer("QEmbedLayerNormalization", *inputs, outputs=2).check(**SIZES)


def test_qattention(layer):
    mask = Input("n", np.int32, integers(1, "s"))
    inputs = BYTES, weights(8, 24), normal(24), IN[0], scales(24) / 4, mask, IN[1], np.int8(0)
    layer("QAttention", *inputs, num_heads=2).check(**SIZES)


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("QLinearAdd", [BYTES, *IN, Input("8", np.uint8), *OUT, *OUT], {}),
        ("QLinearMul", [BYTES, *IN, BYTES, *IN, *OUT], {}),
        ("QLinearSigmoid", [BYTES, *IN, np.float32(1 / 256), np.uint8(0)], {}),
        ("QLinearLeakyRelu", [BYTES, *IN, *OUT], {"alpha": 0.2}),
        ("QLinearConcat", [*OUT, BYTES, *IN, BYTES, *OUT], {"axis": 1}),
        ("QLinearAveragePool", [BYTES, *IN, *OUT], {"kernel_shape": [3], "pads": [1, 1]}),
        ("QLinearAveragePool", [BYTES, *IN, *OUT], {"kernel_shape": [1], "channels_last": 1}),
        ("QLinearGlobalAveragePool", [BYTES, *IN, *OUT], {"channels_last": 1}),
        ("QLinearWhere", [Input("8", bool, integers(0, 1)), BYTES, *IN, BYTES, *OUT, *OUT], {}),
    ],
)
def test_qlinear_operators(layer, op, inputs, options):
    layer(op, *inputs, **options).check(**SIZES, codes=1)


@pytest.mark.parametrize("version", [11, 13])
def test_qlinear_softmax(layer, version):
    inputs = BYTES, *IN, np.float32(1 / 256), np.uint8(0)
    layer("QLinearSoftmax", *inputs, axis=1, opset=version).check(**SIZES, codes=1)
