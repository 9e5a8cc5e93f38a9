import numpy as np
import pytest

from onnxsmith.passes import recognise
from tests.support.models import model, normal
from tests.support.passes import ints, only, rewritten, scalars, work

NUMBERS = scalars(one=1, zero=0, minus_zero=-0.0) | {"yes": np.array(True)}


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("y = Mul(one, x)", {}),
        ("y = Div(x, one)", {}),
        ("y = Div(one, x)", {"div": 1}),
        ("y = Sub(x, zero)", {}),
        ("y = Sub(zero, x)", {"sub": 1}),
        ("y = Add(x, minus_zero)", {}),
        ("y = Add(x, zero)", {"add": 1}),  # It turns -0.0 into 0.0.
        ("a = Neg(x) y = Neg(a)", {}),
        ("a = Exp(x) y = Where(yes, x, a)", {}),
        ("a = Less(x, one) b = Not(a) y = Where(b, x, one)", {"lt": 1, "where": 1}),
        ("a = Less(x, one) b = Equal(a, yes) y = Where(b, x, one)", {"lt": 1, "where": 1}),
        ("a = Cast<to=11>(x) y = Cast<to=1>(a)", {}),
        ("a = Cast<to=10>(x) y = Cast<to=1>(a)", {"cast": 2}),
        ("a = Cast<to=7>(x) y = Cast<to=1>(a)", {"cast": 2}),
    ],
)
def test_only_exact_identities_go(body, left):
    proto = model(f"(float[n] x) => (float[n] y) {{{body}}}", **NUMBERS)
    assert work(rewritten(recognise, proto, x=normal(5) * 3)) == left


def test_a_weight_of_ones_stays_a_weight():
    proto = model("(float[5] x) => (float[5] y) {y = Mul(x, w)}", w=np.ones(5, np.float32))
    assert work(rewritten(recognise, proto, x=normal(5))) == {"mul": 1}


def test_work_is_done_before_the_broadcast():
    text = "(float[n,1] x) => (float[n,9] y) {a = Expand(x, shape) y = Exp(a)}"
    graph = rewritten(recognise, model(text, **ints(shape=[1, 9])), x=normal(3, 1))
    assert only(graph, "exp").shape[1] == 1


def test_a_transpose_through_merged_axes_is_one_transpose():
    text = """(float[2,3,n,4] x) => (float[2,3,4,n] y) {
        a = Reshape(x, flat) b = Transpose<perm=[0,2,1]>(a) y = Reshape(b, full)}"""
    proto = model(text, **ints(flat=[6, -1, 4], full=[2, 3, 4, -1]))
    assert work(rewritten(recognise, proto, x=normal(2, 3, 5, 4)), views=True) == {"transpose": 1}


def test_rows_need_no_flattening_for_gemm():
    text = """(float[2,n,4] x) => (float[2,n,3] y) {
        a = Reshape(x, flat) g = Gemm(a, w, b) y = Reshape(g, full)}"""
    proto = model(text, w=normal(4, 3), b=normal(3), **ints(flat=[-1, 4], full=[2, -1, 3]))
    assert "reshape" not in work(rewritten(recognise, proto, x=normal(2, 5, 4)), views=True)


def test_a_product_without_columns_may_be_reshaped_to_other_rows():
    text = """(float[2,3,4] x) => (float[5,7,0] y) {
        a = Reshape(x, flat) p = MatMul(a, w) y = Reshape<allowzero=1>(p, other)}"""
    proto = model(text, w=normal(4, 0), **ints(flat=[6, 4], other=[5, 7, 0]))
    assert rewritten(recognise, proto, x=normal(2, 3, 4)).outputs[0].shape == (5, 7, 0)


@pytest.mark.parametrize(
    ("pads", "fill", "folds"),
    [
        ([0, 0, 0, 1, 0, 0, 2, 1], 0, True),
        ([0, 0, 0, 1, 0, 0, 2, 1], 1, False),
        ([1, 0, 0, 1, 0, 0, 2, 1], 0, False),
    ],
)
def test_only_zeros_around_the_image_fold_into_conv(pads, fill, folds):
    text = """(float[1,2,h,5] x) => (float[?,?,?,?] y) {
        a = Pad(x, pads, fill) y = Conv<pads=[1,0,1,0], strides=[2,1]>(a, w)}"""
    proto = model(text, w=normal(3, 2, 3, 3), **ints(pads=pads), **scalars(fill=fill))
    assert ("pad" not in work(rewritten(recognise, proto, x=normal(1, 2, 6, 5)))) == folds


def test_a_slice_that_undoes_a_concatenation():
    text = """(float[n,1] a, float[n,2] b) => (float[n,2] y, float[n,2] z) {
        c = Concat<axis=1>(a, b) y = Slice(c, one, three, one) z = Slice(c, zero, two, one)}"""
    proto = model(text, **ints(zero=[0], one=[1], two=[2], three=[3]))
    graph = rewritten(recognise, proto, a=normal(3, 1), b=normal(3, 2))
    assert [node.op for node in graph.outputs] == ["input", "slice"]


def test_rules_reach_into_branches():
    text = """(bool c, float[n] x) => (float[n] y) {y = If(c) <
        then_branch = a () => (float[n] p) {e = Exp(x) p = Mul(e, one)},
        else_branch = b () => (float[n] q) {q = Abs(x)}>}"""
    graph = rewritten(recognise, model(text, **scalars(one=1)), c=np.array(True), x=normal(3))
    assert "mul" not in work(graph)
