"""A QDQ model becomes layers with fake quantisation, which can be trained."""

import numpy as np
import pytest
import torch

import onnxsmith
from tests.support.models import model, normal


@pytest.mark.parametrize(
    ("node", "x", "y", "w", "b", "layer"),
    [
        (
            "h = Conv<pads=[1,1,1,1], group=2>(x, w, b)",
            (2, 8, 5, 5),
            "2,16,5,5",
            (16, 4, 3, 3),
            16,
            "Conv2d",
        ),
        (
            "h = ConvTranspose<strides=[2]>(x, w, b)",
            (2, 8, 5),
            "2,16,11",
            (8, 16, 3),
            16,
            "ConvTranspose1d",
        ),
        ("h = Gemm<transB=1>(x, w, b)", (3, 20), "3,300", (300, 20), 300, "Linear"),
        ("m = MatMul(x, w)  h = Add(m, b)", (2, 3, 20), "2,3,30", (20, 30), 30, "Linear"),
    ],
)
@pytest.mark.parametrize("per_tensor", [False, True])
def test_a_quantised_layer_is_a_layer(export, node, x, y, w, b, layer, per_tensor):
    text = f"(float{list(x)} x) => (float[{y}] y) {{{node}  y = Relu(h)}}"
    proto, feeds = model(text, w=normal(*w), b=normal(b)), {"x": normal(*x)}
    options = {"per_tensor": per_tensor, "activations": "static", "target": "reference"}
    # The test's input goes beyond the range of the samples, so that some of it is clipped.
    result = export(onnxsmith.quantize(proto, samples=[{"x": feeds["x"] / 2}], **options), feeds)
    (found,) = (m for m in result.module.modules() if isinstance(m, getattr(torch.nn, layer)))
    assert set(result.module.parameters()) == {found.weight, found.bias}


def test_training_moves_the_weights_of_every_layer_between_their_codes(export):
    text = "(float[n,20] x) => (float[n,20] y) {h = MatMul(x, v)  r = Relu(h)  y = MatMul(r, w)}"
    proto = model(text, v=normal(20, 20) / 4, w=normal(20, 20) / 4)
    feeds, options = {"x": normal(64, 20)}, {"activations": "static", "target": "reference"}
    module = export(onnxsmith.quantize(proto, samples=[feeds], **options)).module.train()
    x, optimiser = torch.from_numpy(feeds["x"]), torch.optim.SGD(module.parameters(), 0.2)
    losses = []
    for _ in range(20):
        optimiser.zero_grad()
        losses.append(module(x).square().mean())
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 2
    for layer in (m for m in module.modules() if isinstance(m, torch.nn.Linear)):
        assert layer.weight.grad.any()
        steps = layer.weight_quantizer(layer.weight) / layer.weight_quantizer.scale
        torch.testing.assert_close(steps, steps.round())


def test_float_weights_behind_a_pair_stay_parameters(export):
    text = """(float[2,40] x) => (float[2,40] y) {
        q = QuantizeLinear(w, s, z)  d = DequantizeLinear(q, s, z)  y = MatMul(x, d)}"""
    proto = model(text, w=(w := normal(40, 40)), s=np.float32(0.3), z=np.int8(0))
    (weight,) = export(proto, {"x": normal(2, 40)}).module.parameters()
    np.testing.assert_array_equal(weight.detach().T, w)


@pytest.mark.parametrize("layer", ["Gather(w, i)", "Gemm<transB=1>(a, w)"])
def test_a_mask_that_a_layer_reads_too(export, layer):
    text = f"""(float[20,20] x, int64[20] i) => (float[20,20] y) {{
        a = Add(x, w)  e = {layer}  y = Max(a, e)}}"""
    proto = model(text, w=np.triu(np.full((20, 20), -1e4, np.float32)))
    export(proto, {"x": normal(20, 20), "i": np.arange(20)})
