"""Whole networks: the modules that are rebuilt, and what torch can then do with them."""

import copy
import math
import re

import numpy as np
import pytest
import torch
from torch import nn

from tests.support.exported import from_torch
from tests.support.models import assert_same, model, normal, run_onnxruntime


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(8, 8) for _ in range(3))

    def forward(self, x, mask):
        layers = self.query, self.key, self.value
        q, k, v = (f(x).view(*x.shape[:2], 2, 4).transpose(1, 2) for f in layers)
        weights = (q @ k.transpose(2, 3) / math.sqrt(4) + mask).softmax(-1)
        return (weights @ v).transpose(1, 2).reshape(x.shape)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.norm, self.dense = Attention(), nn.LayerNorm(8), nn.Linear(8, 8)
        nn.init.normal_(self.norm.weight)
        nn.init.normal_(self.norm.bias)

    def forward(self, x, mask):
        x = self.norm(x + self.attention(x, mask))
        return x + nn.functional.gelu(self.dense(x))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 8), nn.Embedding(16, 8)
        self.blocks = nn.ModuleList(Block() for _ in range(3))

    def forward(self, ids, keep):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        mask = (1 - keep[:, None, None].float()) * torch.finfo(torch.float32).min
        for block in self.blocks:
            x = block(x, mask)
        return x


def tokens(batch, length):
    ids = np.random.default_rng(0).integers(20, size=(batch, length))
    return {"ids": ids, "keep": (ids < 15).astype(np.int64)}


def tensors(feeds):
    return tuple(map(torch.tensor, feeds.values()))


@pytest.fixture(scope="module")
def original():
    torch.manual_seed(0)
    return Encoder()


@pytest.fixture(scope="module")
def proto(original):
    axes = {name: {0: "batch", 1: "tokens"} for name in ("ids", "keep")}
    return from_torch(original, tokens(2, 5), axes, opset=12)


@pytest.fixture(scope="module")
def encoder(export, proto):
    return export(proto, tokens(2, 5), tokens(1, 9))


def test_the_modules_are_those_of_the_original(encoder, original):
    state, expected = encoder.module.state_dict(), original.state_dict()
    assert state.keys() == expected.keys()
    assert all(torch.equal(state[key], expected[key]) for key in expected)
    assert "nn.ModuleList(Block() for _ in range(3))" in encoder.source
    assert "for block in self.blocks:" in encoder.source


def test_spelt_out_composites_are_calls(encoder):
    for call in "F.scaled_dot_product_attention(", "F.gelu(", "nn.LayerNorm(":
        assert encoder.source.count(call) == 1
    assert "batch, tokens = ids.shape" in encoder.source
    assert not re.search(r"expand|erf|softmax|cpu\b", encoder.source)


def test_the_names_of_weights_alone_show_the_modules(export, proto):
    bare = copy.deepcopy(proto)
    for node in bare.graph.node:
        node.name = ""
    assert "for block in self.blocks:" in export(bare, tokens(2, 5)).source


def test_fine_tuning_lowers_the_loss(encoder):
    module, inputs = copy.deepcopy(encoder.module).train(), tensors(tokens(4, 6))
    optimiser, losses = torch.optim.SGD(module.parameters(), 0.05), []
    for _ in range(30):
        optimiser.zero_grad()
        loss = (module(*inputs) - torch.tensor(normal(4, 6, 8))).square().mean()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2
    assert all(parameter.grad is not None for parameter in module.parameters())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_float_types(encoder, original, dtype):
    inputs = tensors(tokens(2, 5))
    result = copy.deepcopy(encoder.module).to(dtype)(*inputs)
    assert result.dtype == dtype
    torch.testing.assert_close(result.float(), original(*inputs), rtol=0.05, atol=0.05)


def test_nothing_is_tied_to_the_cpu(encoder):
    result = copy.deepcopy(encoder.module).to("meta")(
        *(x.to("meta") for x in tensors(tokens(2, 5)))
    )
    assert result.is_meta
    assert result.shape == (2, 5, 8)


def test_it_compiles_without_a_graph_break(encoder, original):
    compiled = torch.compile(encoder.module, backend="eager", fullgraph=True, dynamic=True)
    inputs = tensors(tokens(3, 7))
    torch.testing.assert_close(compiled(*inputs), original(*inputs))


def test_it_goes_back_to_onnx(encoder, proto):
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("tokens")}
    program = torch.export.export(encoder.module, tensors(tokens(2, 5)), dynamic_shapes=[sizes] * 2)
    again, feeds = torch.onnx.export(program, verbose=False).model_proto, tokens(3, 7)
    assert_same(run_onnxruntime(again, feeds), run_onnxruntime(proto, feeds))


def test_inputs_that_disagree_are_refused(encoder):
    with pytest.raises(ValueError, match="keep has shape"):
        encoder.run(tokens(2, 5) | {"keep": np.ones((1, 5), np.int64)})


class Stage(nn.Module):
    def __init__(self, narrow, wide, stride):
        super().__init__()
        self.conv, self.gate = nn.Conv2d(narrow, wide, 3, stride, 1), nn.PReLU(init=wide / 10)

    def forward(self, x):
        return self.gate(self.conv(x))


def test_sizes_that_differ_become_arguments(export):
    feeds = {"x": normal(1, 2, 8, 8)}
    network = nn.Sequential(Stage(2, 4, 1), Stage(4, 6, 2), Stage(6, 3, 1))
    result = export(from_torch(network, feeds), feeds)
    assert "def __init__(self, in_channels, out_channels, stride=1):" in result.source
    assert result.source.count("nn.Conv2d(") == 1


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.middle = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), nn.Linear(4, 4)

    def forward(self, x):
        return self.shared(self.middle(self.shared(x)))


@pytest.mark.parametrize("node_names", [True, False])
def test_a_module_that_is_called_twice_keeps_one_set_of_weights(export, node_names):
    feeds = {"x": normal(2, 4)}
    proto = from_torch(Twice(), feeds)
    for node in () if node_names else proto.graph.node:
        node.name = ""
    assert len(list(export(proto, feeds).module.parameters())) == 6


def test_tied_weights_stay_tied_and_masks_are_buffers(export):
    text = """(int64[n] i) => (float[n,5] y) {
        e = Gather(table, i) t = Transpose(table) s = MatMul(e, t) p = Mul(s, logit_scale)
        m = Mul(p, gate) y = Max(m, floor)}"""
    floor = np.array([0, 0, -np.inf, 0, 0], np.float32)
    proto = model(text, table=normal(5, 3), logit_scale=np.float32(1), gate=normal(5), floor=floor)
    module = export(proto, {"i": np.array([1, 3])}).module
    assert sorted(x.numel() for x in module.parameters()) == [1, 5, 15]
    assert [name for name, _ in module.named_buffers()] == ["floor"]


def test_classes_are_named_as_the_exporter_remembers(export):
    x, network = normal(1, 2, 4, 4), nn.Sequential(Stage(2, 2, 1), Stage(2, 2, 1)).eval()
    proto = torch.onnx.export(network, (torch.tensor(x),), verbose=False).model_proto
    result = export(proto, {proto.graph.input[0].name: x})
    assert "nn.ModuleList(Stage() for _ in range(2))" in result.source
