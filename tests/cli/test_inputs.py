"""Options and files in the forms that people give them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxsmith.cli import main, options
from onnxsmith.errors import InputError
from tests.support.models import assert_same, model, normal

SUB = "(float[n,4] a, float[n,4] b) => (float[n,4] y) {y = Sub(a, b)}"
A, B = normal(3, 4), normal(3, 4, seed=1)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(proto, line, status=0):
        onnx.save(proto, "m.onnx")
        verb, *words = line.split()
        target = ["--target", "reference"] if verb == "run" else []
        assert main([verb, "m.onnx", *words, *target]) == status
        printed = capsys.readouterr()
        return printed.out + printed.err

    return command


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        *((text, [1, 3, 8]) for text in ("[1,3,8]", "(1, 3, 8)", "1x3x8", "1 3 8", "1 X 3 X 8")),
        ("['batch', 3, max2]", ["batch", 3, "max2"]),
        ("(None, -1, ?)", [None] * 3),
        ("(5,)", [5]),
        ("index", ["index"]),
        ("[]", []),
    ],
)
def test_the_forms_of_a_shape(text, shape):
    assert options.keywords(shapes=[f"x={text}"]) == {"shapes": {"x": shape}}


@pytest.mark.parametrize(
    "text", ["Nx3x8", "NxC", "[1,3", "1,,3", "1;3", "1.0,3", "{1,3}", "1,3x8", "-2", "9" * 30]
)
def test_a_shape_that_is_unclear_is_refused(text):
    with pytest.raises(InputError, match="--shape x="):
        options.keywords(shapes=[f"x={text}"])


@pytest.mark.parametrize(
    ("names", "files"), [(("", ""), "0.pb 1.pb"), ("ab", "1.pb 0.pb"), ("ba", "b=1.pb a=0.pb")]
)
def test_tensors_as_the_model_zoo_ships_them(command, names, files):
    for index, (array, name) in enumerate(zip((A, B), names)):
        onnx.save_tensor(numpy_helper.from_array(array, name), f"{index}.pb")
    command(model(SUB), f"run {files} -o y.pb")
    assert_same(numpy_helper.to_array(onnx.load_tensor("y.pb")), A - B)


@pytest.mark.parametrize("name", ["x.pb", "x.npy", "x.npz"])
def test_a_damaged_input_gets_one_line(command, name):
    onnx.save_tensor(numpy_helper.from_array(A), "x.pb")
    np.save("x.npy", A)
    np.savez_compressed("x.npz", a=A)
    content = Path(name).read_bytes()
    for damaged in content[:-9], content[:7] + b"(" * 70 + content[77:], b"":
        Path(name).write_bytes(damaged)
        (line,) = command(model(SUB), f"run {name}", status=1).splitlines()
        assert name in line


@pytest.mark.parametrize("widened", [False, True])
@pytest.mark.parametrize(
    ("type", "dtype"), [("bfloat16", ml_dtypes.bfloat16), ("float8e5m2", ml_dtypes.float8_e5m2)]
)
def test_narrow_types_in_numpy_files(command, type, dtype, widened):
    proto, values = model(f"({type}[3] x) => (y) {{y = Cast<to=1>(x)}}"), np.float32([1.5, -2, 0])
    np.savez("x.npz", x=values if widened else values.astype(dtype))
    command(proto, "run x.npz -o y.npy")
    assert_same(np.load("y.npy"), values)
    np.save("x.npy", values + 0.001)
    assert "has type float32" in command(proto, "run x.npy", status=1)


def test_outputs_whose_names_clash_are_all_saved(command):
    proto = model("(float[3,4] x) => (seq(float[3,4]) s, y) {s = SequenceConstruct(x) y = Neg(x)}")
    proto.graph.output[1].name = proto.graph.node[1].output[0] = "s.0"
    np.save("x.npy", A)
    command(proto, "run x.npy -o out.npz")
    with np.load("out.npz") as saved:
        assert_same([saved["s.0"], saved["s.0_"]], [-A, A])
    assert ".npz" in command(proto, "run x.npy -o out.csv", status=1)


def test_an_absurd_size_is_named(command):
    proto = model("(float[2000000000,2000000000] x) => (y) {y = Relu(x)}")
    assert "not enough memory for input 'x'" in command(proto, "run", status=1)
    assert "not checked" in command(proto, "simplify")
    assert "more than C can address" in command(proto, "export --to c --static", status=1)


@pytest.mark.parametrize("verb", ["simplify", "convert --opset 17"])
def test_a_rewrite_that_only_gives_nan_is_written_but_not_checked(command, verb):
    proto = model("(float[4] x) => (float[4] y) {a = Sub(x, x) y = Div(a, a)}")
    assert not json.loads(command(proto, f"{verb} -o out.onnx --json"))["check"]["checked"]
    assert Path("out.onnx").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc/self/maps.")
@pytest.mark.parametrize("verb", ["simplify", "simplify --inputs t", "convert --opset 17"])
def test_no_draft_is_deleted_while_it_is_mapped(command, monkeypatch, verb):
    unlink, mapped = os.unlink, []

    def watched(path, *, dir_fd=None):
        full = Path(f"/proc/self/fd/{dir_fd}" if dir_fd else "", path).resolve()
        mapped.append(str(full) in Path("/proc/self/maps").read_text())
        unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", watched)
    command(model("(float[n,999] x) => (y) {t = Neg(x) y = Add(t, w)}", w=normal(999)), verb)
    assert mapped
    assert not any(mapped)


def test_a_name_outside_the_encoding_of_the_terminal(tmp_path):
    proto = model("(float[2] x) => (y) {y = Neg(x)}")
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "é入"
    onnx.save(proto, tmp_path / "m.onnx")
    line = [sys.executable, "-m", "onnxsmith", "inspect", tmp_path / "m.onnx"]
    printed = subprocess.check_output(line, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "é\\u5165" in printed.decode("cp1252")
