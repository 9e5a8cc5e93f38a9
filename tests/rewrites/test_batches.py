"""A batch that `shapes` changes: each item gives what it gave alone, by onnxruntime."""

import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith import OnnxsmithWarning
from tests.support.models import assert_same, model, normal, run_onnxruntime

SOURCES = {
    "a detector's head": (
        "(float[1,6,4,4] x) => (float[1,6,16] y) {r = Reshape(x, s)  y = Sigmoid(r)}",
        {"s": [1, 6, -1]},
    ),
    "attention with the sequence first": (
        """(float[1,5,8] x) => (float[1,5,8] y) {
        t = Transpose<perm = [1, 0, 2]>(x)  rows = Reshape(t, flat)  p = MatMul(rows, w)
        h = Reshape(p, heads)  q = Transpose<perm = [1, 0, 2]>(h)
        k = Transpose<perm = [1, 2, 0]>(h)  scores = MatMul(q, k)
        a = Softmax(scores)  v = MatMul(a, q)
        back = Transpose<perm = [1, 0, 2]>(v)  joined = Reshape(back, flat)  o = MatMul(joined, w)
        seq = Reshape(o, whole)  y = Transpose<perm = [1, 0, 2]>(seq)}""",
        {"flat": [5, 8], "heads": [5, 2, 4], "whole": [5, 1, 8], "w": normal(8, 8) / 3},
    ),
    "a class token": (
        "(float[1,3,4] x) => (float[1,4,4] y) {y = Concat<axis = 1>(token, x)}",
        {"token": normal(1, 1, 4)},
    ),
    "an initial state": (
        """(float[1,3,4] x) => (float[1,2] y) {t = Transpose<perm = [1, 0, 2]>(x)
        every, h = RNN<hidden_size = 2>(t, w, r, , , start)  y = Reshape(h, s)}""",
        {"w": normal(1, 2, 4), "r": normal(1, 2, 2), "start": normal(1, 1, 2), "s": [1, 2]},
    ),
    "Reshapes in place of Transposes": (
        """(float[1,3,4] x) => (float[1,3,2] y) {t = Reshape(x, steps_first)
        every = RNN<hidden_size = 2>(t, w, r)  y = Reshape(every, s)}""",
        {"w": normal(1, 2, 4), "r": normal(1, 2, 2), "steps_first": [3, 1, 4], "s": [1, 3, 2]},
    ),
    "a mask for each window": (
        """(float[1,4,6] x) => (float[1,24] y) {
        windows = Reshape(x, a)  masked = Add(windows, mask)  y = Reshape(masked, b)}""",
        {"a": [4, 2, 3], "mask": normal(4, 1, 3), "b": [1, 24]},
    ),
    "a Resize by sizes": (
        "(float[1,2,3,3] x) => (float[1,2,6,6] y) {y = Resize(x, , , s)}",
        {"s": [1, 2, 6, 6]},
    ),
    "an old batch of 2": (
        "(float[2,3,4] x) => (float[2,12] y) {r = Reshape(x, a)  e = Softmax(r) y = Reshape(e, b)}",
        {"a": [6, 4], "b": [2, 12]},
    ),
    "a token, a state and a bias for an old batch of 2": (
        """(float[2,3,4] x) => (float[2,2] y) {tokens = Expand(token, both)
        c = Concat<axis = 1>(tokens, x)  same = Expand(c, whole)  placed = Add(same, places)
        t = Transpose<perm = [1, 0, 2]>(placed)  every, h = RNN<hidden_size = 2>(t, w, r, , , start)
        f = Reshape(h, s)  y = Gemm(f, last, bias)}""",
        {"token": normal(1, 1, 4), "both": [2, 1, 4], "whole": [2, 4, 4], "s": [2, 2]}
        | {"places": np.stack([normal(4, 4)] * 2), "w": normal(1, 2, 4), "r": normal(1, 2, 2)}
        | {"start": np.ones((1, 2, 2), "f"), "last": normal(2, 2), "bias": np.ones((2, 2), "f")},
    ),
    "a Slice of every axis": (
        "(float[1,5,4] x) => (float[1,2,4] y) {y = Slice(x, starts, ends)}",
        {"starts": [0, 1, 0], "ends": [1, 3, 4]},
    ),
    "the lengths of sequences": (
        """(float[1,3,4] x) => (float[1,2] y) {t = Transpose<perm = [1, 0, 2]>(x)
        every, h = GRU<hidden_size = 2>(t, w, r, , lengths)  y = Reshape(h, s)}""",
        {"w": normal(1, 6, 4), "r": normal(1, 6, 2), "lengths": np.int32([2]), "s": [1, 2]},
    ),
    "a grid and indices": (
        """(float[1,2,3,3] x) => (float[1,2,2,1] y) {
        g = GridSample(x, grid)  y = GatherElements<axis = 3>(g, picks)}""",
        {"grid": normal(1, 2, 2, 2) / 2, "picks": np.ones((1, 2, 2, 1), np.int64)},
    ),
    "a Resize of some axes": (
        "(float[1,2,3,3] x) => (float[1,2,6,6] y) {y = Resize<axes = [2, 3, 0]>(x, , , s)}",
        {"s": [6, 6, 1]},
    ),
    "a shape that is computed": (
        """(float[1,h,w] x) => (float[1,w,h] y) {s = Shape<start = 1>(x)  swapped = Gather(s, back)
        t = Concat<axis = 0>(one, swapped)  y = Reshape(x, t)}""",
        {"one": [1], "back": [1, 0]},
    ),
    "a function": (
        """(float[1,2,3] x) => (float[1,6] y) {y = local.Flat(x)}
        <domain: "local", opset_import: ["": 21]>
        Flat (a) => (b) {s = Constant<value_ints = [1, -1]>()  b = Reshape(a, s)}""",
        {},
    ),
}


@pytest.mark.filterwarnings("error::onnxsmith.OnnxsmithWarning")
@pytest.mark.parametrize("batch", ["n", 4])
@pytest.mark.parametrize("name", SOURCES)
def test_the_items_stay_apart(name, batch):
    text, weights = SOURCES[name]
    proto = model(text, domains={"local": 1}, **weights)
    old, *sizes = (
        d.dim_param or d.dim_value for d in proto.graph.input[0].type.tensor_type.shape.dim
    )
    x = normal(4, *({"h": 2, "w": 3}.get(size, size) for size in sizes))
    alone = [run_onnxruntime(proto, {"x": part})[0] for part in np.split(x, 4 // old)]
    shapes = {"x": [batch, *sizes]}
    compiled = onnxsmith.compile(proto, target="reference", shapes=shapes)
    assert_same(compiled.run({"x": x}), [np.concatenate(alone)])
    for result in (
        onnxsmith.simplify(proto, shapes=shapes),
        onnxsmith.convert(proto, 16, shapes=shapes),
    ):
        onnx.checker.check_model(result, full_check=True)
        assert_same(run_onnxruntime(result, {"x": x}), [np.concatenate(alone)])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Squeeze(x, first)", "cannot change from 1 because of the Squeeze node"),
        ("Gather(x, zero)", "the Gather node that writes 'y' was written for a batch of 1"),
        ("Softmax<axis = 0>(x)", "the Softmax node that writes 'y' was written for a batch of 1"),
        ("Reshape(x, row)  t = Transpose(r)  y = MatMul(r, t)", "the MatMul node .* mixes"),
        ("Reshape(x, row)  t = Transpose(r)  y = Relu(t)", "the Relu node .* mixes"),
    ],
)
def test_the_node_that_is_in_the_way_is_named(node, message):
    body = f"{'r' if ' y = ' in node else 'y'} = {node}"
    proto = model(f"(float[1,3] x) => (y) {{{body}}}", first=[0], zero=0, row=[3, 1])
    with pytest.warns(OnnxsmithWarning, match=message):
        onnxsmith.compile(proto, target="reference", shapes={"x": ["n", 3]})
