"""Each rule fires where it holds, and stays away from the cases that look alike."""

import numpy as np
import pytest

from tests.support.models import model, normal, run_onnxruntime
from tests.support.simplifying import operators, simplified

NORM = {"g": normal(4), "b": normal(4, seed=1), "m": normal(4, seed=2), "v": abs(normal(4)) + 1}
ZERO, ONE = np.float32(0), np.float32(1)


def after(nodes, shape, rank=None, opset=21, sizes=(2, 1, 0), **weights):
    """The operators that are left of a graph from `x` to `y`. Each name in `shape` is a size."""
    dims = shape.split(",")
    result = ",".join("?" * (len(dims) if rank is None else rank))
    proto = model(f"(float[{shape}] x) => (float[{result}] y) {{{nodes}}}", opset, **weights)
    shapes = ([int(dim) if dim.isdigit() else size for dim in dims] for size in sizes)
    return " ".join(operators(simplified(proto, *({"x": normal(*shape)} for shape in shapes))))


@pytest.mark.parametrize(
    ("layer", "weight", "shape"),
    [
        ("Conv(x, w)", (4, 4, 2), "n,4,5"),
        ("Conv <group=2> (x, w, b)", (4, 2, 2), "n,4,5"),
        ("ConvTranspose <group=2, strides=[2]> (x, w)", (4, 2, 2), "n,4,5"),
        ("ConvTranspose(x, w, b)", (4, 4, 2), "n,4,5"),
        ("Gemm <alpha=2.0, beta=3.0> (x, w, b)", (4, 4), "n,4"),
        ("Gemm <transB=1, beta=3.0> (x, w)", (4, 4), "n,4"),
        ("MatMul(x, w)", (4, 4), "n,4"),
        ("BatchNormalization(x, g, b, m, v)", (1,), "n,4,5"),
    ],
)
def test_batch_norms_scales_and_biases_fold_into_the_layer(layer, weight, shape):
    nodes = f"""c = {layer} d = BatchNormalization <epsilon=0.1> (c, g, b, m, v)
                e = Mul(k, d) f = Sub(e, k) y = Div(f, k)"""
    k = normal(4, *[1] * (shape.count(",") - 1)) + 3
    left = after(nodes, shape, sizes=(2, 1), w=normal(*weight), k=k, **NORM)
    assert left == layer.split("(")[0].split()[0].replace("MatMul", "Gemm")


def test_a_scale_along_another_axis_of_the_same_length_stays():
    nodes = "c = Conv(x, w) y = Mul(c, k)"
    assert after(nodes, "1,4,4", w=normal(4, 4, 1), k=normal(4)) == "Conv Mul"


def test_fills_that_differ_only_in_their_own_rank_are_one():
    nodes = "s = Shape(x) a = Expand(%s, s) b = Expand(flat, s) y = Add(a, b)"
    fills = {"flat": np.ones(1, "f"), "deep": np.ones((1, 1), "f"), "deeper": np.ones([1] * 3, "f")}
    assert after(nodes % "deep", "n,m", **fills) == "Shape Expand Add"
    assert after(nodes % "deeper", "n,m", rank=3, **fills) == "Shape Expand Expand Add"


def test_a_layer_with_another_reader_keeps_its_weights():
    nodes = "c = Conv(x, w) d = BatchNormalization(c, g, b, m, v) y = Add(c, d)"
    assert after(nodes, "1,4,4", w=normal(4, 4, 1), **NORM) == "Conv BatchNormalization Add"


@pytest.mark.parametrize(("taps", "left"), [(1, "Conv Conv Add"), (33, "Conv Mul Conv Add")])
def test_a_shared_weight_is_copied_only_if_small(taps, left):
    nodes = "c = Conv(x, w) d = Mul(c, k) e = Conv(x, w, b) y = Add(d, e)"
    assert after(nodes, "1,4,40", w=normal(4, 4, taps), k=normal(4, 1), b=normal(4)) == left


def test_a_scale_folds_through_the_bias_of_a_batched_product():
    nodes = "p = MatMul(x, w) q = Add(b, p) y = Mul(q, k)"
    assert after(nodes, "n,3,4", w=normal(4, 4), b=normal(4), k=np.float32(0.125)) == "MatMul Add"


def test_an_infinite_scale_is_not_folded():
    assert after("p = MatMul(x, w) y = Div(p, k)", "n,4", w=normal(4, 4), k=ZERO) == "MatMul Div"


def test_a_scale_that_would_make_half_precision_weights_vanish_is_not_folded():
    graph = "(float16[1,4] x) => (float16[1,4] y) {p = MatMul(x, w) y = Mul(p, k)}"
    proto = model(graph, w=normal(4, 4, dtype=np.float16) / np.float16(1000), k=np.float16(1e-4))
    assert operators(simplified(proto)) == ["MatMul", "Mul"]


def test_a_gemm_takes_in_transposes_and_a_computed_bias():
    nodes = "t = Transpose(x) p = MatMul(t, x) s = ReduceSum <keepdims=0> (x, axes) y = Add(s, p)"
    assert after(nodes, "n,4", sizes=(3, 1), axes=[0]) == "ReduceSum Gemm"


@pytest.mark.parametrize(
    ("layer", "fill", "left"),
    [
        ("Conv <pads=[1,0]> (p, w)", 0, "Conv"),
        ("Conv(p, w)", 1, "Pad Conv"),
        ('Conv <auto_pad="SAME_UPPER"> (p, w)', 0, "Pad Conv"),
        ("AveragePool <kernel_shape=[3]> (p)", 0, "AveragePool"),
        ("AveragePool <kernel_shape=[4], pads=[1,1]> (p)", 0, "Pad AveragePool"),
        ("MaxPool <kernel_shape=[3]> (p)", 0, "Pad MaxPool"),
        ("MaxPool <kernel_shape=[3]> (p)", -np.inf, "MaxPool"),
        ("MaxPool <kernel_shape=[3], strides=[2], ceil_mode=1> (p)", -1e9, "Pad MaxPool"),
    ],
)
def test_padding_folds_where_the_layer_pads_alike(layer, fill, left):
    weights = {"pads": [0, 0, 1, 0, 0, 2], "fill": np.float32(fill), "w": normal(2, 3, 3)}
    assert after(f"p = Pad(x, pads, fill) y = {layer}", "1,3,n", sizes=(5, 6), **weights) == left


@pytest.mark.parametrize(
    ("nodes", "rank", "left"),
    [
        ("a = Unsqueeze(x, last) y = Unsqueeze(a, pair)", 6, "Unsqueeze"),
        ("a = Unsqueeze(x, pair) b = Squeeze(a, pair) y = Relu(b)", 3, "Relu"),
        ("a = Transpose <perm=[1,2,0]> (x) y = Transpose <perm=[1,2,0]> (a)", 3, "Transpose"),
        ("a = Transpose(x) b = Transpose(a) y = Relu(b)", 3, "Relu"),
        ("a = Unsqueeze(x, last) y = Flatten(a)", 2, "Reshape"),
        ("a = Transpose(x) y = Flatten(a)", 2, "Transpose Flatten"),
        ("a = Slice(x, one, end, one) y = Slice(a, one, end, last)", 3, "Slice"),
        ("a = Slice(x, one, end, last) y = Slice(a, one, end, last)", 3, "Slice Slice"),
        ("a = Concat <axis=2> (x, x) y = Concat <axis=-1> (x, a)", 3, "Concat"),
        ("a = Slice(x, one, one, last) y = Concat <axis=-1> (x, a, x)", 3, "Concat"),
    ],
)
def test_chains_of_views(nodes, rank, left):
    assert after(nodes, "n,3,4", rank, last=[-1], pair=[2, 0], one=[1], end=[99]) == left


def test_unsqueezes_join_when_their_axes_are_attributes():
    nodes = "a = Unsqueeze <axes=[-1]> (x) y = Unsqueeze <axes=[-3]> (a)"
    assert after(nodes, "n,3", 4, opset=11) == "Unsqueeze"


def test_a_transpose_between_reshapes_is_one_transpose():
    nodes = "a = Reshape(x, flat) b = Transpose <perm=[0,2,1]> (a) y = Reshape(b, back)"
    weights = {"flat": [6, -1, 4], "back": [2, 3, 4, -1]}
    assert after(nodes, "2,3,n,4", sizes=(5, 1), **weights) == "Transpose"


@pytest.mark.parametrize(
    ("middle", "left"),
    [
        ("b = Add(a, w) c = Relu(b) d = Mul(c, a)", "Add Relu Mul"),
        ("b = Relu(a) d = Concat <axis=-1> (a, b)", "Relu Concat"),
        ("b = Relu(a) d = Softmax(b)", "Transpose Relu Softmax Transpose"),
    ],
)
def test_transposes_cancel_around_elementwise_nodes(middle, left):
    nodes = f"a = Transpose <perm=[0,2,3,1]> (x) {middle} y = Transpose <perm=[0,3,1,2]> (d)"
    assert after(nodes, "n,3,3,3", w=normal(3)) == left


def test_attention_splits_heads_itself():
    heads = "Transpose <perm=[0,2,1,3]>"
    nodes = f"""a = Reshape(x, two) q = {heads} (a) r = Relu(x) b = Reshape(r, two) k = {heads} (b)
                o = Attention <is_causal=1> (q, k, k) t = {heads} (o) y = Reshape(t, one)"""
    left = after(nodes, "n,5,8", opset=23, sizes=(2, 1), two=[0, 0, 2, 4], one=[0, 0, 8])
    assert left == "Relu Attention"


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("a = Mul(one, x) b = Add(a, zero) c = Pow(b, one) y = Relu(c)", "Relu"),
        ("a = Neg(x) b = Neg(a) c = Relu(b) y = Relu(c)", "Relu"),
        ("a = Sub(zero, x) y = Div(one, a)", "Sub Div"),
        ("a = Dropout(x) b = Identity(a) c = Cast <to=1> (b) y = Relu(c)", "Relu"),
        ("a = Relu(x) b = Relu(x) y = Add(a, b)", "Relu Add"),
        ("a = Less(x, zero) b = Not(a) y = Where(b, x, one)", "Less Where"),
        ("a = Cast <to=11> (x) b = Cast <to=1> (a) y = Relu(b)", "Relu"),
        ("a = Cast <to=10> (x) y = Cast <to=1> (a)", "Cast Cast"),
        ("a = Cast <to=6> (x) y = Cast <to=1> (a)", "Cast Cast"),
        ("a = Cast <to=7> (x) b = Cast <to=9> (a) y = Cast <to=1> (b)", "Cast Cast Cast"),
        ("y = Identity(x)", "Identity"),
    ],
)
def test_identities(nodes, left):
    assert after(nodes, "n,5", one=ONE, zero=ZERO) == left


def test_a_neutral_operand_that_broadcasts_stays():
    assert after("y = Mul(x, ones)", "n", 2, ones=np.ones((1, 1), np.float32)) == "Mul"


def test_constants_that_look_alike_stay_apart():
    nodes = "a = Div(x, plus) b = Div(x, minus) y = Concat <axis=0> (a, b)"
    assert after(nodes, "n", plus=ZERO, minus=-ZERO) == "Div Div Concat"


def test_adding_zero_stays_where_the_sign_of_a_zero_shows():
    nodes = "a = Add(x, zero) b = Neg(a) y = Reciprocal(b)"
    proto = model(f"(float[1] x) => (float[1] y) {{{nodes}}}", zero=ZERO)
    assert run_onnxruntime(simplified(proto), {"x": np.array([-ZERO])})[0] == -np.inf


def test_adding_zero_stays_before_a_cast_to_text():
    proto = model("(float[1] x) => (string[1] y) {a = Add(x, zero) y = Cast <to=8> (a)}", zero=ZERO)
    simplified(proto, {"x": np.array([-ZERO])})


def test_a_cast_back_to_eight_bits_still_saturates():
    nodes = """a = Cast <to=19, saturate=0> (x) b = Cast <to=1> (a)
               c = Cast <to=19> (b) y = Cast <to=1> (c)"""
    simplified(model(f"(float[1] x) => (float[1] y) {{{nodes}}}"), {"x": np.float32([np.inf])})


def test_random_nodes_are_neither_merged_nor_folded():
    nodes = "a = RandomUniform <shape=[2]> () b = RandomUniform <shape=[2]> () y = Sub(a, b)"
    result = simplified(model(f"() => (float[2] y) {{{nodes}}}"))
    assert operators(result) == ["RandomUniform", "RandomUniform", "Sub"]


def test_shape_arithmetic_becomes_a_constant_that_copies_sizes():
    nodes = """s = Shape(x) a = Gather(s, first) b = Unsqueeze(a, front)
               t = Concat <axis=0> (b, tail) y = Reshape(x, t)"""
    assert after(nodes, "n,6", 3, first=0, front=[0], tail=[2, 3]) == "Reshape"


def test_a_size_does_not_become_minus_one_beside_one_that_may_be_zero():
    nodes = """a = Shape <end=1> (x) b = Shape <start=2> (x)
               t = Concat <axis=0> (a, middle, b) y = Reshape(x, t)"""
    assert after(nodes, "n,6,m", 4, sizes=(2, 1), middle=[2, 3]) == "Shape Shape Concat Reshape"


def test_pads_that_are_reordered_through_a_matrix_become_one_concat():
    nodes = """n = Shape <end=1> (x) a = Concat <axis=0> (n, rest) b = Reshape(a, square)
               c = Transpose(b) pads = Reshape(c, flat) y = Pad(x, pads)"""
    assert after(nodes, "n,3", rest=[1, 0, 2], square=[2, 2], flat=[4]) == "Shape Concat Pad"


def test_large_fills_are_not_folded_but_small_parts_of_them_are():
    fill = "f = ConstantOfShape <value = float[1] {2}> (big)"
    assert after(f"{fill} y = Add(x, f)", "1,4", big=[5000, 4]) == "ConstantOfShape Add"
    nodes = f"{fill} g = Slice(f, start, end) y = Add(x, g)"
    assert after(nodes, "1,4", big=[5000, 4], start=[0], end=[2]) == "Add"


def test_a_weight_is_transposed_in_the_file_unless_that_makes_two():
    w = normal(40, 40)
    assert after("t = Transpose(w) y = MatMul(x, t)", "n,40", sizes=(2,), w=w) == "MatMul"
    nodes = "t = Transpose(w) a = Add(x, t) y = Mul(a, w)"
    assert after(nodes, "1,40", w=w) == "Transpose Add Mul"


def test_quantised_weights_stay_quantised():
    nodes = "w = DequantizeLinear(q, scale) t = Transpose(w) y = MatMul(x, t)"
    q = np.arange(12, dtype=np.int8).reshape(3, 4)
    assert after(nodes, "n,4", sizes=(2,), q=q, scale=ONE) == "DequantizeLinear Transpose MatMul"
