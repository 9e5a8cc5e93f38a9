"""Convolutions and pools at symbolic sizes."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from onnxsmith.errors import InputError, ModelError
from tests.support.layers import Input, Layer, integers, uniform
from tests.support.models import normal

IMAGES = {"n": [1, 2, 3, 1], "h": [7, 8, 9, 12], "w": [9, 10, 5, 6]}
WINDOWS = [
    {},
    {"strides": [2, 3], "pads": [1, 0, 2, 1]},
    {"strides": [2, 1], "auto_pad": "SAME_UPPER"},
    {"strides": [3, 2], "auto_pad": "SAME_LOWER"},
    {"strides": [2, 2], "auto_pad": "VALID"},
    {"dilations": [2, 3], "pads": [1, 1, 1, 1], "strides": [2, 1]},
]


@pytest.mark.parametrize("window", [*WINDOWS, {"strides": [4, 3], "auto_pad": "SAME_UPPER"}])
def test_conv(window):
    layer = Layer("Conv", "n,4,h,w", normal(6, 2, 3, 2), normal(6), group=2, **window)
    assert layer.check(**IMAGES).run(n=0, h=8, w=8)[0].shape[:2] == (0, 6)


def test_conv_with_symbolic_weights():
    Layer("Conv", "n,c,l", "m,c,k", "m").check(n=[1, 2], c=[3, 1], l=[5, 9], m=[2, 4], k=[5, 2])


@pytest.mark.parametrize(
    "window",
    [
        *WINDOWS,
        {"strides": [2, 3], "output_padding": [1, 2], "pads": [0, 1, 0, 1]},
        {"strides": [2, 2], "output_padding": [1, 1], "auto_pad": "SAME_UPPER"},
    ],
)
def test_conv_transpose(window):
    weights = normal(4, 3, 3, 2), normal(6)
    Layer("ConvTranspose", "n,4,h,w", *weights, group=2, **window).check(**IMAGES)


@pytest.mark.parametrize("auto_pad", ["NOTSET", "SAME_UPPER", "SAME_LOWER"])
def test_conv_transpose_to_a_given_shape(auto_pad):
    window = {"strides": [2], "output_shape": [10], "auto_pad": auto_pad}
    Layer("ConvTranspose", "1,2,l", normal(2, 3, 3), **window).check(l=[5, 6])


def test_integer_convolutions():
    rng = np.random.default_rng(0)
    x, w = Input("n,4,h,w", np.uint8), rng.integers(-60, 60, (6, 2, 3, 3), np.int8)
    window = {"group": 2, "pads": [1, 2, 0, 1], "strides": [2, 1]}
    Layer("ConvInteger", x, w.view(np.uint8), np.uint8(120), np.uint8(3), **window).check(**IMAGES)
    scales = rng.uniform(0.01, 0.02, 6).astype(np.float32)
    inputs = x, np.float32(0.1), np.uint8(120), w, scales, np.zeros(6, np.int8)
    bias = rng.integers(-999, 999, 6, np.int32)
    Layer("QLinearConv", *inputs, np.float32(0.3), np.uint8(99), bias, **window).check(**IMAGES)


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("MaxPool", {"outputs": 2}),
        ("MaxPool", {"outputs": 2, "storage_order": 1}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {"p": 3}),
    ],
)
def test_pools(op, options, window, ceil_mode):
    layer = Layer(op, "n,2,h,w", kernel_shape=[3, 2], ceil_mode=ceil_mode, **window, **options)
    # In this case onnxruntime departs from the standard's own test.
    disputed = ceil_mode and "dilations" in window and "count_include_pad" in options
    standard = ReferenceEvaluator(layer.model).run
    layer.check(judge=(lambda x: standard(None, {"in0": x})) if disputed else None, **IMAGES)


def test_max_pool_never_points_into_the_padding():
    lowest = Input("1,2,l", np.int8, integers(-128, -128))
    values, places = Layer("MaxPool", lowest, kernel_shape=[2], pads=[1, 1], outputs=2).run(l=3)
    assert (values == -128).all()
    assert places.tolist() == [[[0, 0, 1, 2], [3, 3, 4, 5]]]


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pools(op):
    Layer(op, "n,3,h,w", version=21).check(**IMAGES)


@pytest.mark.parametrize(
    ("window", "size"),
    [
        ({"auto_pad": "SAME_UPPER"}, "(l + 1)//2"),
        ({"ceil_mode": 1}, "l//2"),
        ({"ceil_mode": 1, "pads": [1, 1]}, "l//2 + 1"),
    ],
)
def test_sizes_stay_simple(window, size):
    layer = Layer("MaxPool", "1,1,l", kernel_shape=[3], strides=[2], **window)
    assert str(layer.compiled.outputs[0].shape[2]) == size


def test_max_unpool():
    places = Input("n,2,l", np.int64, lambda rng, shape, _: 2 * rng.permutation(np.prod(shape)))
    Layer("MaxUnpool", "n,2,l", places, kernel_shape=[2], strides=[2]).check(n=[1, 2], l=[3, 4])


def test_col2im():
    window = {"strides": [2, 1], "pads": [1, 0, 1, 2], "dilations": [1, 2]}
    Layer("Col2Im", "n,r,15", np.array([5, 5]), np.array([3, 2]), **window).check(
        n=[1, 2], r=[6, 18]
    )


def test_deform_conv():
    offset = Input("n,24,h,w", fill=uniform(-3, 3))
    inputs = "n,4,h,w", normal(6, 2, 3, 2), offset, normal(6), "n,12,h,w"
    Layer("DeformConv", *inputs, group=2, offset_group=2, pads=[1, 0, 1, 1]).check(**IMAGES)


@pytest.mark.parametrize("channels", ["3", "c"])
def test_causal_conv(channels):
    def judge(x, w, bias, past):
        joined, length = np.concatenate([past, x], 2), x.shape[2]
        y = sum(joined[..., 2 * j : 2 * j + length] * w[..., j] for j in range(3)) + bias[:, None]
        return [y / (1 + np.exp(-y)), joined[..., length:]]

    inputs = f"n,{channels},l", f"{channels},1,3", channels, f"n,{channels},4"
    layer = Layer(
        "CausalConvWithState", *inputs, dilation=2, activation="silu", outputs=2, version=29
    )
    layer.check(judge=judge, n=[1, 2, 2], c=[2, 3, 4], l=[0, 1, 7])


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"strides": [1]}, "strides needs 2 values"),
        ({"dilations": [0, 1]}, "dilations must be at least 1"),
        ({"auto_pad": "SAME"}, "auto_pad must be one of"),
        ({"group": 2}, "4 channels do not suit"),
        ({"kernel_shape": [2, 2]}, "the kernel has shape"),
    ],
)
def test_invalid_convolutions_are_refused(attributes, cause):
    with pytest.raises(ModelError, match=cause):
        Layer("Conv", "n,4,h,w", normal(2, 4, 3, 3), **attributes)


def test_an_image_smaller_than_the_kernel_is_refused():
    with pytest.raises(InputError, match="does not fit"):
        Layer("Conv", "1,1,l", normal(1, 1, 5)).run(l=2)
