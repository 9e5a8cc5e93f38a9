"""`quantize`. onnxruntime runs and judges what it writes."""

import tracemalloc
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxsmith
from onnxsmith import OnnxsmithError
from onnxsmith.rewrites.quantize.grids import fit_grid
from onnxsmith.rewrites.quantize.statistics import Histogram
from onnxsmith.verbs.quantize import quantised_model
from tests.support.models import model, normal, onnxruntime_session


def draw(*shape, count=16, spread=1):
    return [{"x": (normal(*shape) * spread).astype(np.float32)} for _ in range(count)]


def quantize(proto, samples, to="int8", **options):
    before = proto.SerializeToString()
    result = onnxsmith.quantize(proto, to, samples=samples, **{"target": "reference", **options})
    onnx.checker.check_model(result, full_check=True)
    assert proto.SerializeToString() == before
    assert (result.graph.input, result.graph.output) == (proto.graph.input, proto.graph.output)
    return result


def outputs(proto, samples):
    session = onnxruntime_session(proto)
    return np.concatenate([session.run(None, feeds)[0].ravel() for feeds in samples])


def error(result, proto, samples):
    got, expected = (outputs(x, samples).astype(np.float32) for x in (result, proto))
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def operators(proto):
    return Counter(node.op_type for node in proto.graph.node)


def writers(proto):
    return {name: node for node in proto.graph.node for name in node.output}


def arrays(proto):
    return {x.name: onnx.numpy_helper.to_array(x) for x in proto.graph.initializer}


def residual_network(opset=21):
    return model(
        """(float[n,3,12,12] x) => (float[n,10] y) {
            a = Conv<pads=[1,1,1,1]>(x, w1)  b = BatchNormalization(a, gain, b1, b1, gain)
            c = Relu(b)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)
            d = Conv<pads=[1,1,1,1], group=2>(p, w2, b1)  e = Add(d, p)  f = Relu(e)
            g = Conv(f, w3)  h = Concat<axis=1>(g, f)  i = GlobalAveragePool(h)  j = Flatten(i)
            y = Gemm<transB=1>(j, w4, b4)}""",
        opset,
        w1=normal(8, 3, 3, 3) / 5,
        gain=abs(normal(8)) + 1,
        b1=normal(8) / 4,
        w2=normal(8, 4, 3, 3) / 6,
        w3=normal(8, 8, 1, 1) / 3,
        w4=normal(10, 16),
        b4=normal(10),
    )


def perceptron(width=32, first=None):
    return model(
        f"""(float[b,n,{width}] x) => (float[b,n,{width}] y) {{
            [first] a = MatMul(x, w1)  h = Add(a, b1)  t = Erf(h)
            [second] c = MatMul(t, w2)  u = Erf(c)
            [third] y = MatMul(u, w3)}}""",
        w1=normal(width, width) / width**0.5 if first is None else first,
        b1=normal(width) / 4,
        w2=normal(width, width) / width**0.5,
        w3=normal(width, width),
    )


@pytest.mark.parametrize(("opset", "target"), [(11, "reference"), (21, "cpu")])
def test_a_whole_network_runs_in_integers(opset, target):
    proto = residual_network(opset)
    result = quantize(proto, draw(4, 3, 12, 12), target=target)
    unseen = draw(3, 3, 12, 12)
    assert error(result, proto, unseen) < 0.02
    written = writers(result)
    for node in result.graph.node:
        if node.op_type in ("Conv", "Gemm", "Add", "Concat", "MaxPool", "GlobalAveragePool"):
            assert {written[name].op_type for name in node.input} == {"DequantizeLinear"}
        if node.op_type == "Relu":
            assert written[node.input[0]].op_type in ("Conv", "Add")
    (ours,) = onnxsmith.compile(result, "reference").run(unseen[0])
    np.testing.assert_allclose(ours.ravel(), outputs(result, unseen[:1]), atol=0.1)


def assert_optimised_is_close(result, proto, feeds, most):
    """With all of onnxruntime's fusions, and the option that the manual gives."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    (got,) = onnxruntime.InferenceSession(result.SerializeToString(), options).run(None, feeds)
    expected = outputs(proto, [feeds])
    assert np.linalg.norm(got.ravel() - expected) < most * np.linalg.norm(expected)


def test_onnxruntime_runs_it_on_its_integer_kernels():
    result = quantize(proto := residual_network(), samples := draw(4, 3, 12, 12))
    assert_optimised_is_close(result, proto, samples[0], 0.02)


def test_onnxruntime_loads_a_weight_that_two_layers_share():
    text = "(float[n,64] x) => (float[n,64] y) {a = Gemm(x, w)  r = Relu(a)  y = Gemm(r, w)}"
    result = quantize(proto := model(text, w=normal(64, 64)), samples := draw(4, 64, count=3))
    assert_optimised_is_close(result, proto, samples[0], 0.03)
    assert result.ByteSize() < 0.45 * proto.ByteSize()


def test_a_value_may_have_its_channels_on_two_axes():
    proto = model(
        """(float[1,4,6,8] x) => (float[1,4,6,8] y) {
            a = Conv(x, w)  b = MatMul(x, v)  c = Add(b, bias)  y = Add(a, c)}""",
        w=normal(4, 4, 1, 1),
        v=normal(8, 8),
        bias=normal(8),
    )
    samples = draw(1, 4, 6, 8, count=3)
    assert error(quantize(proto, samples), proto, samples[:2]) < 0.02


@pytest.mark.parametrize("activations", ["auto", "static"])
@pytest.mark.parametrize("rows", [0, 4])
def test_an_input_that_the_samples_leave_blank_gets_no_fixed_scale(activations, rows):
    proto = model("(float[n,32] x) => (float[n,8] y) {y = MatMul(x, w)}", w=normal(32, 8))
    result = quantize(proto, draw(rows, 32, count=2, spread=0), activations=activations)
    assert error(result, proto, draw(4, 32, count=2)) < 0.02


@pytest.mark.parametrize(("least", "per_tensor"), [(-np.inf, False), (-1e9, True)])
def test_a_bias_may_be_a_mask(least, per_tensor):
    text = "(float[n,32] x) => (float[n,4] y) {a = Gemm(x, w, b)  y = Softmax(a)}"
    proto = model(text, w=normal(32, 4) / 6, b=np.float32([0, least, 1, 0]))
    samples = draw(4, 32, count=3)
    assert error(quantize(proto, samples, per_tensor=per_tensor), proto, samples[:2]) < 0.02


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("float16", "a = MatMul(x, w)  r = Relu(a)  y = MatMul(r, v)"),
        ("float", "p = Cast<to=1>(w)  q = Cast<to=1>(v)  a = MatMul(x, p)  y = MatMul(a, q)"),
    ],
)
def test_weights_of_half_precision(kind, body):
    w, v = (normal(96, 96, dtype=np.float16) / 8 for _ in range(2))
    proto = model(f"({kind}[n,96] x) => ({kind}[n,96] y) {{{body}}}", w=w, v=v)
    dtype = np.float16 if kind == "float16" else np.float32
    samples = [{"x": normal(4, 96, dtype=dtype)} for _ in range(3)]
    result = quantize(proto, samples)
    assert error(result, proto, samples[:2]) < 0.03
    assert result.ByteSize() < 0.6 * proto.ByteSize() and operators(result)["Cast"] <= 2


def test_the_weights_of_recurrent_layers_shrink():
    proto = model(
        """(float[t,1,64] x) => (float[2,1,32] y) {
            "", y = GRU<hidden_size=32, direction="bidirectional">(x, w, r)}""",
        w=normal(2, 96, 64) / 8,
        r=normal(2, 96, 32) / 6,
    )
    result = quantize(proto, samples := draw(3, 1, 64, count=2), max_error=0.02)
    assert error(result, proto, samples) < 0.02
    assert result.ByteSize() < 0.3 * proto.ByteSize()


def test_a_value_that_is_only_moved_keeps_its_grid():
    result = quantize(residual_network(), draw(1, 3, 12, 12, count=2))
    written = writers(result)
    moved = [
        (node, written[source.input[0]])
        for node in result.graph.node
        if node.op_type == "QuantizeLinear" and (source := written.get(node.input[0]))
        if source.op_type in ("MaxPool", "Flatten")
    ]
    assert len(moved) == 2
    assert all(after.input[1:] == before.input[1:] for after, before in moved)


def test_the_choices_for_npus():
    proto, options = residual_network(), {"per_tensor": True, "symmetric": True}
    result = quantize(proto, draw(4, 3, 12, 12), activations="static", **options)
    constants = arrays(result)
    for node in result.graph.node:
        if node.op_type.endswith("uantizeLinear"):
            scale, zero = (constants[name] for name in node.input[1:])
            assert (scale.shape, zero, zero.dtype.kind) == ((), 0, "i")
    assert error(result, proto, draw(3, 3, 12, 12)) < 0.04


@pytest.mark.parametrize(
    ("node", "x", "y", "w", "b"),
    [
        ('Conv<group=6, auto_pad="SAME_UPPER", strides=[2]>', (2, 6, 9), "n,6,5", (6, 1, 3), (6,)),
        (
            "Conv<dilations=[2,1,1], pads=[2,0,0,0,1,0]>",
            (2, 2, 4, 3, 3),
            "n,3,4,3,2",
            (3, 2, 2, 2, 2),
            (3,),
        ),
        ("ConvTranspose<group=2, strides=[2]>", (2, 4, 5), "n,6,11", (4, 3, 3), (6,)),
        ("Gemm<alpha=0.5, beta=2.0>", (8, 12), "n,5", (12, 5), (5,)),
        ("Gemm<alpha=0.5, transB=1>", (8, 12), "n,5", (5, 12), (1, 5)),
        ("Gemm", (8, 12), "n,5", (12, 5), ()),
        ("Gemm", (8, 12), "n,1", (12, 1), (1,)),
    ],
)
@pytest.mark.parametrize("activations", ["auto", "static"])
def test_each_kind_of_layer(node, x, y, w, b, activations):
    sizes = ",".join(map(str, x[1:]))
    text = f"(float[n,{sizes}] x) => (float[{y}] y) {{y = {node}(x, w, b)}}"
    proto = model(text, w=normal(*w), b=normal(*b))
    spread = np.geomspace(1, 0.01, x[0]).reshape(-1, *[1] * (len(x) - 1))
    samples = [{"x": (np.sin(3 * normal(*x)) * spread).astype(np.float32)} for _ in range(8)]
    result = quantize(proto, samples, activations=activations)
    assert error(result, proto, samples) < 0.015
    assert any(
        array.dtype.itemsize == 1 and array.size == np.prod(w) for array in arrays(result).values()
    )


def test_a_large_bias_beside_dead_weights_survives():
    weight = normal(4, 3, 1) * np.float32([1, 0, 1e-12, 1])[:, None, None]
    text = "(float[1,3,8] x) => (float[1,4,8] y) {y = Conv(x, w, b)}"
    proto = model(text, w=weight, b=np.float32([0, 9, -7, 0]))
    result = quantize(proto, samples := draw(1, 3, 8))
    np.testing.assert_allclose(
        outputs(result, samples[:1]).reshape(4, 8)[1:3, 0], [9, -7], rtol=1e-5
    )


def test_the_bias_makes_up_for_the_mean_error_of_the_weights():
    weight = np.full((64, 4), 0.0039, np.float32)  # Just under half a step.
    weight[0] = 1
    proto = model("(float[n,64] x) => (float[n,4] y) {y = Gemm(x, w)}", w=weight)
    samples = [{"x": 1 + feeds["x"] / 50} for feeds in draw(8, 64)]
    assert error(quantize(proto, samples, activations="static"), proto, samples) < 0.01


@pytest.mark.parametrize(("samples_with_it", "is_clipped"), [(1, True), (40, False)])
def test_an_outlier_is_clipped_only_if_it_is_rare(samples_with_it, is_clipped):
    histogram, usual = Histogram(), normal(500_000)
    for _ in range(40):
        histogram.add(usual)
    histogram.add(np.full(samples_with_it, 30, np.float32))
    assert (fit_grid([histogram], symmetric=True).scale * 127 < 25) == is_clipped


@pytest.mark.parametrize("per_tensor", [False, True])
def test_uneven_channels_between_convolutions_are_equalised(per_tensor):
    sizes = np.geomspace(1, 300, 16, dtype=np.float32)
    proto = model(
        "(float[n,4,8] x) => (float[n,16,8] y) "
        "{a = Conv(x, w1, b)  r = Relu(a)  y = Conv<group=16, pads=[1,1]>(r, w2)}",
        w1=normal(16, 4, 1) * sizes[:, None, None],
        b=normal(16) * sizes,
        w2=normal(16, 1, 3) / sizes[:, None, None],
    )
    result = quantize(proto, draw(8, 4, 8), per_tensor=per_tensor)
    assert error(result, proto, draw(8, 4, 8)) < 0.05
    assert "Mul" not in operators(result)


@pytest.mark.parametrize(
    ("norm", "extra"), [("LayerNormalization(x, gain, shift)", 0), ("Sinh(x)", 1)]
)
def test_outlier_channels_are_smoothed(norm, extra):
    sizes = np.where(np.arange(64) % 20, 1, 60).astype(np.float32)
    proto = model(
        f"""(float[1,n,64] x) => (float[1,n,8] y) {{
            h = {norm}  q = MatMul(h, w1)  k = MatMul(h, w2)  y = Sub(q, k)}}""",
        gain=sizes,
        shift=normal(64),
        **{name: normal(64, 8) / sizes[:, None] for name in ("w1", "w2")},
    )
    samples = [
        {"x": np.arcsinh(feeds["x"] * sizes) if extra else feeds["x"]} for feeds in draw(1, 9, 64)
    ]
    result = quantize(proto, samples, activations="static")
    assert error(result, proto, samples) < 0.04
    assert operators(result)["Mul"] == extra


def test_rows_of_very_different_sizes_are_scaled_at_run_time():
    proto, spread = perceptron(), np.where(np.arange(40) == 0, 100, 1)[:, None]
    samples, unseen = draw(1, 40, 32, spread=spread), draw(2, 40, 32, spread=spread)
    chosen, static = (quantize(proto, samples, activations=x) for x in ("auto", "static"))
    assert (operators(chosen)["MatMulInteger"], operators(static)["MatMulInteger"]) == (1, 0)
    assert error(chosen, proto, unseen) < error(static, proto, unseen) / 3
    (ours,) = onnxsmith.compile(chosen).run(unseen[0])
    np.testing.assert_allclose(ours.ravel(), outputs(chosen, unseen[:1]), atol=0.2)
    assert np.isfinite(outputs(chosen, [{"x": np.zeros((1, 2, 32), np.float32)}])).all()


def language_model(width=64, words=300):
    return model(
        f"""(int64[1,n] x) => (float[1,n,{words}] y) {{
            e = Gather(table, x)  h = MatMul(e, w1)  t = Tanh(h)  u = MatMul(t, w2)
            tied = Transpose<perm=[1,0]>(table)  y = MatMul(u, tied)}}""",
        table=normal(words, width),
        w1=normal(width, 4 * width) / 16,
        w2=normal(4 * width, width),
    )


def sentences(words=300):
    return [{"x": np.random.default_rng(seed).integers(words, size=(1, 24))} for seed in range(9)]


@pytest.mark.parametrize("per_tensor", [False, True])
def test_embedding_tables_shrink(per_tensor):
    result = quantize(proto := language_model(), sentences(), per_tensor=per_tensor)
    assert max(x.size for x in arrays(result).values() if x.dtype.itemsize > 1) <= 300
    assert error(result, proto, sentences()) < 0.03


@pytest.mark.parametrize(("to", "most"), [("int8", 0.02), ("int4", 0.15), ("float16", 0.002)])
def test_layers_in_branches(to, most):
    proto = model(
        """(float[n,128] x, bool c) => (float[n,128] y) {y = If(c) <
            then_branch = a () => (float[n,128] p) {p = MatMul(x, w)},
            else_branch = b () => (float[n,128] q) {t = Tanh(x)  q = MatMul(t, w)}>}""",
        w=normal(128, 128),
    )
    samples = [
        feeds | {"c": np.array(at % 2 == 0)} for at, feeds in enumerate(draw(2, 128, count=2))
    ]
    result = quantize(proto, samples, to)
    assert 0 < error(result, proto, samples) < most
    assert result.ByteSize() < 0.55 * proto.ByteSize()
    assert_optimised_is_close(result, proto, samples[0], most)


def test_the_report_ranks_layers_and_the_worst_are_left_in_float():
    proto, spread = perceptron(), np.where(np.arange(40) == 0, 100, 1)[:, None]
    samples, options = (
        draw(1, 40, 32, spread=spread),
        {"activations": "static", "target": "reference"},
    )
    _, report = quantised_model(proto, "int8", samples=samples, measure=True, **options)
    assert next(iter(report.ranking)) == "first"
    assert (report.calibrated_on, report.held_out) == (14, 2)
    result = quantize(proto, samples, **options)
    assert report.error == pytest.approx(error(result, proto, samples[7::8]), rel=0.01)

    result = quantize(proto, samples, max_error=0.03, **options)
    assert error(result, proto, samples[7::8]) <= 0.03 < report.error
    layers = (node for node in result.graph.node if node.op_type == "MatMul")
    assert [node.name for node in layers if node.input[1] in arrays(result)] == ["first"]
    with pytest.raises(OnnxsmithError, match="even one quantised layer"):
        quantize(proto, samples, max_error=1e-9, **options)


def test_int4_writes_the_weights_that_compile_would_use():
    result = quantize(proto := language_model(), None, "int4")
    (expected,) = onnxsmith.compile(proto, "reference", weights="int4").run(feeds := sentences()[0])
    np.testing.assert_allclose(outputs(result, [feeds]), expected.ravel(), rtol=1e-4, atol=1e-2)
    assert result.ByteSize() < 0.22 * proto.ByteSize()


def test_samples_correct_int4():
    proto, mixing = perceptron(128), normal(128, 128) * np.geomspace(1, 0.01, 128)[:, None] / 4
    samples = [{"x": (x["x"] @ mixing).astype(np.float32)} for x in draw(1, 128, 128, count=20)]
    plain, corrected = (quantize(proto, given, "int4") for given in (None, samples[:16]))
    assert error(corrected, proto, samples[16:]) < 0.7 * error(plain, proto, samples[16:])


def test_float16_halves_a_network():
    result = quantize(
        proto := residual_network(), samples := draw(2, 3, 12, 12, count=2), "float16"
    )
    assert operators(result)["Cast"] == 2
    assert {x.dtype.name for x in arrays(result).values()} == {"float16"}
    assert error(result, proto, samples) < 0.003


@pytest.mark.parametrize("has_samples", [True, False])
def test_float16_leaves_what_would_overflow_or_vanish(has_samples):
    proto = model(
        """(float[n,16] x) => (float[n,16] y) {
            [first] h = MatMul(x, w)  squares = Mul(h, h)  mean = ReduceMean<axes=[1]>(squares)
            padded = Add(mean, epsilon)  root = Sqrt(padded)  unit = Div(h, root)
            masked = Add(unit, mask)  shares = Softmax(masked)  [last] y = MatMul(shares, w)}""",
        17,
        w=normal(16, 16),
        epsilon=np.float32(1e-12),
        mask=np.where(np.arange(16) % 2, -1e30, 0).astype(np.float32),
    )
    samples = draw(4, 16, count=3, spread=np.array([200, 100, 1, 0])[:, None])
    result = quantize(proto, samples if has_samples else None, "float16")
    inferred = onnx.shape_inference.infer_shapes(result).graph.value_info
    halves = {x.name for x in inferred if x.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    narrowed = [
        node.op_type
        for node in result.graph.node
        if node.op_type != "Cast" and node.output[0] in halves
    ]
    assert narrowed == ["MatMul", "Div", "MatMul"]
    assert error(result, proto, samples) < 0.005


def test_float16_keeps_angles_exact():
    proto = model(
        "(float[n,1] x) => (float[n,16] y) {a = Mul(x, rates)  s = Sin(a)  y = MatMul(s, w)}",
        rates=np.geomspace(1, 0.01, 16, dtype=np.float32),
        w=normal(16, 16),
    )
    samples = draw(4, 1, count=2, spread=900)
    assert error(quantize(proto, samples, "float16"), proto, samples) < 0.002


def test_every_way_to_give_samples_gives_the_same_model(tmp_path):
    proto, samples = perceptron(), draw(1, 5, 32, count=3)
    for at, feeds in enumerate(samples):
        np.savez(tmp_path / f"{at}.npz", **feeds)

    def reusing_its_array():
        feeds = {"x": np.empty((1, 5, 32), np.float32)}
        for sample in samples:
            feeds["x"][:] = sample["x"]
            yield feeds

    expected = quantize(proto, samples)
    for given in tmp_path, sorted(tmp_path.iterdir()), reusing_its_array():
        assert quantize(proto, given) == expected


def test_memory_does_not_grow_with_the_samples():
    def peak(count):
        tracemalloc.start()
        quantize(proto, ({"x": normal(1, 2000, 32)} for _ in range(count)))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    proto = perceptron()
    assert peak(24) < peak(4) + 5 * 256_000


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"z": normal(1, 2, 32)}, "no input 'z'.*'x'.* is missing"),
        ({"x": normal(1, 2, 31)}, "input 'x' has size 31"),
        ({"x": normal(1, 2, 32, dtype=np.float64)}, "input 'x' has type float64"),
        ({"x": normal(1, 2, 32) * np.nan}, "input 'x' holds NaN"),
        ({"x": normal(1, 2, 32) * np.inf}, "input 'x' holds an infinity"),
    ],
)
def test_a_bad_sample_is_named(feeds, message, tmp_path):
    np.savez(path := tmp_path / "bad.npz", **feeds)
    for given, label in (path, "bad.npz"), ([*draw(1, 2, 32, count=2), feeds], "sample 2"):
        with pytest.raises(OnnxsmithError, match=f"{label}: .*{message}"):
            onnxsmith.quantize(perceptron(), samples=given, output=tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "int8 needs samples"),
        ({"samples": []}, "no samples"),
        ({"samples": 3}, "not int"),
        ({"samples": [normal(1, 2, 32)]}, "sample 0: .* in a dict"),
        ({"samples": "nowhere.npz"}, "cannot read nowhere.npz"),
        ({"to": "int3"}, 'to must be "int8"'),
        ({"to": "int4"}, "nothing can be quantised.* 16,384 weights"),
        ({"to": "int4", "symmetric": True}, "for int8"),
        ({"to": "int4", "max_error": 0.1}, "needs samples"),
        ({"max_error": -1}, "above 0"),
        ({"per_channel": True}, "no option 'per_channel'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(OnnxsmithError, match=message):
        onnxsmith.quantize(perceptron(), **options)
