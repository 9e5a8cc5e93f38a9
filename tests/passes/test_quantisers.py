"""Quantisation that a model spells out becomes the same composites as the operators."""

import numpy as np
import pytest

from onnxsmith.passes import optimise, recognise
from tests.support.models import model, normal
from tests.support.passes import only, rewritten, scalars, work

SPELT_OUT = """(float[3,40] x) => (float[3,40] y) {
    a = Div(x, step)  b = Round(a)  c = Add(b, zero)  d = Clip(c, low, high)  q = Cast<to=2>(d)
    e = Cast<to=1>(q)  f = Sub(e, zero)  g = Mul(step, f)
    wide = Cast<to=1>(codes)  w = Mul(wide, scales)  y = MatMul(g, w)}"""


def spelt_out(high=255):
    weights = {"codes": (normal(40, 40) * 20).astype(np.int8), "scales": normal(40) / 50}
    return model(SPELT_OUT, **weights, **scalars(step=0.02, zero=100, low=0, high=high))


@pytest.mark.parametrize(("high", "quantisers"), [(255, 1), (127, 0)])
def test_only_a_clamp_to_the_limits_of_the_codes_is_a_quantiser(high, quantisers):
    found = work(rewritten(recognise, spelt_out(high), x=normal(3, 40)))
    assert (found["quantize"], found["dequantize"], found["round"]) == (
        quantisers,
        1,
        1 - quantisers,
    )


def test_a_spelt_out_product_runs_in_integers():
    graph = rewritten(optimise, spelt_out(), x=normal(3, 40))
    assert only(graph, "matmul").dtype == np.int32
