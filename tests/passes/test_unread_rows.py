"""Rows that no output depends on are not computed: those after a slice, and padded tokens."""

import numpy as np
import pytest

from onnxsmith import files, operators
from onnxsmith.passes import optimise
from tests.support.models import check, model, normal
from tests.support.passes import ints

LAYER = """
    q{i} = MatMul(x{i}, wq)  k{i} = MatMul(x{i}, wk)  v{i} = MatMul(x{i}, wv)
    a{i} = Reshape(q{i}, heads)  b{i} = Reshape(k{i}, heads)  c{i} = Reshape(v{i}, heads)
    d{i} = Transpose<perm=[0,2,1,3]>(a{i})  e{i} = Transpose<perm=[0,2,3,1]>(b{i})
    f{i} = Transpose<perm=[0,2,1,3]>(c{i})  s{i} = MatMul(d{i}, e{i})  m{i} = {masking}
    p{i} = Softmax(m{i})  o{i} = MatMul(p{i}, f{i})  t{i} = Transpose<perm=[0,2,1,3]>(o{i})
    u{i} = Reshape(t{i}, joined)  w{i} = MatMul(u{i}, wo)  r{i} = Add(w{i}, x{i})
    x{j} = LayerNormalization(r{i}, scale)"""
HEADS = {
    "first token": "y = Gather<axis=1>(x2, zero)",
    "last token": "y = Gather<axis=1>(x2, last)",
    "masked mean": "n = Cast<to=1>(mask)  z = Unsqueeze(n, two)  g = Mul(x2, z)"
    "  y = ReduceSum<keepdims=0>(g, one)",
    "two masks": "n = Cast<to=1>(mask)  z = Unsqueeze(n, two)  h = Cast<to=1>(segment)"
    "  j = Unsqueeze(h, two)  l = Mul(z, j)  g = Mul(x2, l)  y = ReduceSum<keepdims=0>(g, one)",
    "plain mean": "y = ReduceMean<keepdims=0>(x2, one)",
}


def encoder(head, masking="Add(s{i}, bias)"):
    layers = "".join(LAYER.replace("{masking}", masking).format(i=i, j=i + 1) for i in range(2))
    return model(
        f"""(float[b,s,16] x0, int64[b,s] mask, int64[b,s] segment) => (float[b,16] y) {{
            flags = Cast<to=9>(mask)  shown = Unsqueeze(flags, middle)
            bias = Where(shown, nothing, least) {layers} {HEADS[head]}}}""",
        **{name: normal(16, 16) / 4 for name in ("wq", "wk", "wv", "wo")},
        **ints(
            heads=[0, 0, 2, 8], joined=[0, 0, 16], middle=[1, 2], zero=0, last=-1, one=[1], two=[2]
        ),
        scale=normal(16),
        nothing=np.float32(0),
        least=np.finfo("f").min,
    )


def rows_of_products(proto):
    graph = optimise(operators.trace_model(files.load(proto)).graph, packs_tokens=True)
    return [str(node.shape[1]) for node in graph.nodes if node.op == "matmul"]


@pytest.mark.parametrize("head", ["first token", "last token"])
def test_the_last_layer_of_a_classifier_computes_one_token(head):
    rows = rows_of_products(encoder(head))
    assert rows[-1] == "1" and "s" not in rows


def test_tokens_are_packed_only_if_no_output_reads_the_padding():
    assert "s" not in rows_of_products(encoder("masked mean"))
    assert rows_of_products(encoder("plain mean"))[-1] == "s"


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("masking", ["Add(s{i}, bias)", "Where(shown, s{i}, least)"])
def test_the_outputs_stay_the_same(head, masking):
    ragged = np.arange(9) < np.array([[9], [1], [0], [4]])
    masks = ragged, ragged[:, ::-1], normal(3, 20) > 0, np.ones((1, 1))
    feeds = [
        {"x0": normal(*x.shape, 16), "mask": np.int64(x), "segment": np.int64(normal(*x.shape) < 1)}
        for x in masks
    ]
    feeds[1]["x0"][0] = np.nan  # It must stay in its own item.
    check(encoder(head, masking), *feeds, target="cpu", atol=1e-4)
