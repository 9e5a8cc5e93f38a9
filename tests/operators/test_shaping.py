"""Reshaping, slicing, padding and ranges, with symbolic sizes and sizes read from data."""

import itertools

import numpy as np
import pytest

import onnxsmith
from tests.support.models import assert_same, check, model, normal

FAR = 2**63 - 1


def output_shape(compiled):
    return [str(size) for size in compiled.outputs[0].shape]


def test_reshape_by_data_copies_zeros_and_fills_in_minus_one():
    proto = model("(float[a,b,c] x, int64[3] s) => (float[?,?,?] y) {y = Reshape(x, s)}")
    shapes = [0, -1, 2], [-1, 0, 0], [4, 3, 2], [1, 1, -1]
    compiled = check(proto, *({"x": normal(2, 3, 4), "s": np.array(s)} for s in shapes))
    for wrong in [5, -1, 1], [-1, -1, 1], [-2, 3, -4]:
        with pytest.raises(onnxsmith.OnnxsmithError, match="Reshape"):
            compiled.run({"x": normal(2, 3, 4), "s": np.array(wrong)})


def test_reshape_keeps_the_known_sizes_beside_one_from_data():
    nodes = "s = Concat <axis=0> (head, k) y = Reshape(x, s)"
    proto = model(f"(float[n,12] x, int64[1] k) => (float[?,?,?] y) {{{nodes}}}", head=[0, 3])
    compiled = check(proto, *({"x": normal(2, 12), "k": np.array([k])} for k in (4, -1)))
    assert output_shape(compiled)[:2] == ["n", "3"]


def test_reshape_by_swapped_sizes_stays_simple():
    nodes = "s = Shape(x) t = Gather(s, order) y = Reshape(x, t)"
    proto = model(f"(float[a,b] x) => (float[?,?] y) {{{nodes}}}", order=[1, 0])
    compiled = check(proto, {"x": normal(2, 3)}, {"x": normal(0, 0)})
    assert output_shape(compiled) == ["b", "a"]


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_of_every_length(step):
    bounds = list(itertools.product([-FAR, -7, -2, 0, 3, 9], [-FAR, -7, -1, 0, 2, 9]))
    nodes = " ".join(f"y{i} = Slice(x, a{i}, b{i}, axis, step)" for i in range(len(bounds)))
    outputs = ", ".join(f"float[?] y{i}" for i in range(len(bounds)))
    weights = {f"{k}{i}": [n] for i, pair in enumerate(bounds) for k, n in zip("ab", pair)}
    proto = model(f"(float[n] x) => ({outputs}) {{{nodes}}}", axis=[0], step=[step], **weights)
    check(proto, *({"x": normal(n)} for n in (0, 1, 5)))


def test_a_slice_whose_step_is_computed():
    nodes = "k = Neg(s) y = Slice(x, a, b, axis, k)"
    inputs = "float[n] x, int64[1] a, int64[1] b, int64[1] s"
    proto = model(f"({inputs}) => (float[?] y) {{{nodes}}}", axis=[0])
    cases = itertools.product([0, 6], [-9, 1, 9], [-FAR, 0, 4], [-2, 1, 4])
    check(proto, *({"x": normal(n), **dict(zip("abs", np.array([r]).T))} for n, *r in cases))


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize(("before", "after"), [(2, 1), (7, 9), (-1, 2)])
def test_borders_wider_than_the_axis_and_after_a_crop(mode, before, after):
    graph = f'(float[m,n] x) => (float[?,?] y) {{y = Pad <mode="{mode}"> (x, pads)}}'
    compiled = onnxsmith.compile(model(graph, pads=[0, before, 0, after]), target="reference")
    for x in normal(2, 4), normal(1, 2), normal(0, 3):
        want = np.pad(x[:, max(-before, 0) :], [(0, 0), (max(before, 0), after)], mode)
        assert_same(compiled.run({"x": x}), [want])


def test_strings_are_padded_with_empty_ones():
    proto = model("(string[n] x) => (string[?] y) {y = Pad(x, pads)}", pads=[1, 0])
    (y,) = onnxsmith.compile(proto, target="reference").run({"x": np.array(["a"], object)})
    assert y.tolist() == ["", "a"]


@pytest.mark.parametrize("dtype", ["int64", "int16", "float32"])
def test_ranges_in_both_directions_and_empty_ones(dtype):
    name = dtype.removesuffix("32")
    proto = model(f"({name} a, {name} b, {name} c) => ({name}[?] y) {{y = Range(a, b, c)}}")
    cases = (0, 7, 2), (7, 0, -3), (3, 3, 1), (5, 0, 1), (-30000, 30000, 9000)
    feeds = [{k: np.array(n, dtype) for k, n in zip("abc", case)} for case in cases]
    compiled = check(proto, *feeds)
    with pytest.raises(onnxsmith.OnnxsmithError, match="delta must not be 0"):
        compiled.run(feeds[0] | {"c": np.array(0, dtype)})


def test_a_range_up_to_a_size_has_that_length():
    nodes = "n = Size(x) y = Range(zero, n, one)"
    proto = model(f"(float[n] x) => (int64[?] y) {{{nodes}}}", zero=0, one=1)
    assert output_shape(check(proto, {"x": normal(3)}, {"x": normal(0)})) == ["n"]


@pytest.mark.parametrize(
    ("node", "weight"),
    [
        ("Tile(x, w)", [2, 0, 3]),
        ("Tile(x, w)", [2, 1, 3]),
        ("Expand(x, w)", [2, 1, 1, 1]),
        ("CenterCropPad <axes=[2,1]> (x, w)", [2, 6]),
        ("Trilu <upper=0> (x, w)", -1),
        ("Gather <axis=1> (x, w)", -1),
        ("Gather <axis=-1> (x, w)", [[0]]),
        ("Concat <axis=1> (x, x)", 0),
        ("Flatten <axis=3> (x)", 0),
    ],
)
def test_at_several_sizes(node, weight):
    proto = model(f"(float[a,b,c] x) => (y) {{y = {node}}}", w=weight)
    check(proto, *({"x": normal(*shape)} for shape in [(2, 3, 5), (1, 1, 1), (0, 7, 2)]))


def test_an_uneven_split_of_a_symbolic_size():
    graph = (
        "(float[n] x) => (float[?] a, float[?] b, float[?] c) {a, b, c = Split <num_outputs=3> (x)}"
    )
    check(model(graph), {"x": normal(7)}, {"x": normal(9)})


def test_squeeze_without_axes_follows_the_sizes_of_each_call():
    proto = model("(float[n,1,2] x) => (y) {y = Squeeze(x)}")
    check(proto, {"x": normal(3, 1, 2)}, {"x": normal(1, 1, 2)})


def test_a_shape_keeps_its_known_sizes_beside_one_from_data():
    nodes = "s = Concat <axis=0> (head, k) y = ConstantOfShape(s)"
    proto = model(f"(int64[1] k) => (float[?,?] y) {{{nodes}}}", head=[3])
    assert output_shape(check(proto, {"k": np.array([2])}))[0] == "3"


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_concat_skips_a_part_of_length_0(target):
    proto = model("(float[a,b,c] x, float[d,e,f] z) => (y) {y = Concat<axis = 1>(x, z)}")
    some, none = (2, 3, 4), [(0, 0, 0), (3, 0, 7)]
    pairs = [(some, some), *((some, n) for n in none), *((n, some) for n in none), none[::-1]]
    compiled = check(proto, *({"x": normal(*x), "z": normal(*z)} for x, z in pairs), target=target)
    with pytest.raises(onnxsmith.OnnxsmithError, match="cannot join"):
        compiled.run({"x": normal(2, 3, 4), "z": normal(1, 3, 4)})


def test_the_product_of_many_formulas_is_not_multiplied_out():
    sizes = ",".join(f"n{axis}" for axis in range(24))
    graph = f"(float[{sizes}] x) => (y) {{p = Pad(x, pads) y = Flatten<axis = 0>(p)}}"
    compiled = onnxsmith.compile(model(graph, pads=[1] * 24 + [0] * 24), "reference")
    assert compiled.run({"x": normal(*[0] * 22, 1, 1)})[0].shape == (1, 4)


def test_concat_skips_any_of_many_parts():
    names = [f"x{n}" for n in range(7)]
    inputs = ", ".join(f"float[?,?] {name}" for name in names)
    proto = model(f"({inputs}) => (y) {{y = Concat<axis = 0>({', '.join(names)})}}")
    draws = [[(0, n) if n % 3 != kept else (2, 9) for n in range(7)] for kept in range(4)]
    check(proto, *({x: normal(*shape) for x, shape in zip(names, draw)} for draw in draws))


@pytest.mark.parametrize("state", [{}, {"next": "h"}])
def test_concat_skips_a_constant_placeholder(state):
    graph = "(float[n,s,4] x, float h) => (y, next) {y = Concat<axis = 1>(none, x) next = Neg(h)}"
    compiled = onnxsmith.compile(model(graph, none=normal(1, 0, 9)), "reference", state=state)
    feeds = {"x": normal(2, 3, 4)} | ({} if state else {"h": normal()})
    assert_same(compiled.run(feeds)[0], feeds["x"])


@pytest.mark.parametrize(
    "node", ["Reshape(x, s)", "Expand(x, s)", "Tile(x, s)", "ConstantOfShape(s)"]
)
def test_a_rank_past_the_limit_is_refused_before_its_sizes_are_read(node):
    proto = model(f"(float[n] x, int64[60000] s) => (y) {{y = {node}}}")
    with pytest.raises(onnxsmith.OnnxsmithError, match="rank 60000; the limit is 32"):
        onnxsmith.compile(proto, "reference")


def test_a_cache_whose_batch_has_no_name_starts_with_that_of_the_call():
    graph = """(float[?,?,4] past, float[b,s,4] x) => (present, y) {
        present = Concat<axis = 1>(past, x)
        y = Neg(present)
    }"""
    stream = onnxsmith.compile(model(graph), state={"present": "past"}).stream()
    first, second = normal(3, 2, 4), normal(3, 1, 4)
    stream.run({"x": first})
    assert_same(stream.run({"x": second}), [-np.concatenate([first, second], 1)])
