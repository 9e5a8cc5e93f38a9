import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from onnx.external_data_helper import set_external_data

import onnxsmith
from onnxsmith.cli import main
from onnxsmith.errors import InputError, UnsupportedError
from onnxsmith.verbs.export.folders import RECORD
from tests.support.models import model, normal

LAYER = model("(float[n,3] x) => (float[n,2] y) {h = MatMul(x, w) y = Relu(h)}", w=normal(3, 2))
TEXT = model("(float[2] x) => (float[2] y) {[spell] s = Cast<to=8>(x) y = Cast<to=1>(s)}")
SQUEEZE = model("(float[1,3] x, int64[1] axes) => (float[?] y) {y = Squeeze(x, axes)}")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_other_files_stay_and_an_earlier_export_is_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    onnxsmith.export(SQUEEZE, tmp_path, to="torch", values={"axes": [0]})
    written = onnxsmith.export(LAYER, tmp_path, to="torch")
    assert written == [tmp_path / "model.py", tmp_path / "model.safetensors"]
    found = contents(tmp_path)
    assert found.keys() == {"notes.txt", "model.py", "model.safetensors", RECORD}
    assert found["notes.txt"] == b"mine"
    assert b"nn.Linear" in found["model.py"]
    assert written[0].stat().st_mode == written[1].stat().st_mode


@pytest.mark.parametrize("exported_before", [False, True])
@pytest.mark.parametrize(
    ("to", "name"), [("c", "Makefile"), ("c", "model_src/graph.c"), ("torch", "model.safetensors")]
)
def test_only_force_replaces_a_file_of_the_users(tmp_path, to, name, exported_before):
    if exported_before:
        onnxsmith.export(LAYER, tmp_path, to=to)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name}.*--force"):
        onnxsmith.export(LAYER, tmp_path, to=to)
    assert contents(tmp_path) == before
    onnxsmith.export(LAYER, tmp_path, to=to, force=True)
    assert (tmp_path / name).read_bytes() != b"mine"
    onnxsmith.export(LAYER, tmp_path, to=to, dims={"n": 2})


def test_an_input_stays_even_if_an_export_wrote_it(tmp_path):
    w = normal(64, 64)
    proto = model("(float[n,64] x) => (float[n,64] y) {y = MatMul(x, w)}", w=w)
    onnxsmith.export(proto, tmp_path, to="c")
    set_external_data(proto.graph.initializer[0], "model.weights", 0, w.nbytes)
    proto.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(InputError, match=r"model.weights \(the model is read from it"):
        onnxsmith.export(tmp_path / "m.onnx", tmp_path, to="c")


def test_weights_from_another_export_are_replaced_unless_they_were_edited(tmp_path):
    onnxsmith.export(LAYER, tmp_path / "other", to="c", dims={"n": 1})
    onnxsmith.export(LAYER, tmp_path, to="c")
    theirs = (tmp_path / "other" / "model.weights").read_bytes()
    (tmp_path / "model.weights").write_bytes(b"edit" + theirs[4:])
    with pytest.raises(InputError, match="edited"):
        onnxsmith.export(LAYER, tmp_path, to="c")
    (tmp_path / "model.weights").write_bytes(theirs)
    onnxsmith.export(LAYER, tmp_path, to="c")


def test_outdated_sources_go_and_the_users_own_stay(tmp_path):
    onnxsmith.export(LAYER, tmp_path, to="c")
    (mine := tmp_path / "model_src" / "mine.c").write_text("mine")
    written = onnxsmith.export(SQUEEZE, tmp_path, to="c", values={"axes": [0]})
    assert set(mine.parent.iterdir()) == {mine, *(p for p in written if p.parent == mine.parent)}


def test_modes_and_links_are_kept(tmp_path):
    script, weights = onnxsmith.export(LAYER, tmp_path / "out", to="torch")
    script.chmod(0o750)
    before = weights.rename(elsewhere := tmp_path / "elsewhere").read_bytes()
    weights.symlink_to(elsewhere)
    onnxsmith.export(SQUEEZE, tmp_path / "out", to="torch", values={"axes": [0]})
    assert script.stat().st_mode & 0o777 == 0o750
    assert weights.is_symlink() and elsewhere.read_bytes() != before


def test_a_refusal_names_the_node_and_leaves_no_folder(tmp_path):
    with pytest.raises(UnsupportedError, match=r"'spell'.*string"):
        onnxsmith.export(TEXT, tmp_path / "a" / "b", to="torch")
    assert not list(tmp_path.iterdir())


def test_a_failure_while_moving_restores_the_folder(tmp_path, monkeypatch):
    onnxsmith.export(LAYER, tmp_path, to="torch")
    before, rename, failures = contents(tmp_path), Path.rename, []

    def failing(source, target):
        if target.name == "model.safetensors" and not failures:
            failures.append(source)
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
