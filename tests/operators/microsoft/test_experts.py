"""Mixtures of experts, against onnxruntime."""

import numpy as np
import pytest

from tests.support.layers import Input, integers
from tests.support.models import normal

EXPERTS, WIDTH, INNER = 4, 32, 64
SWIGLU = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "activation_alpha": 1.702,
    "activation_beta": 1.0,
    "swiglu_limit": 0.7,
}


def codes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"k": 2, "activation_type": "gelu"},
        {"k": 4, "activation_type": "silu", "normalize_routing_weights": 1},
        {"k": 2, "normalize_routing_weights": 1, **SWIGLU},
    ],
)
def test_moe(layer, attributes):
    inner = INNER * (1 + ("swiglu_fusion" in attributes))
    up = normal(EXPERTS, inner, WIDTH) / 6, normal(EXPERTS, inner)
    down = normal(EXPERTS, WIDTH, INNER) / 8, normal(EXPERTS, WIDTH)
    with_ties = Input("n,4", fill=integers(-2, 2))
    layer("MoE", "1,n,32", with_ties, *up, *down, **attributes).check(n=[1, 2, 19])


@pytest.mark.parametrize(
    ("bits", "block", "has_zeros", "normalise", "own_shares"),
    [
        (4, 0, False, 0, False),
        (8, 0, True, 1, True),
        (4, 0, True, 1, False),
        (4, 16, True, 0, True),
        (2, 0, False, 1, False),
    ],
)
def test_qmoe(layer, bits, block, has_zeros, normalise, own_shares):
    def quantised(columns, depth):
        shape = (EXPERTS, columns, depth // block) if block else (EXPERTS, columns)
        scales = (1 + abs(normal(*shape))) / 2 ** (bits + 2)
        zeros = codes(*shape[:-1], -(-shape[-1] * bits // 8)) if has_zeros else None
        return codes(EXPERTS, columns, depth * bits // 8), scales, normal(EXPERTS, columns), zeros

    (*up, up_zeros), (*down, down_zeros) = quantised(2 * INNER, WIDTH), quantised(WIDTH, INNER)
    shares = Input("n,4", fill=integers(1, 5)) if own_shares else None
    inputs = "n,32", "n,4", *up, *down, None, None, None, up_zeros, down_zeros, None, shares
    attributes = SWIGLU | {"k": 2, "normalize_routing_weights": normalise}
    attributes |= {"block_size": block} if block else {}
    layer("QMoE", *inputs, expert_weight_bits=bits, **attributes).check(n=[1, 9], atol=1e-4)


def test_group_router(layer):
    groups = {"n_group": 4, "topk_group": 2}
    layer("MoEGroupRouter", "2,n,16", normal(16) / 4, top_k=3, **groups).check(n=[1, 6])
    layer("MoEGroupRouter", "n,16", normal(16), top_k=3, outputs=[1, 2]).check(n=[1, 6])
