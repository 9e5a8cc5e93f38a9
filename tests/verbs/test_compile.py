"""What `compile` does on every target: options, variants and errors."""

import array

import ml_dtypes
import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith.errors import InputError, ModelError
from tests.support.models import assert_same, check, model, normal

PAIR = model("(float[batch,4] img, float[batch,4] mask) => (float[batch,4] y) {y = Add(img, mask)}")
X = normal(3, 4)


@pytest.fixture(scope="module", params=["reference", "cpu"])
def target(request):
    return request.param


@pytest.fixture(scope="module")
def pair(target):
    return onnxsmith.compile(PAIR, target)


def test_inputs_and_outputs_have_symbolic_shapes():
    proto = model("(float[n,4] x) => (float[?,4] y) {y = Concat<axis = 0>(x, x)}")
    compiled = onnxsmith.compile(proto, "reference")
    assert [(p.name, p.dtype, p.shape) for p in compiled.inputs] == [("x", "float32", ("n", 4))]
    assert compiled.outputs[0].shape == ("2*n", 4)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"img": X}, r"input 'mask' \(float32\[batch, 4\]\) is missing"),
        ({"img": X, "maks": X}, r"no input 'maks' \(did you mean 'mask'\?\)"),
        ({"img": X, "mask": X, "extra": X}, "no input 'extra'"),
        ({"img": X.astype(float), "mask": X}, "'img' has type float64.*float32"),
        ({"img": None, "mask": X}, "'img' has type NoneType"),
        ({"img": [[1], [2, 3]], "mask": X}, "'img' cannot be read as float32"),
        ({"img": X[0], "mask": X}, "'img' has rank 1"),
        ({"img": X, "mask": X[:, :3]}, "'mask' has size 3 on axis 1"),
        ({"img": X[:2], "mask": X}, "'batch' is 2 on axis 0 of input 'img', but 3 .* 'mask'"),
        ([X, X], "in a dict by name"),
    ],
)
def test_a_bad_call_names_the_input_and_the_cause(pair, feeds, message):
    with pytest.raises(InputError, match=message):
        pair.run(feeds)
    assert_same(pair.run({"img": X, "mask": X}), [X + X])


def test_dimensions_of_one_name_may_differ_where_the_graph_allows(pair):
    assert_same(pair.run({"img": X[:1], "mask": X}), [X[:1] + X])


class Exporter:
    """Offers nothing but DLPack."""

    def __dlpack__(self, **keywords):
        return X.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return X.__dlpack_device__()


@pytest.mark.parametrize(
    "value",
    [
        X.astype(">f4"),
        np.asfortranarray(X),
        X.tolist(),
        Exporter(),
        memoryview(array.array("f", X.ravel())).cast("B").cast("f", X.shape),
    ],
    ids=["big-endian", "fortran", "list", "dlpack", "buffer"],
)
def test_inputs_may_be_any_kind_of_array(pair, value):
    assert_same(pair.run({"img": value, "mask": X}), [X + X])


def test_torch_tensors_cross_with_gradients_and_as_bfloat16():
    torch = pytest.importorskip("torch")
    proto = model("(bfloat16[2] x) => (bfloat16[2] y) {y = Neg(x)}")
    x = torch.tensor([1.5, -2], dtype=torch.bfloat16, requires_grad=True)
    got = onnxsmith.compile(proto, "reference").run({"x": x})
    assert_same(got, [np.array([-1.5, 2], ml_dtypes.bfloat16)])


def test_a_torch_view_keeps_its_sign():
    torch = pytest.importorskip("torch")
    compiled = onnxsmith.compile(model("(float[2] x) => (y) {y = Identity(x)}"), "reference")
    assert_same(compiled.run({"x": torch.tensor([2j, -3j]).conj().imag}), [np.float32([-2, 3])])


def test_python_numbers_are_never_truncated():
    compiled = onnxsmith.compile(model("(int8 x) => (int8 y) {y = Neg(x)}"), "reference")
    assert_same(compiled.run({"x": 5}), [np.int8(-5)])
    for value in 1.5, 300:
        with pytest.raises(InputError, match=r"'x'.*would change"):
            compiled.run({"x": value})


def test_the_caller_owns_the_outputs(target):
    graph = "(float[3,4] x) => (float[3,4] x, float[3,4] a, float[3,4] b) {a = Identity(w) b = Identity(w)}"  # noqa: E501
    compiled, x = onnxsmith.compile(model(graph, w=X), target), X.copy()
    for _ in range(2):
        for output in compiled.run({"x": x}):
            assert_same(output, X)
            output[...] = 0
    assert_same(x, X)


def test_a_broken_requirement_names_the_node_and_the_size(target):
    proto = model("(float[n] x) => (float[2,?] y) {[halve] y = Reshape(x, s)}", s=[2, -1])
    with pytest.raises(InputError, match=r"halve.*n = 5"):
        onnxsmith.compile(proto, target).run({"x": normal(5)})


def test_a_value_that_decides_a_rank_gets_a_variant(target):
    proto = model("(float[n,4] x, int64[k] axes) => (y) {y = ReduceSum<keepdims = 0>(x, axes)}")
    feeds = [{"x": X, "axes": np.array(axes)} for axes in ([0], [0, 1], [0])]
    compiled = check(proto, *feeds, target=target)
    with pytest.raises(InputError, match="axis 7"):
        compiled.run({"x": X, "axes": np.array([7])})


def test_a_variant_keeps_its_own_copy_of_the_value():
    graph = """(float[n,4] x, int64[1] a, int64[1] b) => (y)
        {t = Unsqueeze(x, a) y = ReduceSum<keepdims = 0>(t, b)}"""
    compiled, a = onnxsmith.compile(model(graph), "reference"), np.array([0])
    compiled.run({"x": X, "a": a, "b": np.array([0])})
    a[0] = 2
    assert_same(compiled.run({"x": X, "a": np.array([0]), "b": np.array([1])}), [X.sum(0)[None]])


def test_an_input_of_unknown_rank_gets_a_variant_for_each(target):
    proto = model("(float[] x) => (float[] y) {y = Relu(x)}")
    compiled = check(proto, {"x": X}, {"x": X[0]}, {"x": X.T}, target=target)
    assert (compiled.inputs[0].type, compiled.inputs[0].shape) == ("tensor(float)", None)


def test_sequences_and_optionals(target):
    graph = """(seq(float[]) s, optional(float[4]) o) => (seq(float[]) t, bool has)
        {t = SequenceInsert(s, w) has = OptionalHasElement(o)}"""
    compiled = onnxsmith.compile(model(graph, w=X[0]), target)
    assert_same(compiled.run({"s": [X]}), [[X, X[0]], np.array(False)])
    assert_same(compiled.run({"s": [], "o": X[0]}), [[X[0]], np.array(True)])


def test_options_fix_sizes_and_values_and_cut_the_graph():
    proto = model("(float[n,4] x, float k) => (float[n,4] y) {t = Mul(x, k) y = Relu(t)}")
    compiled = onnxsmith.compile(proto, "reference", dims={"n": 3}, values={"k": 2}, outputs=["t"])
    assert [port.shape for port in compiled.inputs] == [(3, 4)]
    assert_same(compiled.run({"x": X}), [2 * X])
    with pytest.raises(InputError, match="'k' was made a constant"):
        compiled.run({"x": X, "k": 3})


@pytest.mark.parametrize(
    "options",
    [{"target": "abacus"}, {"threads": 0}, {"threads": "2"}, {"dims": [1]}, {"outputs": []}],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        onnxsmith.compile(PAIR, **options)


def test_what_is_no_model_is_refused(target, tmp_path):
    with pytest.raises(InputError, match="not int"):
        onnxsmith.compile(3, target)
    with pytest.raises(ModelError, match=r"absent\.onnx.*does not exist"):
        onnxsmith.compile(tmp_path / "absent.onnx", target)
    with pytest.raises(ModelError, match="folder"):
        onnxsmith.compile(tmp_path, target)


def test_later_changes_to_the_message_have_no_effect(target):
    proto = model("(float[] x) => (float[] y) {y = Relu(x)}")
    compiled = onnxsmith.compile(proto, target)
    proto.graph.node[0].op_type = "Neg"
    assert_same(compiled.run({"x": X}), [np.maximum(X, 0)])


def test_the_backend_runs_models_and_nodes():
    backend = onnxsmith.backend
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA:0")
    assert_same(backend.run_model(PAIR, [X, X], target="reference")["y"], X + X)
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    got = backend.run_node(node, [X, np.float32(0)], target="reference")
    assert_same(got, [np.minimum(X, 0)])


def test_the_backend_passes_on_every_keyword_of_compile_and_no_other():
    with pytest.raises(onnxsmith.OnnxsmithError, match="weights must be"):
        onnxsmith.backend.prepare(PAIR, weights="int3", rtol=1e-3)


def test_every_public_name_exists():
    assert all(getattr(onnxsmith, name) is not None for name in onnxsmith.__all__)
    assert not hasattr(onnxsmith, "nothing")
