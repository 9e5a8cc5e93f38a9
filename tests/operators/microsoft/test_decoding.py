"""Caches of full size, linear attention, and what follows a decoder."""

import numpy as np
import pytest
import torch

from tests.support.layers import Input, integers, uniform
from tests.support.models import normal

SIZES = {"n": [1, 2], "s": [5, 1]}


def small(shape):
    return Input(shape, fill=uniform(-0.4, 0.4))


@pytest.mark.parametrize(
    ("x", "past", "attributes"),
    [
        ("n,6,s", None, {"activation": "silu"}),
        ("n,s,2,3", "n,4,2,3", {"channels_last": 1, "dilation": 2}),
    ],
)
def test_causal_conv(layer, x, past, attributes):
    inputs = x, normal(6, 1, 3), normal(6), past
    layer("CausalConvWithState", *inputs, outputs=2, **attributes).check(**SIZES)


@pytest.mark.parametrize(("queries", "keys", "values"), [(4, 2, 2), (2, 2, 4), (4, 2, 4)])
def test_linear_attention(layer, queries, keys, values):
    inputs = f"n,s,{3 * queries}", small(f"n,s,{3 * keys}"), f"n,s,{5 * values}"
    rest = f"n,{values},3,5", small(f"n,s,{values}"), small(f"n,s,{values}")
    heads = {"q_num_heads": queries, "kv_num_heads": values}
    layer("LinearAttention", *inputs, *rest, outputs=2, **heads).check(**SIZES)


@pytest.mark.parametrize(
    ("tokens", "qkv", "decay", "attributes"),
    [
        ("n,s", ["n,s,2,3", "n,s,2,3", "n,s,4,5"], "n,s,4", {"gate_activation": "softplus"}),
        ("6", ["6,32", None, None], "6,4,3", {"gate_activation": "kda", "scale": 0.3}),
    ],
)
def test_gated_delta_net(layer, tokens, qkv, decay, attributes):
    inputs = *qkv, None, decay, f"{tokens},4", "n,4,5,3", normal(4), normal(4, seed=1)
    attributes = attributes | {"qk_l2_norm": 1, "beta_activation": "sigmoid"}
    layer("GatedDeltaNet", *inputs, outputs=2, **attributes).check(**SIZES)


@pytest.mark.parametrize("has_beams", [False, True])
def test_one_step_over_caches_of_full_size(layer, has_beams):
    held = Input("1", np.int32, lambda rng, shape, sizes: sizes["t"] - 1)
    beams = [np.int32([2]), Input("2,2,6", np.int32, integers(0, 1))] if has_beams else [None] * 2
    inputs = *["4,1,8"] * 3, None, "1,2,1,t", "4,2,6,4", "4,2,6,4", held, *beams, normal(24)
    step = layer(
        "DecoderMaskedMultiHeadAttention",
        *inputs,
        outputs=3,
        num_heads=2,
        past_present_share_buffer=1,
    )
    step.check(t=[1, 4, 6])


def test_one_step_across_to_an_encoder(layer):
    inputs = "n,1,8", "n,2,s,4", "n,2,s,4", Input("n,s", np.int32, integers(0, 1))
    layer("DecoderMaskedMultiHeadAttention", *inputs, num_heads=2).check(**SIZES)


def test_sparse_attention(layer):
    """onnxruntime runs it only in place, so PyTorch judges it."""
    masks = np.array([[[1, 0, 0], [0, 1, 0], [1, 0, 1]], [[1, 0, 0], [1, 1, 0], [0, 1, 1]]], bool)
    starts, columns = (
        np.int32([[0, 1, 2, 4], [0, 1, 3, 5]]),
        np.int32([[0, 1, 0, 2, -1], [0, 0, 1, 1, 2]]),
    )

    def judge(query, key, value, past_key, past_value, total, _):
        total, length = total.item(), query.shape[1]
        query, key, value = (
            x.reshape(1, length, -1, 8).swapaxes(1, 2) for x in (query, key, value)
        )
        key, value = (
            np.concatenate([past[:, :, : total - length], x], 2).repeat(2, 1)
            for past, x in ((past_key, key), (past_value, value))
        )
        visible = np.tril(masks.repeat(16, 1).repeat(16, 2))[
            [0, 1, 0, 1], total - length : total, :total
        ]
        y = torch.nn.functional.scaled_dot_product_attention(
            *map(torch.tensor, (query, key, value, visible))
        )
        return [y.numpy().swapaxes(1, 2).reshape(1, length, 32)]

    total = Input("1", np.int32, lambda rng, shape, sizes: sizes["t"])
    inputs = "1,s,32", "1,s,16", "1,s,16", "1,2,48,8", "1,2,48,8", starts, columns, total, total
    attention = layer("SparseAttention", *inputs, num_heads=4, kv_num_heads=2, sparse_block_size=16)
    attention.check(judge=judge, s=[40, 1], t=[40, 35])


@pytest.mark.parametrize("both_ways", [0, 1])
def test_relative_position_bias(layer, both_ways):
    table = normal(3, 32)

    def judge(length, _):
        """By the formula of the T5 paper's code."""
        ahead = np.arange(length)[None] - np.arange(length)[:, None]
        distance, count = (abs(ahead), 16) if both_ways else (np.maximum(-ahead, 0), 32)
        near = count // 2
        far = near + np.log2(np.maximum(distance, 1) / near) / np.log2(128 / near) * near
        bucket = np.where(distance < near, distance, np.minimum(far.astype(int), count - 1))
        return [table[None, :, bucket + 16 * both_ways * (ahead > 0)]]

    length = Input("", np.int64, lambda rng, shape, sizes: sizes["s"])
    inputs = table.reshape(32, 3), length, length
    bias = layer("RelativePositionBias", *inputs, max_distance=128, is_bidirectional=both_ways)
    bias.check(judge=judge, s=[1, 140])


@pytest.mark.parametrize("size", [1, 3])
def test_repeated_ngrams_are_banned(layer, size):
    tokens = Input("2,s", np.int64, integers(0, 2))
    layer("NGramRepeatBlock", tokens, "2,5", ngram_size=size).check(s=[1, 2, 3, 14])


def test_dynamic_time_warping(layer):
    with_ties = Input("1,n,s", fill=integers(-2, 2))
    layer("DynamicTimeWarping", with_ties).check(n=[1, 1, 6, 5, 9], s=[1, 4, 1, 12, 7])
