"""`weights=`, which compresses a float model's large matrices and tables."""

import json
import pickle

import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith.cli import main
from tests.support.models import assert_same, model, normal, run_onnxruntime

#: The table is the last layer's matrix too.
LANGUAGE = """(int64[n] tokens) => (float[n,301] y) {
    e = Gather(table, tokens)  h = Gemm(e, w, b)  r = Relu(h)  y = Gemm<transB=1>(r, table)
}"""
WEIGHTS = {"table": normal(301, 165), "w": normal(165, 165) / np.float32(13), "b": normal(165)}
TOKENS = {"tokens": np.array([0, 7, 300, -2, 11])}
#: Bytes for each weight, and the error as a share of the largest result.
KINDS = {"float16": (2, 1e-3), "int8": (1.07, 2e-2), "int4": (0.68, 0.25)}


def share(got, want):
    return np.abs(got - want).max() / np.abs(want).max()


def product(w):
    text = f"(float[n,{len(w)}] x) => (float[n,?] y) {{y = MatMul(x, w)}}"
    return model(text, w=w)


def as_used(w, kind):
    compiled = onnxsmith.compile(product(w), "reference", weights=kind)
    return compiled.run({"x": np.eye(len(w), dtype=np.float32)})[0]


@pytest.mark.parametrize("kind", KINDS)
def test_both_targets_move_the_results_a_little_and_alike(kind):
    proto = model(LANGUAGE, **WEIGHTS)
    (want,) = run_onnxruntime(proto, TOKENS)
    assert share(onnxsmith.compile(proto).run(TOKENS)[0], want) < 1e-5
    compiled = onnxsmith.compile(proto, weights=kind)
    (got,) = compiled.run(TOKENS)
    assert KINDS[kind][1] / 20 < share(got, want) < KINDS[kind][1]
    assert share(onnxsmith.compile(proto, "reference", weights=kind).run(TOKENS)[0], got) < 1e-5
    assert_same(pickle.loads(pickle.dumps(compiled)).run(TOKENS), [got], 0, 0)


@pytest.mark.parametrize(("kind", "block", "steps"), [("int8", 64, 128), ("int4", 32, 8)])
def test_each_weight_is_within_a_step_of_its_own_block(kind, block, steps):
    sizes = np.float32(10) ** np.arange(-2, 3, dtype=np.float32).repeat(block)[:, None]
    w = normal(5 * block, 131) * sizes
    w[:block, 0] = 0
    errors, blocks = (np.abs(x).reshape(5, block, -1) for x in (as_used(w, kind) - w, w))
    step = blocks.max(1, keepdims=True) / steps
    assert (errors <= step * 1.001).all()
    assert errors.mean() < 0.3 * step.mean()


@pytest.mark.parametrize(
    ("kind", "block", "steps", "most"), [("int8", 64, 128, 0.9), ("int4", 32, 8, 0.85)]
)
def test_chosen_scales_lose_less_than_those_that_span_the_block(kind, block, steps, most):
    w = normal(256, 131)
    blocks = w.reshape(-1, block, 131)
    step = np.take_along_axis(blocks, np.abs(blocks).argmax(1, keepdims=True), 1) / -steps
    plain = np.rint(blocks / step).clip(-steps, steps - 1) * step
    assert np.square(as_used(w, kind) - w).sum() < most * np.square(plain - blocks).sum()


@pytest.mark.parametrize("size", [1e-30, 1e30])
@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_scales_have_the_range_of_float32(kind, size):
    w = normal(130, 131) * np.float32(size)
    assert share(as_used(w, kind), w) < KINDS[kind][1]


@pytest.mark.parametrize("is_tied", [True, False])
def test_a_tied_table_is_stored_once_and_so_affords_eight_bits(is_tied, tmp_path):
    """As exporters write it: the last layer's matrix is a transposed copy, and a norm follows."""
    table = normal(1001, 162)
    last = table.T.copy() if is_tied else normal(162, 1001)
    proto = model(
        """(int64[n] i) => (float[n,162] e, float[n,1001] y) {
            e = Gather(table, i)  squares = Mul(e, e)  size = ReduceMax(squares, axes)
            one = Sign(size)  normed = Mul(e, one)  y = MatMul(normed, last)
        }""",
        table=table,
        last=last,
        axes=[1],
    )
    onnxsmith.export(proto, tmp_path, to="library", weights="int4")
    assert (tmp_path / "model.weights").stat().st_size < 1.1 * 5 / 8 * 2 * table.size
    loaded, index = onnxsmith.load(tmp_path), np.arange(-1001, 1001, 7)
    rows, logits = loaded.run({"i": index})
    assert (share(rows, table[index]) < KINDS["int8"][1]) == is_tied
    assert (share(logits, table[index] @ last) < KINDS["int8"][1]) == is_tied
    with pytest.raises(onnxsmith.OnnxsmithError, match="1001 is out of range for a size of 1001"):
        loaded.run({"i": np.array([1001])})


def test_a_float16_model():
    weights = {name: array.astype(np.float16) for name, array in WEIGHTS.items()}
    proto = model(LANGUAGE.replace("float[", "float16["), **weights)
    (got,) = onnxsmith.compile(proto, weights="int8").run(TOKENS)
    assert got.dtype == np.float16
    assert 2e-3 < share(got, run_onnxruntime(proto, TOKENS)[0]) < 2e-2


def test_float16_is_plain_rounding():
    w = normal(130, 131)
    assert_same(as_used(w, "float16"), w.astype(np.float16).astype(np.float32), 0, 0)


@pytest.mark.parametrize(
    ("shape", "first", "kind"),
    [((100, 100), 1, "int4"), ((20, 2000), 1, "int4"), ((130, 131), 1e6, "float16")],
)
def test_small_matrices_and_those_out_of_range_stay(shape, first, kind):
    w = normal(*shape)
    w[0, 0] = first
    with pytest.warns(onnxsmith.OnnxsmithWarning, match=f"nothing was compressed to {kind}"):
        assert_same(as_used(w, kind), w, 0, 0)


def test_masks_rotary_tables_and_quantised_weights_stay():
    proto = model(
        """(int64[n] i, float[n,128] x) => (float[n,128] a, float[n,128] b, float[n,128] c) {
            a = Gather(mask, i)
            rows = Gather(sines, i)  b = Mul(rows, x)
            w = DequantizeLinear(q, s)  c = MatMul(x, w)
        }""",
        mask=np.where(np.tri(128), normal(128, 128), -np.inf).astype(np.float32),
        sines=np.sin(normal(128, 128)),
        q=(normal(128, 128) * 20).astype(np.int8),
        s=np.float32(0.01),
    )
    feeds = {"i": np.array([3, 99]), "x": normal(2, 128)}
    with pytest.warns(onnxsmith.OnnxsmithWarning, match="nothing was compressed"):
        compiled = onnxsmith.compile(proto, "reference", weights="int4")
    assert_same(compiled.run(feeds), run_onnxruntime(proto, feeds))


def test_weights_inside_a_branch():
    proto = model(
        """(bool c, float[n,165] x) => (float[n,165] y) {y = If(c) <
            then_branch = t () => (float[n,165] a) {a = MatMul(x, w)},
            else_branch = e () => (float[n,165] b) {b = Neg(x)}>
        }""",
        w=WEIGHTS["w"],
    )
    feeds = {"c": np.array(True), "x": normal(2, 165)}
    (got,) = onnxsmith.compile(proto, weights="int8").run(feeds)
    assert 1e-3 < share(got, feeds["x"] @ WEIGHTS["w"]) < 2e-2


def test_an_unknown_kind_is_refused():
    with pytest.raises(onnxsmith.OnnxsmithError, match=r"weights must be .*, not 'int3'"):
        onnxsmith.compile(model(LANGUAGE, **WEIGHTS), weights="int3")


@pytest.mark.parametrize("command", ["run", "bench --seconds 0"])
def test_commands_say_how_far_the_outputs_moved(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(proto := model(LANGUAGE, **WEIGHTS), "m.onnx")
    np.savez("in.npz", **TOKENS)
    (got,) = onnxsmith.compile(proto, weights="int8").run(TOKENS)
    error = share(got, run_onnxruntime(proto, TOKENS)[0])
    line = f"{command} m.onnx in.npz --weights int8".split()
    assert main(line) == 0
    assert f"'y' moved by up to {100 * error:.2g}% of" in capsys.readouterr().out
    assert main([*line, "--json"]) == 0
    outputs = json.loads(capsys.readouterr().out)["drift"]["outputs"]
    assert outputs == [{"name": "y", "error": pytest.approx(error, rel=1e-2)}]


@pytest.mark.parametrize("kind", KINDS)
def test_an_export_holds_them_compressed(kind, tmp_path, capsys):
    onnx.save(proto := model(LANGUAGE, **WEIGHTS), tmp_path / "m.onnx")
    assert main(["export", str(tmp_path / "m.onnx"), "--to", "library", "--weights", kind]) == 0
    assert "'y' moved by up to" in capsys.readouterr().out
    want = onnxsmith.compile(proto, "reference", weights=kind).run(TOKENS)[0]
    assert share(onnxsmith.load(tmp_path / "m_library").run(TOKENS)[0], want) < 1e-5
    # Columns are filled up to whole strips, which here may add a third.
    most = 1.35 * KINDS[kind][0] * (2 * 301 + 165) * 165
    assert (tmp_path / "m_library" / "model.weights").stat().st_size < most


def test_an_export_to_torch_is_refused(tmp_path):
    with pytest.raises(onnxsmith.OnnxsmithError, match="--weights is for --to c"):
        onnxsmith.export(model(LANGUAGE, **WEIGHTS), tmp_path, to="torch", weights="int8")
