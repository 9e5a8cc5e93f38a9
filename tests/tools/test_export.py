import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import onnxsmith
from onnxsmith.cli import main
from onnxsmith.errors import InputError, UnsupportedError
from tests.support.models import model, normal

LAYER = model("(float[n,3] x) => (float[n,2] y) {h = MatMul(x, w) y = Relu(h)}", w=normal(3, 2))
TEXT = model("(float[2] x) => (float[2] y) {[spell] s = Cast<to=8>(x) y = Cast<to=1>(s)}")
SQUEEZE = model("(float[1,3] x, int64[1] axes) => (float[?] y) {y = Squeeze(x, axes)}")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_other_files_stay_and_old_ones_are_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "model.py").write_text("old")
    written = onnxsmith.export(LAYER, tmp_path, to="torch")
    assert written == [tmp_path / "model.py", tmp_path / "model.safetensors"]
    found = contents(tmp_path)
    assert found.keys() == {"notes.txt", "model.py", "model.safetensors"}
    assert found["notes.txt"] == b"mine"
    assert b"nn.Linear" in found["model.py"]


def test_a_refusal_names_the_node_and_leaves_no_folder(tmp_path):
    with pytest.raises(UnsupportedError, match=r"'spell'.*string"):
        onnxsmith.export(TEXT, tmp_path / "a" / "b", to="torch")
    assert not contents(tmp_path)


def test_a_failure_while_moving_restores_the_folder(tmp_path, monkeypatch):
    onnxsmith.export(LAYER, tmp_path, to="torch")
    before, rename = contents(tmp_path), Path.rename

    def failing(source, target):
        if source.parts[-2:] == ("new", "model.safetensors"):
            raise PermissionError(13, "Permission denied")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(InputError, match="Permission denied"):
        onnxsmith.export(LAYER, tmp_path, to="torch", dims={"n": 1})
    assert contents(tmp_path) == before


def test_mistakes(tmp_path):
    with pytest.raises(InputError, match="choose from"):
        onnxsmith.export(LAYER, tmp_path, to="jax")
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="not a folder"):
        onnxsmith.export(LAYER, tmp_path / "file", to="torch")


def test_the_command_asks_for_a_value_and_takes_it(tmp_path, capsys):
    onnx.save(SQUEEZE, file := tmp_path / "net.onnx")
    command = ["export", str(file), "--to", "torch"]
    assert main(command) == 1
    assert "--value axes=" in capsys.readouterr().err
    assert main([*command, "--value", "axes=0", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["folder"] == str(tmp_path / "net_torch")
    assert "def forward(self, x):" in (tmp_path / "net_torch" / "model.py").read_text()


def test_exporting_imports_no_torch(tmp_path):
    onnx.save(LAYER, tmp_path / "net.onnx")
    script = "import sys, onnxsmith; onnxsmith.export('net.onnx', 'out', to='torch')\n"
    script += "assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
