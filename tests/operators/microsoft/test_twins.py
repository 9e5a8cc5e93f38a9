"""onnxruntime's own forms of the standard's operators, and those with the channels last."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.support.layers import Input, Layer, integers, uniform
from tests.support.models import normal

SIZES = {"n": [1, 3], "h": [5, 8]}
CODES = Input("n,h,6,4", np.uint8)
GRID = Input("n,3,2,2", fill=uniform(-1.2, 1.2))
CASES = {
    "ExpandDims": (["n,h", np.int32(-2)], {}),
    "GatherND": (["3,h,2", Input("n,2", np.int32, integers(-3, 2))], {}),
    "GridSample": (["n,2,h,4", GRID], {}),
    "GridSample cubic": (["n,2,h,4", GRID], {"mode": "bicubic", "align_corners": 1}),
    "Pad": (["n,h", np.array([[1, -1, 0, 2]]), np.float32([7])], {}),
    "Range": ([np.int32([2]), Input("1", np.int32, integers(3, 9))], {}),
    "Trilu": (["n,h", np.int64(1)], {"upper": 0}),
    "Unique": ([Input("h", fill=integers(0, 3))], {"outputs": 3}),
    "MatMulInteger16": ([Input("n,h", np.int16), Input("h,2", np.int16)], {}),
    "UnfoldTensor": (["n,h,2"], {"dim": 1, "size": 3, "step": 2}),
    "ConvTransposeWithDynamicPads": (
        ["n,2,h,4", normal(2, 3, 3, 3), Input("4", np.int64, integers(0, 2)), normal(3)],
        {"strides": [2, 2], "output_padding": [1, 0]},
    ),
    "NhwcMaxPool": ([CODES], {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}),
}


@pytest.mark.parametrize("name", CASES)
def test_twin(layer, name):
    inputs, attributes = CASES[name]
    layer(name.split()[0], *inputs, **attributes).check(**SIZES)


def test_gemm_fused_with_an_experimental_activation(layer):
    parameters = {"activation_alpha": 2.0, "activation_beta": 0.5}
    layer("FusedGemm", "n,4", normal(4, 3), activation="ParametricSoftplus", **parameters).check(
        **SIZES
    )


@pytest.mark.parametrize("op", ["MemcpyFromHost", "MemcpyToHost"])
def test_copies_between_devices(op):
    Layer(op, "n,h").check(**SIZES, judge=lambda x: [x])


@pytest.mark.parametrize("channels_last", [0, 1])
def test_qlinear_conv(layer, channels_last):
    x = CODES if channels_last else Input("n,4,h,6", np.uint8)
    weights = (normal(6, 2, 3, 2) * 15).astype(np.int8)
    inputs = x, np.float32(0.03), np.uint8(120), weights, np.float32(0.01), np.int8(0)
    output = np.float32(0.05), np.uint8(99)
    layer("QLinearConv", *inputs, *output, group=2, channels_last=channels_last).check(
        **SIZES, codes=1
    )


def in_torch(function):
    """onnxruntime has these kernels for other processors only."""

    def judge(*images):
        y = function(*(torch.tensor(x).permute(0, 3, 1, 2) for x in images))
        return [y.permute(0, 2, 3, 1).numpy()]

    return judge


def test_convolutions_with_the_channels_last(layer):
    w, bias = normal(5, 4, 3, 2), normal(5)

    def conv(x):
        return functional.conv2d(x, torch.tensor(w), torch.tensor(bias), padding=(1, 0))

    pads = [1, 0, 1, 0]
    plain = layer("NhwcConv", "n,h,6,4", w.transpose(0, 2, 3, 1), bias, pads=pads)
    plain.check(**SIZES, judge=in_torch(conv))
    fused = layer("NhwcFusedConv", "n,h,6,4", w, bias, "n,h,5,5", pads=pads, activation="Relu")
    fused.check(**SIZES, judge=in_torch(lambda x, z: (conv(x) + z).relu()))


@pytest.mark.parametrize(
    ("op", "attributes", "function"),
    [
        ("MaxPool", {"kernel_shape": [2, 3]}, lambda x: functional.max_pool2d(x, (2, 3), 1)),
        ("AveragePool", {"kernel_shape": [2, 3]}, lambda x: functional.avg_pool2d(x, (2, 3), 1)),
        ("GlobalAveragePool", {}, lambda x: functional.adaptive_avg_pool2d(x, 1)),
    ],
)
def test_pools_with_the_channels_last(op, attributes, function):
    pool = Layer(f"com.ms.internal.nhwc.{op}", "n,h,6,4", **attributes)
    pool.check(**SIZES, judge=in_torch(function))


@pytest.mark.parametrize("skip", ["n,h,3,8", "n,1,1,8", "n,8"])
def test_skip_group_norm(layer, skip):
    gamma, beta, bias = (normal(8, seed=seed) for seed in range(3))
    norm = in_torch(
        lambda x: functional.silu(functional.group_norm(x, 2, *map(torch.tensor, (gamma, beta))))
    )

    def judge(x, skip):
        total = x + bias + (skip[:, None, None] if skip.ndim == 2 else skip)
        return [*norm(total), total]

    inputs = "n,h,3,8", gamma, beta, skip, bias
    layer("SkipGroupNorm", *inputs, outputs=2, groups=2, activation=1).check(**SIZES, judge=judge)


def test_group_norm_of_halves_with_the_channels_first(layer):
    gamma, beta = normal(8), normal(8, seed=1)

    def judge(x):
        y = functional.group_norm(torch.tensor(x).float(), 4, *map(torch.tensor, (gamma, beta)))
        return [y.half().numpy()]

    inputs = Input("n,8,h,3", np.float16), gamma, beta
    norm = layer("GroupNorm", *inputs, groups=4, activation=0, channels_last=0)
    norm.check(**SIZES, judge=judge, rtol=1e-3)


def test_fused_biases(layer):
    bias, w = normal(6), normal(4, 6)

    def gelu(x, **options):
        return functional.gelu(torch.tensor(x), **options).numpy()

    layer("BiasSplitGelu", "n,h,6", bias).check(
        **SIZES, judge=lambda x: [(x + bias)[..., :3] * gelu((x + bias)[..., 3:])]
    )
    layer("BiasAdd", "n,h,6", bias, "n,h,6").check(**SIZES, judge=lambda x, y: [x + bias + y])
    layer("GemmFastGelu", "n,h,4", w, bias).check(
        **SIZES, judge=lambda x: [gelu(x @ w + bias, approximate="tanh")]
    )
