"""Normalisations, softmax and its kin, dropout and the losses."""

import numpy as np
import pytest

from tests.support.layers import Input, Layer, integers, uniform

SIZES = {"n": [1, 2, 3], "c": [2, 4, 6], "h": [3, 1, 4], "w": [2, 5, 3]}
POSITIVE = Input("c", fill=uniform(0.5, 2))


@pytest.mark.parametrize(
    ("op", "others", "options"),
    [
        ("BatchNormalization", ["c", "c", "c", POSITIVE], {}),
        ("BatchNormalization", ["c", "c", "c", POSITIVE], {"training_mode": 1, "outputs": 3}),
        ("InstanceNormalization", ["c", "c"], {}),
        ("GroupNormalization", ["c", "c"], {"num_groups": 2}),
        ("LayerNormalization", ["h,w", "w"], {"axis": -2, "outputs": 3}),
        ("RMSNormalization", ["w"], {"version": 23}),
        ("LpNormalization", [], {"axis": 1, "p": 1, "version": 21}),
        ("MeanVarianceNormalization", [], {"axes": [1, 3]}),
        ("LRN", [], {"size": 3, "alpha": 0.5}),
        ("Softmax", [], {"axis": 1}),
        ("LogSoftmax", [], {"axis": -2}),
        ("Hardmax", [], {"axis": 2}),
        ("Gelu", [], {"approximate": "tanh"}),
    ],
)
def test_against_onnxruntime(op, others, options):
    layer = Layer(op, "n,c,h,w", *others, **options).check(**SIZES, atol=1e-4)
    assert layer.run(n=0, c=2, h=0, w=3)[0].shape == (0, 2, 0, 3)


def test_batch_norm_with_wider_statistics():
    def judge(x, scale, bias, mean, variance):
        return [((x - mean) / np.sqrt(variance + 1e-5) * scale + bias).astype(np.float16)]

    layer = Layer("BatchNormalization", Input("n,c", np.float16), "c", "c", "c", POSITIVE)
    layer.check(judge=judge, n=[3], c=[4], rtol=1e-3)


@pytest.mark.parametrize("op", ["LayerNormalization", "InstanceNormalization"])
def test_float16_needs_to_hold_neither_the_count_nor_epsilon(op):
    def judge(x):
        centred = x - x.mean(2, np.float64, keepdims=True)
        return [(centred / (centred.std(2, keepdims=True) + 1e-6)).astype(np.float16)]

    x = Input("1,1,l", np.float16, uniform(0, 900))
    layer = Layer(op, x, np.float16([1]), np.float16([0]), epsilon=1e-12)
    layer.check(judge=judge, l=[1, 70000], atol=2e-3)


def test_a_large_average_in_float16():
    layer = Layer("GlobalAveragePool", Input("1,1,l", np.float16, uniform(2, 2)))
    assert layer.run(l=70000)[0].item() == 2


def test_lrn_of_even_size_reaches_further_forward():
    def judge(x):
        squares = np.pad(x * x, [(0, 0), (0, 1), (0, 0)])
        return [x / (1 + squares[:, :-1] + squares[:, 1:])]

    Layer("LRN", "n,c,w", size=2, alpha=2.0, beta=1.0).check(judge=judge, **SIZES)


def test_log_softmax_keeps_the_digits_of_a_result_near_zero():
    (y,) = Layer("LogSoftmax", np.float32([[18, 0, 0], [1, 1, -np.inf]])).run()
    np.testing.assert_allclose(y[:, 0], -np.log1p([2 * np.exp(-18), 1]), rtol=1e-5)


def test_dropout_trains_only_when_told_at_run_time():
    training = Input("", bool, lambda rng, shape, sizes: sizes["train"])
    layer = Layer("Dropout", "n", np.float32(0.25), training, seed=1, outputs=2)
    layer.check(n=[5], train=[0])
    feeds = layer.feeds(n=4000, train=1)
    y, kept = layer.compiled.run(feeds)
    assert abs(kept.mean() - 0.75) < 0.03
    np.testing.assert_allclose(y, feeds["in0"] * kept / 0.75, rtol=1e-6)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("weight", [None, Input("4", fill=uniform(0.5, 2))])
def test_cross_entropy(reduction, weight):
    labels = Input("n,w", np.int64, integers(-1, 3))
    options = {"reduction": reduction, "ignore_index": -1, "outputs": 2}
    inputs = ["n,4,w", labels] + ([weight] if weight else [])
    Layer("SoftmaxCrossEntropyLoss", *inputs, **options).check(n=[2, 3], w=[5, 4])
