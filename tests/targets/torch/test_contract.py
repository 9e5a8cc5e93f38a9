"""What an export refuses, and what it keeps apart."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from onnxsmith.errors import UnsupportedError
from tests.support.exported import exported, from_torch
from tests.support.models import check, model, normal


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bool])
def test_a_float_input_takes_no_integers(export, dtype):
    module = export(model("(float[n] a, float[n] b) => (y) {y = Sub(a, b)}")).module
    wrong, right = torch.ones(3, dtype=dtype), torch.ones(3)
    for name, inputs in ("a", (wrong, wrong)), ("b", (right, wrong)):
        with pytest.raises(TypeError, match=f"{name} has type {dtype}"):
            module(*inputs)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_an_integer_input_takes_only_its_own_type(export, dtype):
    module = export(model("(int64[n] i) => (y) {y = Mul(i, i)}")).module
    with pytest.raises(TypeError, match=r"not torch\.int64"):
        module(torch.full((3,), 200, dtype=dtype))


def test_floats_follow_the_weights(export):
    module = export(model("(float[3] x) => (y) {s = Mul(x, x) y = Add(s, w)}", w=normal(3))).module
    x = torch.ones(3, dtype=torch.bfloat16)
    with pytest.raises(TypeError, match=r"not torch\.float32"):
        module(x)
    with torch.autocast("cpu"):
        module(x)
    assert module.bfloat16()(x).dtype == torch.bfloat16


@pytest.mark.parametrize("exponent", [0.5, -0.5, 2, 3, -1, -2, 0, 1.5])
def test_powers_of_special_values(export, exponent):
    x = np.float32([-np.inf, -4, -0.0, 0, 4, np.inf, np.nan])
    proto = model("(float[n] x) => (y) {y = Pow(x, e)}", e=np.float32(exponent))
    check(proto, {"x": x})
    (y,) = export(proto, {"x": x}).run({"x": x})
    is_odd = exponent % 2 == 1
    assert np.signbit(y[2]) == is_odd


class Twice(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x):
        return self.second(self.first(x).sin())


@pytest.mark.parametrize("second", [copy.deepcopy, lambda layer: layer], ids=["cloned", "tied"])
def test_layers_are_tied_only_if_they_were(export, second):
    layer, feeds = nn.Conv1d(4, 4, 3), {"x": normal(1, 4, 9)}
    original = Twice(layer, second(layer))
    module = export(from_torch(original, feeds), feeds).module
    assert dict(module.named_parameters()).keys() == dict(original.named_parameters()).keys()


def test_new_norms_in_one_module_stay_apart(export):
    text = """(float[n,8] x) => (y) {
        a = LayerNormalization(x, w, b) c = Sin(a) y = LayerNormalization(c, w, b)}"""
    proto = model(text, w=np.ones(8, np.float32), b=np.zeros(8, np.float32))
    assert len(list(export(proto, {"x": normal(2, 8)}).module.parameters())) == 4


def nested_loops(depth):
    body = f"y{depth} = Neg(x{depth})"
    for i in range(depth, 0, -1):
        signature = f"(int64 i{i}, bool c{i}, float[2] x{i}) => (bool d{i}, float[2] y{i})"
        graph = f"b{i} {signature} {{d{i} = Identity(c{i}) {body}}}"
        body = f"[loop{i}] y{i - 1} = Loop(k, , x{i - 1}) <body = {graph}>"
    return model(f"(float[2] x0, int64 k) => (float[2] y0) {{{body}}}")


def test_loops_nest_as_deeply_as_python_allows(tmp_path):
    exported(nested_loops(20), {"x0": normal(2), "k": np.array(1)}, root=tmp_path)
    with pytest.raises(UnsupportedError, match=r"'loop21'.*20 loops"):
        exported(nested_loops(21), root=tmp_path)


@pytest.mark.parametrize("last", ["Softmax(s)", "Reshape(s, flat)", "NonZero(s)"])
def test_a_squeeze_without_axes_leaves_its_size_free(export, last):
    graph = f"(float[3,n] x) => (y, z) {{s = Squeeze(x) y = {last} z = Neg(x)}}"
    export(model(graph, flat=[-1]), *({"x": normal(3, n)} for n in (1, 2)))
