"""`verify` between two models: where do they part?"""

import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith import cli
from tests.support.models import model, normal


def verify(ours, theirs, **options):
    return onnxsmith.verify(ours, against=theirs, target="reference", **options)


def test_tensors_of_other_names_are_paired():
    text = (
        "(float[8] Px) => (float[8] Py) {Pa = Neg(Px) Pb = Mul(Pa, w) Pc = Tanh(Pb) Py = Abs(Pc)}"
    )
    old, new = (model(text.replace("P", p), w=np.float32(w)) for p, w in [("old_", 1), ("new_", 2)])
    result = verify(new, old)
    assert result.divergence.startswith("the Mul node that writes 'new_b'")
    assert [layer.counterpart for layer in result.layers] == ["old_a", "old_b", "old_c", "old_y"]
    assert [bool(layer.error) for layer in result.layers] == [False, True, True, True]
    assert [layer.added for layer in result.layers] == [0, 1, 0, 0]


def test_where_no_tensors_correspond_it_says_so():
    ours = model("(float[8] x) => (float[8] y) {a = Sin(x)  b = Exp(a)  y = Abs(b)}")
    theirs = model("(float[8] x) => (float[8] y) {c = Cos(x)  d = Tanh(c)  y = Neg(d)}")
    assert verify(ours, theirs).divergence.startswith("cannot tell which of the 3 nodes")


def halved(body, interface, **weights):
    """The model in float32, and in float16."""
    full = model(f"(float[64] x) => (float[64] y) {{{body % ('x', 'y')}}}", **weights)
    text = f"(float16[64] x) => (float16[64] y) {{{body % ('x', 'y')}}}"
    if interface == "float32":
        inner = body % ("h", "r")
        text = f"(float[64] x) => (float[64] y) {{h = Cast<to=10>(x) {inner} y = Cast<to=1>(r)}}"
    return full, model(text, **{name: np.float16(x) for name, x in weights.items()})


@pytest.mark.parametrize("interface", ["float32", "float16"])
@pytest.mark.parametrize(
    ("first", "second", "culprit", "note"),
    [
        (1e4, 2e-8, "c", "its weight 'second' underflows float16"),
        (6e4, 1e-2, "b", "it overflows float16"),
    ],
)
def test_a_float16_copy_is_rounded_at_each_node(interface, first, second, culprit, note):
    body = "a = Exp(%s)  b = Mul(a, first)  c = Mul(b, second)  %s = Neg(c)"
    full, half = halved(body, interface, first=np.float32(first), second=np.float32(second))
    inputs = {"x": np.linspace(-1, 1, 64).tolist()}
    for result in verify(full, half, inputs=inputs), verify(half, full, inputs=inputs):
        assert f"writes '{culprit}'" in result.divergence
        assert note in result.divergence


def test_a_sound_float16_copy_passes():
    result = verify(*halved("a = Mul(%s, w)  %s = Tanh(a)", "float16", w=normal(64)), layers=True)
    assert result.ok, result
    assert 0 < max(layer.error for layer in result.layers) < 1e-3


def three_layers(quantised, middle_scale=0.02):
    def layer(x, y, scale):
        if not quantised:
            return f"{y} = Tanh({x})"
        return f"""{y}_raw = Tanh({x})  {y}_q = QuantizeLinear({y}_raw, {scale}, z)
            {y}{"" if y == "y" else "_dq"} = DequantizeLinear({y}_q, {scale}, z)"""

    tail = "_dq" * quantised
    body = " ".join(
        [layer("x", "a", "s"), layer("a" + tail, "b", "t"), layer("b" + tail, "y", "s")]
    )
    scales = {"s": np.float32(0.01), "t": np.float32(middle_scale), "z": np.int8(0)}
    return model(f"(float[256] x) => (float[256] y) {{{body}}}", **scales)


def test_the_layer_that_saturates_is_named():
    result = verify(three_layers(False), three_layers(True, middle_scale=0.004))
    assert "writes 'b'" in result.divergence
    assert "saturates" in result.divergence
    first, second, third = (layer.added for layer in result.layers)
    assert second > 5 * max(first, third)


def test_integer_inputs_and_outputs_are_compared_as_real_numbers():
    real = model("(float[64] x) => (float[64] y) {y = Tanh(x)}")
    codes = model(
        """(int8[64] x) => (int8[64] y) {
        a = DequantizeLinear(x, s, z)  b = Tanh(a)  y = QuantizeLinear(b, t, z)}""",
        s=np.float32(0.04),
        t=np.float32(0.008),
        z=np.int8(0),
    )
    assert verify(real, codes, tolerance=0.1).ok
    assert verify(codes, real, tolerance=0.1).ok


def ranked(selection, scores):
    """The same boxes, ranked by these scores."""
    selections = {
        "TopK": "best, chosen = TopK(scores, six)  y = Gather(x, chosen)",
        "NonMaxSuppression": """s = Reshape(scores, row)  found = NonMaxSuppression(boxes, s, six)
            chosen = Gather<axis = 1>(found, two)  y = Gather(x, chosen)""",
    }
    boxes = np.float32([[[0, 2 * i, 1, 2 * i + 1] for i in range(6)]])
    weights = {"scores": np.float32(scores), "six": [6], "row": [1, 1, 6], "two": 2, "boxes": boxes}
    return model(f"(float[6,4] x) => (float[k,4] y) {{{selections[selection]}}}", **weights)


@pytest.mark.parametrize("selection", ["TopK", "NonMaxSuppression"])
def test_rows_may_change_places_only_among_near_ties(selection):
    ours = ranked(selection, [0.9, 0.7, 0.700001, 0.5, 0.3, 0.1])
    assert verify(ours, ranked(selection, [0.9, 0.700001, 0.7, 0.5, 0.3, 0.1])).ok
    assert not verify(ours, ranked(selection, [0.9, 0.7, 0.700001, 0.3, 0.5, 0.1])).ok


def test_the_command_lists_the_layers(tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("a.onnx", "b.onnx")]
    for path, quantised in zip(paths, (False, True)):
        onnx.save(three_layers(quantised, 0.004), path)
    assert cli.main(["verify", paths[0], "--against", paths[1], "--target", "reference"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].split()[-3:] == ["error", "added", "error"]
    assert "saturates" in lines[2]


def test_a_conversion_may_move_each_quantised_layer_by_one_step(tmp_path, capsys):
    """The odd sums of codes are ties, which floats round either way."""
    proto = model(
        """(uint8[64,4] x) => (uint8[64,4] y) {
        a = QLinearMatMul(x, s, z, w, s, z, t, z)  y = QLinearMatMul(a, t, z, w, s, z, t, z)}""",
        s=np.float32(0.1),
        t=np.float32(0.02),
        z=np.uint8(0),
        w=np.eye(4, dtype=np.uint8) * 7,
    )
    onnx.save(proto, path := tmp_path / "m.onnx")
    np.save(given := tmp_path / "x.npy", np.arange(256, dtype=np.uint8).reshape(64, 4))
    assert cli.main(["convert", str(path), str(given), "--without", "QLinearMatMul"]) == 0
    assert "within one quantisation step" in capsys.readouterr().out
