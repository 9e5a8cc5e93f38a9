"""Each change of meaning, in both directions. onnxruntime judges; before opset 7, NumPy does."""

import numpy as np
import pytest

import onnxsmith
from tests.support.converting import check_conversion, converted, op_types
from tests.support.models import assert_same, check, model, normal, run_onnxruntime

X = normal(2, 3, 5, 4)


def on_image(nodes, opset, rank=4, constants="", sizes="n,3,h,w"):
    free = ",".join("?" * rank)
    stored = f"<{constants}>" if constants else ""
    return model(f"(float[{sizes}] x) => (float[{free}] y) {stored} {{{nodes}}}", opset)


UPWARD = [
    (9, "y = Softmax(x)", 4, ""),
    (12, "y = LogSoftmax<axis=2>(x)", 4, ""),
    (11, "y = Hardmax<axis=-3>(x)", 4, ""),
    (9, "y = Clip<max=0.5>(x)", 4, ""),
    (10, "y = Pad<pads=[0,0,1,2,0,0,0,1], value=1.5>(x)", 4, ""),
    (9, "y = Slice<starts=[1,0], ends=[9,-1], axes=[2,3]>(x)", 4, ""),
    (9, "y, i = TopK<k=2>(x)", 4, ""),
    (11, "a = ReduceSum<axes=[1]>(x) y = Squeeze<axes=[1]>(a)", 3, ""),
    (11, "a, y = Split<axis=3>(x)", 4, ""),
    (7, "y = Upsample<scales=[1.0,1.0,1.5,2.0]>(x)", 4, ""),
    (9, 'y = Upsample<mode="linear">(x, s)', 4, "float[4] s = {1,1,2,2.5}"),
    (10, "y = Resize(x, s)", 4, "float[4] s = {1,1,0.6,1.75}"),
    (10, 'y = Resize<mode="linear">(x, s)', 4, "float[4] s = {1,1,2,0.75}"),
    (
        11,
        'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">'
        "(x, e, s)",
        4,
        "float[0] e = {}, float[4] s = {1,1,1.6,0.5}",
    ),
    (10, "y = RoiAlign(x, r, b)", 4, "float[1,4] r = {0.5,1,3,3.5}, int64[1] b = {1}"),
    (9, "y = Scatter<axis=3>(x, i, u)", 4, "int64[1,1,1,1] i = {2}, float[1,1,1,1] u = {7}"),
    (9, "y = MeanVarianceNormalization(x)", 4, ""),
]


@pytest.mark.parametrize(("opset", "nodes", "rank", "constants"), UPWARD)
def test_an_old_node_keeps_its_meaning(opset, nodes, rank, constants):
    proto = on_image(nodes, opset, rank, constants)
    check(proto, {"x": X})
    check_conversion(proto, 21, {"x": X})


DOWNWARD = [
    (12, "y = Softmax<axis=1>(x)", 4, "", "Softmax"),
    (7, "y = LogSoftmax(x)", 4, "", "LogSoftmax"),
    (10, "y = Clip(x, , m)", 4, "float m = {0.25}", "Clip"),
    (9, "y = Slice(x, a, b, c)", 4, "int64[1] a={1}, int64[1] b={-1}, int64[1] c={-2}", "Slice"),
    (10, "y = Pad(x, p, , a)", 4, "int64[2] p = {1,2}, int64[1] a = {-2}", "Pad"),
    (11, "y = Unsqueeze(x, a)", 4, "int64[0] a = {}", "Identity"),
    (10, "y = Unsqueeze(x, a)", 6, "int64[2] a = {-1,1}", "Unsqueeze"),
    (9, "y = Gather<axis=-1>(x, i)", 4, "int64[2] i = {-1,0}", "Gather"),
    (9, "y, i = TopK<largest=0>(x, k)", 4, "int64[1] k = {2}", "TopK"),
    (9, "y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)", 4, "", "MaxPool"),
    (
        9,
        "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1,"
        " count_include_pad=1>(x)",
        4,
        "",
        "AveragePool",
    ),
    (11, "y = Resize<axes=[3,2]>(x, , , s)", 4, "int64[2] s = {7,3}", "Resize"),
    (7, "y = Resize(x, , s)", 4, "float[4] s = {1,1,2,3}", "Upsample"),
    (
        9,
        "y = ScatterElements<axis=-1>(x, i, u)",
        4,
        "int64[1,1,1,1] i = {-1}, float[1,1,1,1] u = {7}",
        "Scatter",
    ),
    (11, "s = Shape<start=-3, end=-1>(x) y = Cast<to=1>(s)", 1, "", "Shape"),
    (11, "y = ReduceL1<noop_with_empty_axes=1>(x)", 4, "", "Abs"),
    (11, "y, m = Dropout(x, r)", 4, "float r = {0.25}", "Dropout"),
    (11, "a = Cast<to=3>(x) b = Add(a, a) y = Cast<to=1>(b)", 4, "", "Add"),
]


@pytest.mark.parametrize(("opset", "nodes", "rank", "constants", "kept"), DOWNWARD)
def test_a_new_node_keeps_its_operator_further_down(opset, nodes, rank, constants, kept):
    proto = on_image(nodes, 21, rank, constants)
    assert kept in op_types(check_conversion(proto, opset, {"x": X}, {"x": normal(1, 3, 4, 7)}))


def test_old_broadcasting_lines_up_at_its_axis():
    x, b = normal(3, 3, 3), normal(3)
    graph = "(float[3,3,3] x) => (float[3,3,3] y) {y = Sub<broadcast=1, axis=1>(x, b)}"
    old, want = model(graph, 6, b=b), [x - b[:, None]]
    assert_same(onnxsmith.compile(old, "reference").run({"x": x}), want)
    assert_same(run_onnxruntime(new := converted(old, 13), {"x": x}), want)
    assert_same(onnxsmith.compile(converted(new, 6), "reference").run({"x": x}), want)


IMAGE, CHANNELS, PLACES = normal(2, 3, 3, 3), normal(3), normal(3, 3, 3)


@pytest.mark.parametrize(
    ("opset", "nodes", "want"),
    [
        (6, "y = PRelu(x, c)", np.where(IMAGE < 0, IMAGE * CHANNELS[:, None, None], IMAGE)),
        (1, "y = Concat(x, x)", np.concatenate([IMAGE, IMAGE], 1)),
        (1, "y = Reshape<shape=[0,1,9,-1]>(x)", IMAGE.reshape(2, 1, 9, 3)),
        (1, "y = Tile(x, two, two)", np.tile(IMAGE, [1, 1, 2, 1])),
        (1, 'y = Cast<to="FLOAT">(x)', IMAGE),
        (1, "y = Pad<paddings=[0,0,0,1,0,0,0,0]>(x)", np.pad(IMAGE, [(0, 0)] * 3 + [(1, 0)])),
        (1, "y = Upsample<height_scale=1.0, width_scale=2.0>(x)", IMAGE.repeat(2, 3)),
        (6, "y = Dropout<is_test=1>(x)", IMAGE),
        (
            7,
            "v = Abs(p) y = BatchNormalization<spatial=0>(x, p, p, p, v)",
            (IMAGE - PLACES) / np.sqrt(abs(PLACES) + 1e-5) * PLACES + PLACES,
        ),
    ],
)
def test_the_earliest_forms(opset, nodes, want):
    graph = f"(float[2,3,3,3] x) => (float[?,?,?,?] y) {{{nodes}}}"
    proto = model(graph, opset, c=CHANNELS, p=PLACES, two=np.float32(2))
    assert_same(onnxsmith.compile(proto, "reference").run({"x": IMAGE}), [want])
    assert_same(run_onnxruntime(converted(proto, 21), {"x": IMAGE}), [want])


@pytest.mark.parametrize("opset", [19, 21])
def test_group_normalization_had_a_scale_for_each_group(opset):
    x, scale = normal(2, 6, 3), normal(2)
    graph = "(float[n,6,3] x) => (float[n,6,3] y) {y = GroupNormalization<num_groups=2>(x, s, s)}"
    groups, column = x.reshape(2, 2, 9), scale[:, None]
    centred = groups - groups.mean(2, keepdims=True)
    want = centred / np.sqrt(groups.var(2, keepdims=True) + 1e-5) * column + column
    result = converted(model(graph, 18, s=scale), opset)
    assert_same(run_onnxruntime(result, {"x": x}), [want.reshape(x.shape)])


def test_the_hamming_window_keeps_its_coefficients():
    graph = "() => (float[8] y) {y = HammingWindow(n)}"
    wave = np.cos(2 * np.pi * np.arange(8) / 8).astype(np.float32)
    old, new = (model(graph, opset, n=np.int64(8)) for opset in (17, 29))
    assert_same(onnxsmith.compile(old, "reference").run({}), [25 / 46 - 21 / 46 * wave])
    assert_same(run_onnxruntime(converted(new, 17), {}), [0.54 - 0.46 * wave])


def test_a_literal_zero_in_a_shape_survives():
    graph = "(float[a,b,2] x, int64[3] s) => (float[?,?,?] y) {y = Reshape<allowzero=1>(x, s)}"
    cases = [((3, 2, 2), (2, 6, 1)), ((3, 0, 2), (0, 5, 2)), ((0, 3, 2), (4, 1, 0))]
    check_conversion(model(graph), 11, *({"x": normal(*a), "s": np.array(b)} for a, b in cases))


def test_a_pooling_window_that_starts_in_the_padding_stays_dropped():
    node = "MaxPool<kernel_shape=[1], strides=[2], ceil_mode=1>(x)"
    proto = model(f"(float[1,1,2] x) => (float[1,1,1] y) {{y = {node}}}", 22)
    check_conversion(proto, 12, {"x": normal(1, 1, 2)})


def test_a_batch_first_recurrent_layer_gets_transposes():
    x, weights = normal(2, 5, 3), {"w": normal(1, 12, 3), "r": normal(1, 12, 4)}
    graph = "(float[a,b,3] x) => (float[?,?,?,4] y) {{y = GRU<hidden_size=4{}>(x, w, r)}}"
    result = converted(model(graph.format(", layout=1"), **weights), 11)
    (want,) = run_onnxruntime(model(graph.format(""), **weights), {"x": x.swapaxes(0, 1).copy()})
    assert_same(run_onnxruntime(result, {"x": x}), [want.transpose(2, 0, 1, 3)])


def test_the_first_label_encoder_maps_to_positions():
    node = 'ai.onnx.ml.LabelEncoder<classes_strings=["a","b"], default_int64=-7>(x)'
    proto = model(f"(string[n] x) => (int64[n] y) {{y = {node}}}", 11, {"ai.onnx.ml": 1})
    check(proto, {"x": np.array(["b", "c", "a"], object)})


def test_an_empty_list_of_axes_still_squeezes_them_all():
    graph = "(float[1,3] x, int64[0] axes) => (float[?] y) {y = Squeeze(x, axes)}"
    feeds = {"x": normal(1, 3), "axes": np.zeros(0, np.int64)}
    check(model(graph), feeds)
    check_conversion(model(graph), 11, feeds)


@pytest.mark.parametrize(("op", "places"), [("ScatterElements", [0, 0]), ("ScatterND", [[0], [0]])])
def test_a_scattered_mean_is_spelt_out_where_it_does_not_exist(op, places):
    graph = f'(float[n] x) => (float[n] y) {{y = {op}<reduction="mean">(x, i, u)}}'
    result = converted(model(graph, 29, i=places, u=np.float32([4, 7])), 21)
    assert_same(run_onnxruntime(result, {"x": np.float32([1, 2])}), [np.float32([4, 2])])


@pytest.mark.parametrize("length", ["1", "m"])
def test_the_first_attention_broadcasts_its_mask_over_the_keys(length):
    graph = f"""(float[1,1,2,4] q, float[1,1,s,4] k, float[1,1,p,4] past, float[2,{length}] mask)
        => (float[1,1,2,4] y, float[1,1,?,4] keys, float[1,1,?,4] values)
        {{y, keys, values = Attention(q, k, k, mask, past, past)}}"""
    feeds = {"q": normal(1, 1, 2, 4), "k": normal(1, 1, 3, 4), "past": normal(1, 1, 1, 4)}
    column, proto = normal(2, 1), model(graph, 23)
    full = model(graph.replace(f"[2,{length}]", "[2,4]"), 23)
    want = run_onnxruntime(full, feeds | {"mask": column.repeat(4, 1)})
    assert_same(onnxsmith.compile(proto, "reference").run(feeds | {"mask": column}), want)
    for opset in 21, 24:
        assert_same(run_onnxruntime(converted(proto, opset), feeds | {"mask": column}), want)
