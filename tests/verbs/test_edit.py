"""`edit`, and cuts in the verbs that run or export."""

import pickle

import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith import OnnxsmithError, cli
from onnxsmith.verbs.rewrite import edit as editing
from tests.support.converting import op_types
from tests.support.models import assert_same, model, normal, run_onnxruntime

X, W = normal(2, 3), normal(3)
CHAIN = model(
    """(float[n,3] x, float[1] spare) => (float[n,3] y) <float[n,3] scaled> {
    scaled = Mul(x, w)  positive = Relu(scaled)  y = Neg(positive)}""",
    w=W,
)
CALLS = model(
    """(float[n,3] x) => (float[n,3] y) {a = local.Block<k = 2.0>(x)  y = local.Block<k = 3.0>(a)}
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Block <k> (p) => (q) {c = Constant<value_float: float = @k>()  m = Mul(p, c)  q = local.Act(m)}
    <domain: "local", opset_import: ["": 21]>
    Act (u) => (v) {e = Exp(u)  v = Sin(e)}""",
    domains={"local": 1},
)
#: As dynamo exports it: the head reads the image's shape.
FLATTENING = model(
    """(float[n,3,2] image) => (float[n,6] y) {batch = Shape<end = 1>(image)  features = Relu(image)
    shape = Concat<axis = 0>(batch, rest)  y = Reshape(features, shape)}""",
    rest=[-1],
)


def edited(proto, **edits):
    before = proto.SerializeToString()
    result = onnxsmith.edit(proto, **edits)
    assert proto.SerializeToString() == before
    onnx.checker.check_model(result, full_check=True)
    return result


def wiring(proto):
    return [(node.op_type, node.input, node.output) for node in proto.graph.node]


def ports(proto):
    return [[value.name for value in side] for side in (proto.graph.input, proto.graph.output)]


def test_renaming_changes_nothing_else():
    there = edited(CHAIN, rename={"x": "y", "y": "x", "w": "gain"}, rename_dims={"n": "batch"})
    assert ports(there) == [["y", "spare"], ["x"]]
    assert there.graph.value_info[-1].type.tensor_type.shape.dim[0].dim_param == "batch"
    back = edited(there, rename={"x": "y", "y": "x", "gain": "w"}, rename_dims={"batch": "n"})
    assert (wiring(back), back.graph.input) == (wiring(CHAIN), CHAIN.graph.input)


def test_an_inner_value_gives_way_to_a_new_name():
    result = edited(CHAIN, rename={"y": "scaled"}, drop_unused_inputs=True)
    assert ports(result) == [["x"], ["scaled"]]
    assert_same(run_onnxruntime(result, {"x": X}), [-np.maximum(X * W, 0)])


def test_a_dimension_is_renamed_in_formulas():
    proto = onnxsmith.infer_shapes(model("(float[n] x) => (y) {y = Concat<axis = 0>(x, x)}"))
    (output,) = edited(proto, rename_dims={"n": "rows"}).graph.output
    assert output.type.tensor_type.shape.dim[0].dim_param == "2*rows"


def test_an_output_is_added():
    result = edited(CHAIN, add_outputs=["positive"])
    assert wiring(result) == wiring(CHAIN)
    want = np.maximum(X * W, 0)
    assert_same(run_onnxruntime(result, {"x": X, "spare": X[0, :1]}), [-want, want])


def test_functions_are_inlined():
    result = edited(CALLS, inline=True)
    assert not result.functions
    assert_same(run_onnxruntime(result, {"x": X}), run_onnxruntime(CALLS, {"x": X}))


def test_a_cut_reaches_into_functions_and_leaves_other_calls():
    result = edited(CALLS, outputs=["y/q/e"], inputs=["a/m"])
    assert ports(result) == [["a/m"], ["y/q/e"]]
    assert "Act" in op_types(result)
    small = X / 4
    assert_same(run_onnxruntime(result, {"a/m": small}), [np.exp(np.sin(np.exp(small)) * 3)])


def test_every_verb_cuts_inside_functions(tmp_path):
    onnx.save(CALLS, path := tmp_path / "m.onnx")
    cut, feeds = {"inputs": ["a/m"], "outputs": ["y/q/e"]}, {"a/m": X / 4}
    onnxsmith.export(path, tmp_path / "library", to="library", **cut)
    cold, warm = (onnxsmith.compile(path, **cut) for _ in range(2))
    for runner in cold, pickle.loads(pickle.dumps(warm)), onnxsmith.load(tmp_path / "library"):
        assert_same(runner.run(feeds), [np.exp(np.sin(np.exp(X / 4)) * 3)])
    assert onnxsmith.verify(path, outputs=cut["outputs"])
    assert onnxsmith.inspect(path, **cut)["outputs"][0]["name"] == "y/q/e"


@pytest.mark.parametrize("dims", [{}, {"n": 2}])
def test_an_input_of_which_only_the_shape_is_read_is_cut_off(dims):
    feeds = {"features": normal(2, 3, 2)}
    want = [feeds["features"].reshape(2, 6)]
    for verb in onnxsmith.edit, onnxsmith.simplify:
        assert_same(run_onnxruntime(verb(FLATTENING, inputs=["features"], dims=dims), feeds), want)
    tail = onnxsmith.compile(FLATTENING, target="reference", inputs=["features"], dims=dims)
    assert_same(tail.run(feeds), want)


def test_run_and_export_start_at_a_value(tmp_path):
    onnx.save(CHAIN, path := tmp_path / "m.onnx")
    np.save(given := tmp_path / "scaled.npy", X)
    command = [str(path), "--inputs", "scaled"]
    result = tmp_path / "y.npy"
    assert cli.main(["run", *command, str(given), "--target", "reference", "-o", str(result)]) == 0
    assert_same(np.load(result), -np.maximum(X, 0))
    assert cli.main(["export", *command, "--to", "c", "-o", str(tmp_path / "c")]) == 0
    header = (tmp_path / "c" / "model.h").read_text()
    assert "scaled" in header
    assert "spare" not in header


def test_two_models_are_joined_at_a_common_opset():
    before = model(
        "(uint8[n,3] x) => (float[n,3] y) {scaled = Cast<to = 1>(x) y = Softmax<axis = 0>(scaled)}",
        opset=11,
    )
    result = edited(before, join=CHAIN, connect={"y": "x"})
    assert ports(result) == [["x", "spare"], ["y"]]
    pixels, spare = np.uint8([[1, 2, 3], [3, 0, 1]]), X[0, :1]
    (middle,) = run_onnxruntime(before, {"x": pixels})
    want = run_onnxruntime(CHAIN, {"x": middle, "spare": spare})
    assert_same(run_onnxruntime(result, {"x": pixels, "spare": spare}), want)


def test_a_model_is_joined_to_itself():
    result = edited(CALLS, join=CALLS)
    (middle,) = run_onnxruntime(CALLS, {"x": X / 9})
    assert_same(
        run_onnxruntime(result, {"x": X / 9}), run_onnxruntime(CALLS, {"x": middle}), 1e-3, 1e-3
    )


@pytest.mark.parametrize(
    ("proto", "edits", "message"),
    [
        (CHAIN, {"add_outputs": ["positiv"]}, "no value 'positiv'; it has 'positive'"),
        (CHAIN, {"rename": {"x": "spare"}}, "'spare' would stand for 2 values"),
        (CHAIN, {"rename": {"x": ""}}, "from names to names"),
        (CHAIN, {"rename_dims": {"m": "k"}}, "no dimension 'm'; it has 'n'"),
        (CHAIN, {"renam": {}}, "try rename"),
        (CHAIN, {"join": CHAIN}, "--connect OUTPUT=INPUT"),
        (CHAIN, {"join": FLATTENING}, r"is float32\[n, 3\], but 'image'"),
        (CALLS, {"outputs": ["m"]}, "2 calls have a value 'm': choose, as in 'a/m', 'y/m'"),
    ],
)
def test_a_wrong_edit_is_refused(proto, edits, message):
    with pytest.raises(OnnxsmithError, match=message):
        onnxsmith.edit(proto, **edits)


def test_nothing_is_written_if_the_values_change(tmp_path, monkeypatch):
    def spoil(model, names):
        model.graph[-1].op_type = "Abs"

    monkeypatch.setattr(editing, "rename_dimensions", spoil)
    with pytest.raises(OnnxsmithError, match="differs from the original"):
        onnxsmith.edit(CHAIN, rename={"x": "pixels"}, output=tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


def test_the_command_reads_external_data(tmp_path, capsys):
    large = model("(float[n,64] x) => (float[n,64] y) {y = MatMul(x, w)}", w=normal(64, 64))
    feeds = {"x": normal(1, 64)}
    want = run_onnxruntime(large, {"x": run_onnxruntime(large, feeds)[0]})
    onnx.save(large, path := tmp_path / "m.onnx", save_as_external_data=True)
    assert cli.main(["edit", str(path), "--join", str(path), "--rename", "y=twice"]) == 0
    assert "the outputs agree" in capsys.readouterr().out
    assert_same(run_onnxruntime(onnx.load(tmp_path / "m.edited.onnx"), feeds), want, atol=1e-4)


@pytest.mark.parametrize("verb", ["join", "quantize"])
def test_the_weights_of_no_input_are_replaced(verb, tmp_path):
    proto = model("(float[n,3] y) => (float[n,90] z) {z = MatMul(y, w)}", w=normal(3, 90))
    path, weights = tmp_path / "in.onnx", tmp_path / "weights"
    onnx.save(proto, path, save_as_external_data=True, location=weights.name, size_threshold=0)
    attempts = {
        "join": lambda: onnxsmith.edit(CHAIN, join=path, output=weights),
        "quantize": lambda: onnxsmith.quantize(path, to="float16", output=weights),
    }
    with pytest.raises(OnnxsmithError, match="holds the weights"):
        attempts[verb]()
