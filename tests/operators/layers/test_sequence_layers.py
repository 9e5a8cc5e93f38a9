"""Attention and recurrent layers at symbolic sizes."""

import numpy as np
import pytest

from onnxsmith.errors import InputError
from tests.support.layers import Input, Layer, integers, uniform
from tests.support.models import normal

STEPS = {"t": [1, 4, 7], "n": [2, 1, 3]}
CACHE = {"n": [1, 2, 2], "q": [3, 1, 4], "p": [0, 5, 2], "t": [3, 6, 6]}


@pytest.mark.parametrize("options", [{}, {"is_causal": 1}, {"softcap": 2.0, "scale": 0.7}])
@pytest.mark.parametrize("mask", [None, "n,1,q,t", Input("q,t", bool, integers(0, 5))])
def test_attention_with_a_cache(mask, options):
    inputs = "n,q,16", "n,q,8", "n,q,6", mask, "n,2,p,4", "n,2,p,3"
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    Layer("Attention", *inputs, outputs=3, version=23, **heads, **options).check(**CACHE)


def test_attention_with_symbolic_heads():
    layer = Layer("Attention", "1,h,q,d", "1,g,k,d", "1,g,k,e", version=23)
    layer.check(h=[2, 6], g=[2, 3], q=[3, 1], k=[2, 5], d=[4, 3], e=[2, 7])
    assert not layer.run(h=2, g=1, q=3, k=0, d=4, e=2)[0].any()


@pytest.mark.parametrize("options", [{}, {"interleaved": 1}])
def test_partial_rotary_embedding(options):
    inputs = "n,t,12", normal(9, 2), normal(9, 2, seed=1), Input("n,t", np.int64, integers(0, 8))
    layer = Layer(
        "RotaryEmbedding", *inputs, num_heads=2, rotary_embedding_dim=4, version=23, **options
    )
    layer.check(**STEPS)


def test_linear_attention_with_the_gated_delta_rule():
    def judge(query, key, value, state, decay, beta):
        reads = np.empty_like(value)
        for t in range(len(query[0])):
            state = np.exp(decay[:, t, None, None]) * state
            error = value[:, t] - np.einsum("nk,nhkv->nv", key[:, t], state)
            state = state + np.einsum("nk,nv->nkv", key[:, t], beta[:, t] * error)[:, None]
            reads[:, t] = np.einsum("nk,nhkv->nv", query[:, t], state) / 2
        return [reads, state]

    inputs = "n,t,4", "n,t,4", "n,t,3", "n,1,4,3", Input("n,t,1", fill=uniform(-2, 0)), "n,t,1"
    layer = Layer("LinearAttention", *inputs, q_num_heads=1, kv_num_heads=1, outputs=2, version=29)
    layer.check(judge=judge, n=[2, 1, 3], t=[0, 1, 4])


def recurrent(op, lengths=None, direction="bidirectional", peepholes=False, **options):
    count, gates = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    weights = [normal(count, 3 * gates, size) / 2 for size in (5, 3)]
    states = [f"{count},n,3"] * (2 if op == "LSTM" else 1)
    inputs = ["t,n,5", *weights, normal(count, 6 * gates), lengths, *states]
    inputs += [normal(count, 9)] if peepholes else []
    return Layer(
        op, *inputs, hidden_size=3, direction=direction, outputs=1 + len(states), **options
    )


@pytest.mark.parametrize("lengths", [None, Input("n", np.int32, integers(0, "t"))])
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("RNN", {}),
        ("RNN", {"activations": ["Relu", "Softsign"], "clip": 0.8}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "direction": "reverse", "clip": 0.8}),
        ("LSTM", {}),
        ("LSTM", {"peepholes": True, "clip": 0.8}),
        ("LSTM", {"input_forget": 1, "direction": "forward"}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Tanh", "LeakyRelu", "Sigmoid", "Affine", "Elu"],
                "activation_alpha": [0.3, 0.1, 0.5, 0.7],
                "activation_beta": [0.4, 0.2],
            },
        ),
    ],
)
def test_recurrent_layers(op, options, lengths):
    recurrent(op, lengths, **options).check(**STEPS)


def test_no_steps_leave_the_state_as_it_was():
    layer = recurrent("LSTM")
    feeds = layer.feeds(t=0, n=2)
    every, hidden, _ = layer.compiled.run(feeds)
    assert every.shape == (0, 2, 2, 3)
    assert np.array_equal(hidden, feeds["in5"])


def test_a_length_beyond_the_steps_is_refused():
    with pytest.raises(InputError, match="sequence length is out of range"):
        recurrent("GRU", Input("n", np.int32, integers(5, 5))).run(t=4, n=2)
