"""`only`, `without` and `max_rank`: the result keeps to them, and onnxruntime gets the same."""

import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith import OnnxsmithError, OnnxsmithWarning, cli
from tests.support.converting import check_conversion, op_types
from tests.support.models import assert_same, model, normal, run_onnxruntime

IMAGE = (1, 4, 6, 6)
MICROSOFT = {"com.microsoft": 1}


def graph(body, shape=IMAGE, opset=18, **weights):
    """From `x` to `y`, whose rank is what the checker asks for."""
    proto = model(f"(float{list(shape)} x) => (y) {{{body}}}".replace("'", ""), opset, **weights)
    return onnxsmith.infer_shapes(proto)


def ranks(proto):
    inferred = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
    declared = [len(value.type.tensor_type.shape.dim) for value in inferred.value_info]
    return [*declared, *(len(tensor.dims) for tensor in inferred.initializer)]


def codes(*shape, dtype=np.int8):
    return (normal(*shape) * 30).astype(np.int8).astype(dtype)


EQUAL_FORMS = [
    ("y = LeakyRelu(x)", "PRelu"),
    ("y = LeakyRelu<alpha = 0.2>(x)", "Max Mul"),
    ("y = LeakyRelu<alpha = 2.0>(x)", "Relu Mul Add"),
    ("y = PRelu(x, channels)", "Relu Mul Add"),
    ("y = HardSigmoid(x)", "Mul Add Clip"),
    ("y = HardSwish(x)", "Mul Add Relu"),
    ("y = Relu(x)", "Clip"),
    ("y = Tanh(x)", "Sigmoid Mul Add"),
    ("y = Sigmoid(x)", "Tanh Mul Add"),
    ("y = Mish(x)", "Relu Exp Log Add Mul Sigmoid"),
    ("y = Selu(x)", "Relu Exp Add Mul"),
    ("y = Erf(x)", "Tanh Mul Add"),
    ("y = Erf(x)", "Sigmoid Mul Add"),
    ("y = Gelu(x)", "Sigmoid Mul Add"),
    ("a = Relu(x)  y = Sqrt(a)", "Relu Pow"),
    ("a = Relu(x)  y = Sqrt(a)", "Relu Log Mul Exp"),
    ("y = LayerNormalization(x, six, six)", "InstanceNormalization Reshape Add Mul"),
    ("y = MatMul(x, x)", "Mul ReduceMean Reshape"),
    ("d = Div(x, channels)  y = Sub(d, x)", "Mul Add"),
    ("y = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(x)", "Conv"),
    ("y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)", "Conv Mul"),
    ("y = MaxPool<kernel_shape = [3, 2], strides = [2, 1], dilations = [1, 2]>(x)", "Slice Max"),
    ("y = GlobalAveragePool(x)", "Conv"),
    ("y = ReduceMean(x, image)", "AveragePool"),
    ("y = ReduceMean<keepdims = 0>(x, apart)", "Conv Reshape"),
    ("y = ReduceMin(x, apart)", "MaxPool Reshape Mul"),
    ("y = ReduceSum(x, last)", "MatMul"),
    ("y = Softmax<axis = 1>(x)", "MaxPool Conv Reshape Exp Add Mul Div"),
    ("y = LayerNormalization(x, six, six)", "Conv Reshape Add Mul Pow"),
    ("f = Flatten<axis = 3>(x)  y = Gemm<transB = 1>(f, square, six)", "Conv Reshape"),
    ("y = MatMul(x, square)", "Gemm Reshape"),
    ("y = BatchNormalization(x, four, four, four, four)", "Conv"),
    ('y = Resize<mode = "nearest">(x, , twice)', "ConvTranspose"),
    ('y = Resize<mode = "nearest">(x, , twice)', "Concat Reshape"),
    ('y = Resize<mode = "linear">(x, , twice)', "Concat Reshape Slice Mul Add"),
    ('y = Pad<mode = "reflect">(x, border)', "Slice Concat"),
    ("y = Gather<axis = 1>(x, last)", "Split"),
    (
        "y = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 0], group = 2>(x, filters)",
        "Conv Pad Reshape",
    ),
    ("y = Identity(x)", "Reshape"),
]
WEIGHTS = {
    "channels": np.float32([0.5, -1, 2, 3]).reshape(4, 1, 1),
    "four": np.float32([0.5, 1, 2, 3]),
    "six": normal(6),
    "square": normal(6, 6),
    "filters": normal(4, 3, 3, 3),
    "image": [2, 3],
    "apart": [1, 3],
    "last": [-1],
    "twice": np.float32([1, 1, 2, 2]),
    "border": [0, 0, 2, 1, 0, 0, 1, 2],
}


@pytest.mark.parametrize(("body", "allowed"), EQUAL_FORMS)
def test_an_operator_is_written_with_only_those_allowed(body, allowed):
    weights = {name: array for name, array in WEIGHTS.items() if name in body}
    proto = graph(body, ("n", *IMAGE[1:]), 20 if "Gelu" in body else 18, **weights)
    feeds = [{"x": normal(batch, *IMAGE[1:]) * 3} for batch in (1, 3)]
    result = check_conversion(proto, 13, *feeds, only=allowed.split())
    assert set(op_types(result)) <= set(allowed.split())


@pytest.mark.parametrize(
    ("body", "cheapest"),
    [
        ("y = AveragePool<kernel_shape = [2, 2]>(x)", ["Conv"]),
        ("y = LeakyRelu(x)", ["PRelu"]),
        ("y = HardSigmoid(x)", ["Mul", "Add", "Clip"]),
        ("y = ReduceMean<axes = [2, 3]>(x)", ["GlobalAveragePool"]),
    ],
)
def test_without_picks_what_an_accelerator_runs_best(body, cheapest):
    proto = graph(body, opset=17)
    result = check_conversion(proto, 11, {"x": normal(*IMAGE)}, without=op_types(proto))
    assert op_types(result) == cheapest


@pytest.mark.parametrize("steps", [1, 5])
@pytest.mark.parametrize(
    ("layer", "gates", "directions"),
    [("LSTM<", 4, 1), ('GRU<direction = "bidirectional", ', 3, 2), ("RNN<", 1, 1)],
)
def test_a_recurrent_layer_of_fixed_length_is_unrolled(layer, gates, directions, steps):
    weights = {"w": normal(directions, 4 * gates, 8), "r": normal(directions, 4 * gates, 4)}
    proto = graph(f"y = {layer}hidden_size = 4>(x, w, r)", (steps, 2, 8), **weights)
    allowed = {"MatMul", "Add", "Mul", "Sigmoid", "Tanh", "Slice", "Concat", "Reshape"}
    result = check_conversion(proto, 11, {"x": normal(steps, 2, 8)}, only=allowed, max_rank=4)
    assert set(op_types(result)) <= allowed


def test_a_loop_of_fixed_length_is_unrolled():
    body = """last, y = Loop(three, , x) <body = step (int64 i, bool go, float[3] s)
        => (bool on, float[3] t, float[3] row) {
        on = Identity(go)  item = Gather(x, i)  t = Mul(s, item)  row = Neg(t)}>"""
    result = check_conversion(graph(body, (3,), three=3), 13, {"x": normal(3)}, without=["Loop"])
    assert not {"Loop", "Gather"} & set(op_types(result))


def test_a_loop_of_free_length_is_refused():
    proto = graph(
        "y = RNN<hidden_size = 4>(x, w, r)", ("t", 1, 4), w=normal(1, 4, 4), r=normal(1, 4, 4)
    )
    with pytest.raises(OnnxsmithError, match=r"\(RNN\)|RNN node"):
        onnxsmith.convert(proto, without=["RNN", "Loop"])


def guarded_attention(mask):
    body = """p = MatMul(x, x)  s = Add(p, mask)  w = Softmax<axis = 3>(s)
        lost = IsNaN(w)  y = Where(lost, zero, w)"""
    return graph(body, mask=mask, zero=np.float32(0))


def test_attention_needs_no_guard_against_nan_unless_a_mask_hides_a_row():
    only, hidden = ["MatMul", "Add", "Softmax"], np.full((6, 6), -np.inf, "f")
    check_conversion(guarded_attention(np.triu(hidden, 1)), 13, {"x": normal(*IMAGE)}, only=only)
    with pytest.raises(OnnxsmithError, match="IsNaN is not among"):
        onnxsmith.convert(guarded_attention(np.triu(hidden)), only=only)


DEEP = [
    "y = DepthToSpace<blocksize = 2>(x)",
    "d = Reshape(x, six)  t = Transpose<perm = [0, 5, 3, 1, 4, 2]>(d)  y = Flatten(t)",
    "d = Reshape(x, six)  t = Transpose<perm = [4, 2, 0, 1, 3, 5]>(d)  y = Flatten<axis = 3>(t)",
    "d = Reshape(x, six)  m = Mul(d, comb)  h = HardSwish(m)  y = Flatten(h)",
    "d = Reshape(x, six)  s = Softmax<axis = 2>(d)  m = ReduceMax(s, axes)  y = Flatten(m)",
    "d = Reshape(x, six)  a, b = Split<axis = 3, num_outputs = 2>(d)  e = Exp(b)"
    "  c = Concat<axis = 1>(e, a)  p = Pad(c, pads)  y = Flatten(p)",
    "d = Reshape(x, six)  g = Gather<axis = 4>(d, picks)"
    "  t = Transpose<perm = [0, 1, 2, 3, 5, 4]>(d)  m = MatMul(g, t)  y = Flatten(m)",
    "d = Reshape(x, six)  s = Shape(d)  e = Expand(comb, s)  c = CumSum(e, two)  y = Flatten(c)",
]


@pytest.mark.parametrize("max_rank", [4, 3])
@pytest.mark.parametrize("body", DEEP)
def test_axes_are_merged_down_to_a_rank(body, max_rank):
    weights = {
        "six": [0, 2, 3, 2, 4, 3],
        "comb": normal(2, 1, 2, 1, 3),
        "axes": [1, 3, 4],
        "pads": [0, 1, 0, 0, 2, 0, 0, 0, 1, 0, 0, 1],
        "picks": [3, 0],
        "two": 2,
    }
    shape = (4, 6, 6) if "Depth" in body else (144,)
    proto = graph(body, ("n", *shape), **{k: x for k, x in weights.items() if k in body})
    limits = {"without": ["DepthToSpace"], "max_rank": max(max_rank, len(shape) + 1)}
    result = check_conversion(proto, 18, *({"x": normal(n, *shape)} for n in (1, 2)), **limits)
    assert max(ranks(result)) <= limits["max_rank"]


def test_an_output_of_too_high_a_rank_is_named():
    with pytest.raises(OnnxsmithError, match="output 'y': it has rank 5"):
        onnxsmith.convert(graph("y = Unsqueeze(x, last)", last=[-1]), max_rank=4)


def test_fixed_sizes_leave_no_shape_nodes():
    body = """s = Shape(x)  n = Gather(s, first)  t = Concat<axis = 0>(n, rest)
        p = Softmax<axis = 1>(x)  y = Reshape(p, t)"""
    proto = graph(body, ("n", 4, 6), 11, first=[0], rest=[-1])
    result = check_conversion(proto, 17, {"x": normal(2, 4, 6)}, dims={"n": 2})
    assert not {"Shape", "Gather", "Concat"} & set(op_types(result))


def test_simplify_undoes_no_limit():
    proto = graph("y = Gemm<transB = 1>(x, w, b)", (2, 8), w=normal(4, 8), b=normal(4))
    older = onnxsmith.convert(proto, 11, without=["Gemm"])
    for source in proto, older:
        result = onnxsmith.simplify(source, without=["Gemm"])
        assert op_types(result) == ["MatMul", "Add"]
        feeds = {"x": normal(2, 8)}
        assert_same(run_onnxruntime(result, feeds), run_onnxruntime(proto, feeds))


# Quantised models.

UNIT = {"s": np.float32(0.1), "z": np.uint8(100), "t": np.float32(0.4)}
PER_CHANNEL = {"ws": np.float32([0.01, 0.02, 0.03]), "wz": np.zeros(3, np.int8)}
QLINEAR = [
    ("com.microsoft.QLinearAdd(x, s, z, x, t, z, t, z)", "Add"),
    ("com.microsoft.QLinearSigmoid(x, s, z, s, z)", "Sigmoid"),
    (
        "com.microsoft.QLinearGlobalAveragePool<channels_last = 0>(x, s, z, s, z)",
        "GlobalAveragePool",
    ),
    ("com.microsoft.QLinearConcat<axis = 1>(t, z, x, s, z, x, t, z)", "Concat"),
    ("QLinearConv(x, s, z, filters, ws, wz, t, z, bias)", "Conv"),
    ("QLinearMatMul(x, s, z, matrix, ws, wz, t, z)", "MatMul"),
]


@pytest.mark.parametrize(("call", "real"), QLINEAR)
def test_a_qlinear_operator_becomes_a_pair(call, real):
    weights = {"filters": codes(3, 4, 3, 3), "matrix": codes(6, 3), "bias": np.int32([9, 0, -700])}
    text = f"(uint8[1, 4, 6, 6] x) => (uint8[a, b, c, d] y) {{y = {call}}}"
    proto = model(text, 13, MICROSOFT, **UNIT, **PER_CHANNEL, **weights)
    result = onnxsmith.convert(proto, 13, without=["QLinearConv", "QLinearMatMul"])
    *first, middle, last = op_types(result)
    assert (set(first), middle, last) == ({"DequantizeLinear"}, real, "QuantizeLinear")
    feeds = {"x": (codes(*IMAGE) // 4 + 100).astype(np.uint8)}
    got, want = (run_onnxruntime(each, feeds)[0].astype(int) for each in (result, proto))
    assert abs(got - want).max() <= 1  # A tie may round either way.


def qdq_gemm():
    body = """q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)
        b = DequantizeLinear<axis = 0>(w, ws, wz)  y = Gemm<transB = 1>(a, b)"""
    return graph(body, (2, 8), 13, w=codes(3, 8), **UNIT, **PER_CHANNEL)


@pytest.mark.parametrize("layer", ["MatMul", "Conv"])
def test_a_layer_that_is_replaced_still_reads_quantised_weights(layer):
    only = [layer, "Reshape", "QuantizeLinear", "DequantizeLinear"]
    result = check_conversion(qdq_gemm(), 13, {"x": normal(2, 8)}, only=only)
    writers = {node.output[0]: node.op_type for node in result.graph.node}
    (node,) = (node for node in result.graph.node if node.op_type == layer)
    assert writers[node.input[1]] == "DequantizeLinear"


def test_a_pool_between_pairs_becomes_a_convolution_with_quantised_weights():
    body = """q = QuantizeLinear(x, s, z)  r = DequantizeLinear(q, s, z)
        y = AveragePool<kernel_shape = [3, 3]>(r)"""
    proto = graph(body, s=UNIT["s"], z=UNIT["z"])
    result = check_conversion(proto, 13, {"x": normal(*IMAGE)}, without=["AveragePool"])
    assert op_types(result) == ["QuantizeLinear", *["DequantizeLinear"] * 2, "Conv"]


def test_scales_for_each_channel_stay_quantised_before_opset_13():
    with pytest.warns(OnnxsmithWarning, match="needs opset 13"):
        result = check_conversion(qdq_gemm(), 11, {"x": normal(2, 8)})
    assert op_types(result).count("DequantizeLinear") == 2
    assert "Cast" not in op_types(result)


def test_a_pair_of_high_rank_stays_a_pair():
    body = """d = Reshape(x, five)  t = Transpose<perm = [0, 2, 1, 3, 4]>(d)
        q = QuantizeLinear(t, s, z)  r = DequantizeLinear(q, s, z)  y = Flatten(r)"""
    proto = graph(body, five=[1, 2, 2, 6, 6], s=UNIT["s"], z=UNIT["z"])
    result = check_conversion(proto, 13, {"x": normal(*IMAGE)}, max_rank=4)
    assert "QuantizeLinear DequantizeLinear" in " ".join(op_types(result))
    assert max(ranks(result)) <= 4


def unpaired(proto):
    """The operators that do not stand between a DequantizeLinear and a QuantizeLinear."""
    nodes = proto.graph.node
    real = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    quantised = {node.input[0] for node in nodes if node.op_type == "QuantizeLinear"}
    others = (node for node in nodes if "uantizeLinear" not in node.op_type)
    return [n.op_type for n in others if n.input[0] not in real or set(n.output) - quantised]


def test_what_moved_the_codes_of_qlinear_operators_gets_pairs_too():
    body = """q = QuantizeLinear(x, s, z)  a = com.microsoft.QLinearSigmoid(q, s, z, fine, z)
        p = MaxPool<kernel_shape = [2, 2]>(a)  l, r = Split<axis = 1>(p)
        c = com.microsoft.QLinearAdd(l, fine, z, r, fine, z, s, z)  y = Flatten(c)"""
    text = f"(float[1, 4, 6, 6] x) => (uint8[1, 50] y) {{{body}}}"
    proto = model(text, 13, MICROSOFT, fine=np.float32(0.0071), s=UNIT["s"], z=UNIT["z"])
    result = check_conversion(proto, 13, {"x": normal(*IMAGE)}, max_rank=4)
    assert not unpaired(result)


def test_the_reshapes_of_a_replaced_layer_get_pairs():
    body = """q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)
        b = DequantizeLinear<axis = 0>(w, ws, wz)  g = Gemm<transB = 1>(a, b)
        c = QuantizeLinear(g, t, z)  y = DequantizeLinear(c, t, z)"""
    proto = graph(body, (2, 8), 13, w=codes(3, 8), **UNIT, **PER_CHANNEL)
    result = check_conversion(proto, 13, {"x": normal(2, 8)}, without=["Gemm", "MatMul"])
    assert "Reshape" in op_types(result) and not unpaired(result)


# The keywords.


def test_the_operators_may_be_listed_in_a_file(tmp_path, capsys):
    onnx.save(graph("y = LeakyRelu(x)"), source := tmp_path / "m.onnx")
    (listing := tmp_path / "npu.txt").write_text("Conv, PRelu  # LeakyRelu\nVendorMagic\n")
    assert cli.main(["convert", str(source), "--only", str(listing)]) == 0
    assert "VendorMagic" in capsys.readouterr().err
    assert op_types(onnx.load(tmp_path / "m.converted.onnx")) == ["PRelu"]


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"only": ["conv"]}, "did you mean Conv"),
        ({"only": "missing.txt"}, "no file or operator 'missing.txt'"),
        ({"only": []}, "one operator or more"),
        ({"max_rank": 0}, "1 or more"),
        ({}, "say what to convert to"),
        ({"only": ["Conv"]}, "Exp is not among the allowed operators"),
    ],
)
def test_limits_that_cannot_be_met_are_refused(limits, message):
    with pytest.raises(OnnxsmithError, match=message):
        onnxsmith.convert(graph("y = Exp(x)"), **limits)
