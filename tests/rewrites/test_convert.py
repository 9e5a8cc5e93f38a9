"""`convert` on whole models."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import onnxsmith
from tests.support.converting import check_conversion, converted, op_types
from tests.support.models import assert_same, model, normal, run_onnxruntime


def with_functions(graph, functions, opset):
    header = f'<domain: "local", opset_import: ["": {opset}, "local": 1]>'
    return model(graph + "".join(f"\n{header} {text}" for text in functions), opset, {"local": 1})


@pytest.mark.parametrize("opset", [7, 11, 17])
def test_layer_norm_and_gelu_are_spelt_out_and_keep_their_weights(opset):
    graph = """(float[n,3,8] x) => (float[n,3,8] y) {
        t = LayerNormalization<axis=1>(x, scale, bias)  y = Gelu(t)}"""
    proto = model(graph, scale=normal(3, 8), bias=normal(3, 8, seed=1))
    result = check_conversion(
        proto, opset, *({"x": normal(n, 3, 8) + 100} for n in (1, 4)), atol=1e-4
    )
    assert {"scale", "bias"} <= {tensor.name for tensor in result.graph.initializer}


def test_einsum_over_separated_axes():
    graph = """(float[a,b,c] x, float[c,d,a] z) => (float[b,d] y) {
        y = Einsum<equation="abc,cda->bd">(x, z)}"""
    sizes = [(2, 3, 4, 5), (1, 2, 3, 1)]
    feeds = [{"x": normal(a, b, c), "z": normal(c, d, a)} for a, b, c, d in sizes]
    assert "MatMul" in op_types(check_conversion(model(graph), 11, *feeds))


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample_with_points_outside(mode):
    graph = f"""(float[n,2,h,w] x, float[n,p,q,2] g) => (float[n,2,p,q] y) {{
        y = GridSample<mode="{mode}">(x, g)}}"""
    feeds = [{"x": normal(n, 2, h, 4), "g": normal(n, 3, h, 2)} for n, h in ((1, 3), (2, 5))]
    check_conversion(model(graph), 11, *feeds)


def test_attention_with_an_empty_cache_and_a_full_one():
    graph = """(float[b,4,s,8] q, float[b,2,s,8] k, float[b,2,p,8] past)
        => (float[b,4,s,8] y, float[b,2,?,8] keys, float[b,2,?,8] values) {
        y, keys, values = Attention<is_causal=1>(q, k, k, , past, past)}"""
    feeds = [
        {"q": normal(2, 4, s, 8), "k": normal(2, 2, s, 8), "past": normal(2, 2, p, 8)}
        for s, p in ((3, 0), (1, 5))
    ]
    check_conversion(model(graph, 23), 11, *feeds)


def test_hard_swish_and_a_one_sided_clip():
    graph = "(float[n] x) => (float[n] y) {t = HardSwish(x)  y = Clip(t, , top)}"
    check_conversion(model(graph, top=np.float32(0.5)), 10, {"x": 4 * normal(20)})


def test_reductions_share_axes_or_have_none():
    graph = """(float[2,n] x) => (float[2,1] a, float[2,1] b, float[1,1] c, float[2,n] d) {
        a = ReduceSum(x, axes)  b = ReduceMax(x, axes)  c = ReduceMean(x)
        d = ReduceSum<noop_with_empty_axes=1>(x)}"""
    result = check_conversion(model(graph, axes=[-1]), 11, {"x": normal(2, 3)})
    assert not result.graph.initializer


def test_reshapes_get_their_shared_shape_as_an_attribute():
    graph = "(float[6] x) => (float[2,3] a, float[2,3] b) {a = Reshape(x, s)  b = Reshape(x, s)}"
    result = converted(model(graph, s=[2, 3]), 4)
    assert [(n.input, n.attribute[0].ints) for n in result.graph.node] == [(["x"], [2, 3])] * 2


@pytest.mark.parametrize("size", ["7", "n"])
def test_an_uneven_split(size):
    graph = f"""(float[{size}] x) => (float[?] a, float[?] b, float[?] c) {{
        a, b, c = Split<num_outputs=3>(x)}}"""
    check_conversion(
        model(graph), 12, *({"x": normal(n)} for n in ([7, 9] if size == "n" else [7]))
    )


def test_fused_operators_are_decomposed_only_on_the_way_down():
    graph = "(float[n,4] x) => (float[n,4] y) {y = com.microsoft.BiasGelu(x, b)}"
    proto = model(graph, 14, {"com.microsoft": 1}, b=normal(4))
    assert len(check_conversion(proto, 11, {"x": normal(3, 4)}).opset_import) == 1
    assert op_types(converted(proto, 17)) == ["BiasGelu"]


def test_what_onnxruntime_puts_in_the_default_domain_is_decomposed_on_the_way_up_too():
    graph = "(float[n,4] x) => (float[n,4] y) {y = SimplifiedLayerNormalization(x, g)}"
    check_conversion(model(graph, 13, g=normal(4)), 21, {"x": normal(3, 4)})


def test_without_reaches_into_decompositions():
    graph = '(float[n,4] x) => (float[n] y) {t = Gelu(x)  y = Einsum<equation="ij->i">(t)}'
    options = {"without": ["Einsum", "Erf", "Gelu"]}
    result = check_conversion(model(graph), 21, {"x": normal(3, 4)}, **options)
    assert not set(options["without"]) & set(op_types(result))


def test_without_says_when_it_cannot_or_does_not_know_the_name():
    proto = model("(float[n] x) => (float[n] y) {[wave] y = Sin(x)}")
    with pytest.raises(onnxsmith.OnnxsmithError, match=r"'wave'.*Sin is to be left out"):
        onnxsmith.convert(proto, 21, without=["Sin"])
    with pytest.raises(onnxsmith.OnnxsmithError, match="did you mean Einsum"):
        onnxsmith.convert(proto, 21, without=["einsum"])


def test_a_refusal_lists_every_obstacle_and_the_lowest_opset():
    graph = """(float[2,3] x, int64[1] axes, string[n] s) => (float[?,?] y, string[n] t) {
        [total] y = ReduceSum(x, axes)  [joined] t = StringConcat(s, s)}"""
    with pytest.raises(onnxsmith.OnnxsmithError) as refusal:
        onnxsmith.convert(model(graph), 11)
    _, first, second, last = str(refusal.value).splitlines()
    assert "'total'" in first and "axes is not a constant" in first
    assert "'joined'" in second and "needs opset 20" in second
    assert last == "the lowest opset that can be reached is 20"


def test_a_fixed_value_clears_the_way():
    graph = "(float[n,3] x, int64[1] axes) => (float[?,?] y) {y = ReduceSum(x, axes)}"
    result = converted(model(graph), 11, values={"axes": [1]}, dims={"n": 2})
    x = normal(2, 3)
    assert_same(run_onnxruntime(result, {"x": x}), [x.sum(1, keepdims=True)])


@pytest.mark.parametrize("opset", [0, 99, "11", 11.5, True])
def test_an_opset_that_is_none(opset):
    with pytest.raises(onnxsmith.OnnxsmithError, match="from 1 to"):
        onnxsmith.convert(model("(float[n] x) => (float[n] y) {y = Relu(x)}"), opset)


def test_names_and_notes_survive():
    graph = "(float[n,3,2] x) => (float[n,3,2] y) {[a] t = Softmax<axis=1>(x)  [b] y = Mish(t)}"
    proto = model(graph)
    proto.doc_string, proto.graph.output[0].doc_string = "model", "output"
    proto.metadata_props.add(key="author", value="someone")
    for node in proto.graph.node:
        node.doc_string = f"about {node.name}"
    result = converted(proto, 11)
    nodes = {node.name: node for node in result.graph.node}
    assert (nodes["a"].op_type, nodes["a"].doc_string) == ("Softmax", "about a")
    assert (nodes["b"].output, nodes["b"].doc_string) == (["y"], "about b")
    assert any(node.output == ["t"] for node in result.graph.node)
    assert (result.doc_string, result.metadata_props) == ("model", proto.metadata_props)
    assert result.graph.output == proto.graph.output


@pytest.mark.parametrize(
    ("opset", "version"), [(7, 3), (9, 4), (11, 6), (13, 7), (17, 8), (23, 11)]
)
def test_the_ir_version_matches(opset, version):
    graph = """(float[2,3] x) => (float[6] y) {
        s = Constant<value=int64[1]{6}>()  t = Add(x, w)  y = Reshape(t, s)}"""
    result = check_conversion(model(graph, w=normal(3)), opset, {"x": normal(2, 3)})
    assert result.ir_version == version
    assert "Identity" not in op_types(result)
    assert [value.name for value in converted(result, 21).graph.input] == ["x"]


def test_the_ml_domain_follows():
    node = "ai.onnx.ml.LabelEncoder<keys_tensor=int64[2]{1,2}, values_floats=[0.5,1.5]>(x)"
    proto = model(f"(int64[n] x) => (float[n] y) {{y = {node}}}", 21, {"ai.onnx.ml": 4})
    result = check_conversion(proto, 11, {"x": np.int64([2, 3, 1])})
    assert (result.ir_version, result.opset_import[1].version) == (6, 2)


def test_unknown_operators_are_stepped_over():
    graph = "(float[n,3] x) => (float[n,1] y) {t = acme.Blur(x)  y = ReduceSum(t, axes)}"
    result = converted(model(graph, 21, {"acme": 2}, axes=[1]), 11)
    assert op_types(result) == ["Blur", "ReduceSum"]


@pytest.mark.parametrize("opset", [7, 11])
def test_subgraphs_are_converted_where_they_stand(opset):
    graph = """(float[n,3] x, int64 trips, bool go) => (float[?,?] y) {
        y = Loop(trips, go, x) <body = b (int64 i, bool c, float[n,3] s) => (bool d, float[n,3] t) {
            d = Identity(c)
            total = ReduceSum(s, axes)
            t = If(c) <then_branch = p () => (float[n,3] u) {v = Mish(total)  u = Add(v, x)},
                       else_branch = q () => (float[n,3] w) {w = Softmax<axis=0>(s)}>}>}"""
    feeds = {"x": normal(2, 3), "trips": np.array(3), "go": np.array(True)}
    assert op_types(check_conversion(model(graph, axes=[1]), opset, feeds)) == ["Loop"]


def test_a_branch_that_cannot_run_is_no_obstacle():
    graph = """(float[n,3] x, int64[1] axes) => (float[?,?] y) {
        y = If(yes) <then_branch = p () => (float[n,3] u) {u = Mish(x)},
                     else_branch = q () => (float[?,?] w) {w = ReduceSum(x, axes)}>}"""
    check_conversion(model(graph, yes=True), 11, {"x": normal(2, 3), "axes": np.array([0])})


def test_branches_of_different_shapes_need_opset_11():
    graph = """(float[2] x, bool c) => (float[?] y) {
        y = If(c) <then_branch = p () => (float[2] u) {u = Neg(x)},
                   else_branch = q () => (float[4] w) {w = Concat<axis=0>(x, x)}>}"""
    with pytest.raises(onnxsmith.OnnxsmithError, match="can be reached is 11"):
        onnxsmith.convert(model(graph), 10)


def test_a_branch_that_cannot_run_may_have_another_shape():
    graph = """(float[2] x) => (float[?] y) {
        count = Size(x)  c = Equal(count, two)
        y = If(c) <then_branch = p () => (float[?] u) {u = Neg(x)},
                   else_branch = q () => (float[?] w) {w = Concat<axis=0>(x, x)}>}"""
    check_conversion(model(graph, two=2), 10, {"x": normal(2)})


def test_a_batched_scan_becomes_a_loop():
    graph = """(float[2,3] s, float[2,t,3] x) => (float[2,3] z, float[2,t,3] y) {
        z, y = Scan<num_scan_inputs=1, body = b (float[3] a, float[3] e) => (float[3] c, float[3] d)
            {c = Add(a, e)  d = Neg(c)}>(, s, x)}"""
    check_conversion(model(graph, 8), 13, {"s": normal(2, 3), "x": normal(2, 4, 3)})


MEAN = "Mean <axes> (a) => (b) {b = ReduceMean<axes: ints = @axes>(a)}"
TWICE = "Twice <axes> (a) => (b) {c = local.Mean<axes: ints = @axes>(a)  b = Add(c, c)}"
CALLS = """(float[n,3] x) => (float[1,3] a, float[n,1] b, float[n,1] c) {
    a = local.Mean<axes=[0]>(x)  b = local.Twice<axes=[1]>(x)  c = local.Mean<axes=[1]>(x)}"""


@pytest.mark.parametrize(
    ("opset", "names"), [(18, {"Mean", "Mean_2", "Twice"}), (11, {"Mean", "Twice"}), (7, set())]
)
def test_functions_get_a_copy_for_each_body_that_they_need(opset, names):
    result = check_conversion(with_functions(CALLS, [MEAN, TWICE], 13), opset, {"x": normal(2, 3)})
    assert {function.name for function in result.functions} == names


def test_output_is_written_and_a_refusal_writes_nothing(tmp_path):
    proto = model("(string[n] s) => (string[n] t) {t = StringConcat(s, s)}")
    with pytest.raises(onnxsmith.OnnxsmithError):
        onnxsmith.convert(proto, 11, output=tmp_path / "low.onnx")
    assert onnxsmith.convert(proto, 20, output=tmp_path / "ok.onnx") is None
    assert [file.name for file in tmp_path.iterdir()] == ["ok.onnx"]
    assert onnx.load(tmp_path / "ok.onnx").opset_import[0].version == 20


def test_bernoulli_does_not_follow_the_faulty_body():
    result = converted(model("(float[n] p) => (float[n] y) {y = Bernoulli(p)}"), 11)
    certain = np.float32([0, 1, 1, 0])
    assert_same(run_onnxruntime(result, {"p": certain}), [certain])


def test_a_range_whose_bounds_are_vectors_of_one_element():
    proto = model(
        "(int64[1] a, int64[1] b) => (int64[?] y) {y = Range(a, b, two)}", two=np.int64(2)
    )
    result = run_onnxruntime(converted(proto, 10), {"a": np.int64([3]), "b": np.int64([10])})
    assert_same(result, [np.arange(3, 10, 2)])


def test_celu_with_a_negative_alpha_follows_its_formula():
    x = normal(9)
    result = converted(model("(float[n] x) => (float[n] y) {y = Celu<alpha = -2.0>(x)}"), 9)
    want = np.maximum(x, 0) + np.minimum(0, -2 * np.expm1(x / -2))
    assert_same(run_onnxruntime(result, {"x": x}), [want])


def test_dequantised_halves_stay_halves():
    graph = "(int8[n] q) => (float16[n] y) {y = DequantizeLinear(q, s)}"
    check_conversion(
        model(graph, s=np.float16(0.03)), 13, {"q": np.int8([-128, 5, 127])}, rtol=1e-3
    )


def test_a_count_to_unpack_may_be_a_vector_of_one():
    graph = "(uint8[n,m] x) => (uint8[n,4] y) {y = Unpack<bits = 4>(x, count)}"
    result = converted(model(graph, 29, count=[4]), 13)
    assert_same(
        run_onnxruntime(result, {"x": np.uint8([[0x21, 0xF3]])}), [np.uint8([[1, 2, 3, 15]])]
    )


def test_a_flag_that_is_neither_0_nor_1_counts_as_true():
    proto = model("(int64 n) => (float[?] y) {y = HannWindow<periodic = -3>(n)}")
    check_conversion(proto, 11, {"n": np.array(10)})


@pytest.mark.parametrize(
    ("graph", "opset"),
    [
        ("(uint8[8] x) => (y) {y = Pack<bits = 5, output_type = 1>(x)}", 29),
        (
            """(seq(float[n]) x) => (y) {
                y = SequenceMap(x) <body = each (float[n] item) => (size) {size = Shape(item)}>
            }""",
            17,
        ),
    ],
)
def test_a_body_that_onnx_fails_to_build_is_a_refusal(graph, opset):
    with pytest.raises(onnxsmith.OnnxsmithError, match=r"Pack|SequenceMap"):
        onnxsmith.convert(model(graph, opset), opset=10)


@pytest.mark.parametrize("rows", [2, 2000])
def test_four_bit_weights_are_widened(rows):
    weights = np.random.default_rng(0).integers(-8, 8, (rows, 8)).astype(ml_dtypes.int4)
    graph = f"""(float[8] x) => (float[{rows}] y) {{
        t = DequantizeLinear<block_size=4>(w, s)  y = MatMul(t, x)}}"""
    check_conversion(model(graph, w=weights, s=normal(rows, 2)), 13, {"x": normal(8)})


def test_layer_norm_with_statistics_and_a_bias_that_broadcasts():
    graph = """(float[n,h,w] x, float[h,w] s, float[w] b)
        => (float[n,h,w] y, float[n,1,1] mean, float[n,1,1] inverse) {
        y, mean, inverse = LayerNormalization<axis=-2>(x, s, b)}"""
    check_conversion(model(graph), 11, {"x": normal(2, 3, 4), "s": normal(3, 4), "b": normal(4)})


def test_a_constant_whose_value_is_no_tensor_is_refused():
    proto = model("() => (int64[2] y) {y = Constant<value = [1, 2]>()}")
    with pytest.raises(onnxsmith.OnnxsmithError, match="'value' must be of type TENSOR"):
        onnxsmith.convert(proto, opset=11)


@pytest.mark.parametrize(
    "nodes", ["y = LayerNormalization(x, g, ones)", "t = Gelu(g)  y = Add(x, t)"]
)
def test_a_default_input_can_still_be_overridden(nodes):
    ones, x = np.ones(3, np.float32), normal(2, 3)
    proto = model(f"(float[n,3] x, float[3] g) => (float[n,3] y) {{{nodes}}}", g=ones, ones=ones)
    check_conversion(proto, 11, {"x": x}, {"x": x, "g": normal(3)})


def test_a_default_that_must_be_an_attribute_becomes_a_constant_with_a_warning():
    graph = "(float[n,3] x, int64[1] axes) => (float[?,?] y) {y = ReduceSum(x, axes)}"
    with pytest.warns(onnxsmith.OnnxsmithWarning, match="no longer override"):
        result = check_conversion(model(graph, axes=[1]), 11, {"x": normal(2, 3)})
    assert [value.name for value in result.graph.input] == ["x"]


def test_a_sequence_map_over_elements_of_several_sizes():
    graph = """(float[4,2] x) => (float[?,2] y) {
        s = SplitToSequence(x, sizes)
        m = SequenceMap(s) <body = b (float[?,2] e) => (float[?,2] u) {u = Neg(e)}>
        y = ConcatFromSequence<axis=0>(m)}"""
    check_conversion(model(graph, sizes=[1, 3]), 13, {"x": normal(4, 2)})


@pytest.mark.parametrize("opset", [7, 9, 11, 12])
@pytest.mark.parametrize(
    ("node", "dtype"),
    [
        *(("Clip(x, low, high)", dtype) for dtype in ("int8", "int32", "int64", "float64")),
        ("Max(x, low)", "float64"),
        ("MaxPool<kernel_shape=[2,2]>(x)", "float64"),
        ("DepthToSpace<blocksize=2>(x)", "uint8"),
        ("LeakyRelu(x)", "float64"),
        ("PRelu(x, high)", "int32"),
    ],
)
def test_what_onnxruntime_loads_it_loads_afterwards(node, dtype, opset):
    name = "double" if dtype == "float64" else dtype
    graph = f"({name}[n,4,2,2] x) => ({name}[?,?,?,?] y) {{y = {node}}}"
    proto = model(graph, 18, low=np.array(3, dtype), high=np.array(9, dtype))
    check_conversion(proto, opset, {"x": (np.arange(16) - 4).reshape(1, 4, 2, 2).astype(dtype)})


def test_a_type_that_onnxruntime_never_had_is_left_alone():
    graph = "(double[1,1,n] x, double[1,1,3] w) => (double[1,1,?] y) {y = Conv(x, w)}"
    assert op_types(converted(model(graph, 22), 11)) == ["Conv"]


@pytest.mark.parametrize("opset", [9, 10, 11])
def test_an_affine_grid_of_a_size_that_is_an_input(opset):
    graph = (
        "(float[n,2,3] theta, int64[4] size) => (float[n,?,?,2] y) {y = AffineGrid(theta, size)}"
    )
    check_conversion(
        model(graph), opset, {"theta": normal(2, 2, 3), "size": np.array([2, 1, 3, 4])}
    )


def test_an_identity_of_a_sequence_goes_below_opset_14():
    graph = """(int64[n] x) => (int64[?] y) {
        s = SequenceConstruct(x, x) t = Identity(s) y = ConcatFromSequence<axis = 0>(t)}"""
    proto, feeds = model(graph, opset=14), {"x": np.arange(3)}
    assert_same(
        run_onnxruntime(onnxsmith.convert(proto, opset=13), feeds), [np.tile(feeds["x"], 2)]
    )
