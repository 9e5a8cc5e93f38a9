"""What users have stored goes on opening: library folders and pickles, as a6cef19 wrote them."""

import io
import json
import os
import pickle
import pickletools
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx
import pytest

import onnxsmith
from onnxsmith.errors import BuildError, InputError
from onnxsmith.tools import OLD_NAMES
from tests.support.models import assert_same, model, normal

X, W = normal(3, 300), normal(300)
GRAPH = "(float[n,300] x) => (float[n,300] y) {y = Mul(x, w)}"
WRITE = """if True:
    import pathlib, pickle, onnxsmith
    assert pathlib.Path(onnxsmith.__file__).is_relative_to(pathlib.Path.cwd())
    onnxsmith.export("model.onnx", "library", to="library", name="old")
    options = onnxsmith.SessionOptions(intra_op_num_threads=2, logid="old")
    content = pathlib.Path("whole.onnx").read_bytes()
    stored = {
        "compiled": onnxsmith.compile("model.onnx", dims={"n": 3}, threads=1),
        "bytes": onnxsmith.compile(content, exact=True),
        "reference": onnxsmith.compile(content, "reference"),
        "loaded": onnxsmith.load("library"),
        "session": onnxsmith.InferenceSession(content, options),
    }
    for name, value in stored.items():
        pathlib.Path(name + ".pickle").write_bytes(pickle.dumps(value))"""


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A folder of what that commit's own code wrote."""
    folder, root = tmp_path_factory.mktemp("a6cef19"), Path(__file__).parents[2]
    git = ["git", "-C", root]
    if not shutil.which("git") or subprocess.call([*git, "cat-file", "-e", "a6cef19"]):
        pytest.skip("the old code comes from the repository's history, which is not here")
    archive = subprocess.check_output([*git, "archive", "--format=zip", "a6cef19", "src"])
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    onnx.save(model(GRAPH, w=W), folder / "whole.onnx")
    onnx.save(model(GRAPH, w=W), folder / "model.onnx", save_as_external_data=True, location="w")
    paths = {"PYTHONPATH": str(folder / "src"), "ONNXSMITH_CACHE": str(folder / "cache")}
    subprocess.run([sys.executable, "-c", WRITE], cwd=folder, env=os.environ | paths, check=True)
    return folder


class OnlyOldNames(pickle.Unpickler):
    """Finds nothing of ours but through the migration."""

    def find_class(self, module, name):
        if module.startswith("onnxsmith"):
            return OLD_NAMES[module.removeprefix("onnxsmith.tools.")][name]
        return super().find_class(module, name)


def outputs(restored):
    is_session = isinstance(restored, onnxsmith.InferenceSession)
    return restored.run(None, {"x": X}) if is_session else restored.run({"x": X})


def test_a_library_folder_of_format_1(stored):
    assert "weights_digest" not in json.loads((stored / "library" / "model.json").read_text())
    assert_same(outputs(onnxsmith.load(stored / "library")), [X * W])
    whole = (path := stored / "library" / "model.weights").read_bytes()
    path.write_bytes(whole.replace(W.tobytes(), (-W).tobytes()))
    with pytest.raises(BuildError, match="damaged"):
        onnxsmith.load(stored / "library")
    path.write_bytes(whole)


@pytest.mark.parametrize("load", [pickle.load, lambda file: OnlyOldNames(file).load()])
@pytest.mark.parametrize("name", ["compiled", "bytes", "reference", "loaded", "session"])
def test_an_old_pickle(stored, name, load):
    with open(stored / f"{name}.pickle", "rb") as file:
        restored = load(file)
    for one in restored, pickle.loads(pickle.dumps(restored)):
        assert type(one) in (onnxsmith.CompiledModel, onnxsmith.InferenceSession)
        assert_same(outputs(one), [X * W])
        if name == "compiled":
            assert one.inputs[0].shape == (3, 300)
        if name == "session":
            assert one.get_session_options().logid == "old"


def test_a_pickle_names_one_public_function(tmp_path):
    proto = model(GRAPH, w=W)
    onnxsmith.export(proto, tmp_path, to="library")
    needing = model("(float[n,300] x, int64[1] axes) => (y) {y = ReduceSum(x, axes)}")
    models = [onnxsmith.compile(proto), onnxsmith.compile(proto, "reference")]
    models += [onnxsmith.load(tmp_path), onnxsmith.InferenceSession(proto)]
    for one in *models, onnxsmith.compile(needing):
        steps = pickletools.genops(pickle.dumps(one, protocol=3))
        assert [name for step, name, _ in steps if step.name == "GLOBAL"] == ["onnxsmith unpickle"]


def test_a_pickle_of_a_later_format_asks_for_an_upgrade():
    _, (data,) = onnxsmith.compile(model(GRAPH, w=W), "reference").__reduce__()
    with pytest.raises(InputError, match="upgrade"):
        onnxsmith.unpickle(data | {"format": 2})
