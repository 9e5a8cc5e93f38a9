"""The gates, norms and mixers of recent language models, against onnxruntime."""

import numpy as np
import pytest

from tests.support.layers import Input, integers
from tests.support.models import normal

SIZES = {"n": [1, 2], "s": [5, 1]}
STREAMS, SCALES = "n,s,3,4", [normal(3, 4, seed=seed) for seed in range(3)]
CASES = {
    "GatedAdd": (["n,s,4", "n,s,4", "n,s,1"], {}),
    "ScaledSiLU": (["n,s"], {"alpha": 0.4}),
    "ScaledSiLU by an input": (["n,s", np.float16(3)], {}),
    "GatedRMSNorm": (["n,s,12", normal(4), "n,s,12"], {}),
    "GatedRMSNorm with a sigmoid": (["n,4", normal(4), "n,4"], {"activation": "sigmoid"}),
    "LinearAttentionGate": (["n,s,3", normal(3), normal(3, seed=1), "n,s,3"], {"outputs": 2}),
    "EngramGate": ([STREAMS, STREAMS, "n,s,4", *SCALES], {"outputs": 2}),
    "BranchwiseRMSNorm": ([STREAMS, normal(4)], {}),
    "BranchwiseRMSNorm flat": (["n,s,12", normal(12)], {"num_branches": 3}),
    "HyperConnectionPreMix": ([STREAMS, "n,s,3"], {"reduction_scale": 0.5}),
    "HyperConnectionPreMix flat": (["n,s,12", "n,s,12"], {"num_branches": 3}),
    "HyperConnectionPostMix": ([STREAMS, "n,s,4", "n,s,3,1", "n,s,3,3"], {}),
    "HyperConnectionPostMix flat": (["n,s,12", "n,s,4", "n,s,3"], {"num_branches": 3}),
}


@pytest.mark.parametrize("name", CASES)
def test_gate(layer, name):
    inputs, attributes = CASES[name]
    layer(name.split()[0], *inputs, **attributes).check(**SIZES)


@pytest.mark.parametrize(("x", "positions"), [("n,2,s,16", "n,s"), ("n,s,32", "1")])
def test_a_rotary_cache_may_be_wider_than_the_part_that_turns(layer, x, positions):
    inputs = x, Input(positions, np.int64, integers(0, 3)), normal(9, 8), normal(9, 8, seed=1)
    layer("RotaryEmbedding", *inputs, num_heads=2, rotary_embedding_dim=8).check(**SIZES)


@pytest.mark.parametrize(
    ("x", "attributes"),
    [
        ("n,2,s,16", {"scale": 0.5}),
        ("n,s,32", {"mrope_layout": 1, "interleaved": 1, "num_heads": 2}),
        ("n,s,40", {"mrope_layout": 1, "num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_multimodal_rotary(layer, x, attributes):
    inputs = x, Input("3,n,s", np.int64, integers(0, 8)), normal(9, 8), normal(9, 8, seed=1)
    layer("MRotaryEmbedding", *inputs, mrope_section=[5, 2, 1], **attributes).check(**SIZES)
