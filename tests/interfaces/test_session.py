"""What our session does beyond onnxruntime's."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import onnxsmith
from onnxsmith.errors import InputError, ModelError, OnnxsmithWarning, UnsupportedError
from onnxsmith.interfaces import onnxruntime as interface
from onnxsmith.interfaces.onnxruntime.exceptions import InvalidArgument
from onnxsmith.runtime import library
from tests.support.models import assert_same, model, normal
from tests.support.sessions import BIAS, FEEDS, MODEL, WEIGHTED, X, write_adapter

CPU = "CPUExecutionProvider"


class Labelled(onnxsmith.InferenceSession):
    def __init__(self, content, label):
        super().__init__(content)
        self.label = label


class Reopened(Labelled):
    def __getstate__(self):
        return {"label": self.label}

    def __setstate__(self, state):
        self.__init__(MODEL, state["label"])


def test_the_package_offers_the_whole_interface():
    assert set(interface.__all__) <= set(onnxsmith.__all__)


@pytest.mark.parametrize("kind", [Labelled, Reopened])
def test_a_subclass_pickles(kind):
    again = pickle.loads(pickle.dumps(kind(MODEL, "mine")))
    assert (type(again), again.label) == (kind, "mine")
    assert_same(again.run(["y"], FEEDS), [X + BIAS])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["negate"], FEEDS), r"no output 'negate' \(did you mean 'negated'"),
        (("negated", FEEDS), "list of names or None, not str"),
        ((FEEDS, None), "list of names or None, not dict"),
        ((1, FEEDS), "list of names or None, not int"),
        ((None, FEEDS, {}), "must be RunOptions"),
        ((None, {"x": X}), "'ids'.* is missing"),
    ],
)
def test_a_mistaken_call_is_explained_and_its_error_pickles(arguments, message):
    with pytest.raises(InputError, match=message) as caught:
        onnxsmith.InferenceSession(MODEL).run(*arguments)
    again = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(again, InvalidArgument) and again.args == caught.value.args


def test_another_provider_is_a_warning():
    with pytest.warns(OnnxsmithWarning, match="CUDAExecutionProvider is not available"):
        onnxsmith.InferenceSession(MODEL, providers=[("CUDAExecutionProvider", {"id": 0}), CPU])
    with pytest.raises(InputError, match="names or pairs"):
        onnxsmith.InferenceSession(MODEL, providers=[None])


def test_our_options_are_the_providers():
    w, x = normal(256, 256), normal(1, 256)
    proto = model("(float[n,256] x) => (float[n,256] y) {y = MatMul(x, w)}", w=w)
    own = {"target": "reference", "weights": "float16", "exact": "True", "threads": "1"}
    session = onnxsmith.InferenceSession(proto, None, [CPU], [own])
    for one in session, pickle.loads(pickle.dumps(session)):
        assert one.get_provider_options() == {CPU: own}
        np.testing.assert_allclose(one.run(None, {"x": x})[0], x @ w.astype("e"), atol=1e-4)
    session.set_providers([(CPU, {"target": "reference"})])
    np.testing.assert_allclose(session.run(None, {"x": x})[0], x @ w, atol=1e-4)


def test_a_library_folder_opens_only_when_it_is_trusted(tmp_path):
    onnxsmith.export(WEIGHTED, tmp_path, to="library")
    for providers in None, [(CPU, {"trust_library": "false"})]:
        with pytest.raises(ModelError, match="trust_library"):
            onnxsmith.InferenceSession(tmp_path, providers=providers)
    session = onnxsmith.InferenceSession(tmp_path, providers=[(CPU, {"trust_library": True})])
    assert session.get_inputs()[0].shape == ["batch", 4]
    assert_same(pickle.loads(pickle.dumps(session)).run(None, {"x": X}), [X + BIAS])


def test_a_bound_output_is_not_copied_unless_it_is_an_input(monkeypatch):
    proto = model("(float[n,n] x) => (float[n,n] y) {y = Transpose(x)}")
    session, x, y = onnxsmith.InferenceSession(proto), normal(40, 40), np.zeros((40, 40), "f")
    binding, expected = session.io_binding(), x.T.copy()
    binding.bind_cpu_input("x", x)
    with monkeypatch.context() as patch:
        patch.setattr(library, "_allocate", None)
        binding.bind_ortvalue_output("y", onnxsmith.OrtValue.ortvalue_from_numpy(y))
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("y", onnxsmith.OrtValue.ortvalue_from_numpy(x))
    session.run_with_iobinding(binding)
    assert_same([x, y], [expected, expected])


def test_what_would_change_the_result_is_refused(tmp_path):
    options = onnxsmith.SessionOptions()
    options.add_initializer("w", onnxsmith.OrtValue.ortvalue_from_numpy(np.ones(5, "f")))
    with pytest.raises(InputError, match=r"'w' is float32\[4\], and cannot become float32\[5\]"):
        onnxsmith.InferenceSession(WEIGHTED, options)
    with pytest.raises(UnsupportedError, match=r"\.ort format"):
        saving = onnxsmith.SessionOptions(optimized_model_filepath=str(tmp_path / "m.ort"))
        onnxsmith.InferenceSession(WEIGHTED, saving)
    adapter, run_options = onnxruntime.LoraAdapter(), onnxruntime.RunOptions()
    adapter.Load(path := write_adapter(tmp_path, of_another_model=BIAS))
    run_options.add_active_adapter(adapter)
    with pytest.raises(UnsupportedError, match="of_another_model"):
        onnxsmith.InferenceSession(MODEL).run(None, FEEDS, run_options)
    Path(path).write_bytes(Path(path).read_bytes()[:40])
    with pytest.raises(ModelError, match="cannot be read as an adapter"):
        onnxsmith.LoraAdapter().Load(path)


IMPORTS = """
import importlib.metadata, importlib.util, onnxsmith
onnxsmith.replace_onnxruntime()
onnxsmith.replace_onnxruntime()
import onnxruntime, onnxruntime.backend
from onnxruntime.capi import _pybind_state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
from onnxruntime.quantization import QuantType, quantize_dynamic
assert InferenceSession is onnxruntime.InferenceSession is onnxsmith.InferenceSession
assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime")
assert onnxruntime.backend.supports_device("CPU") and QuantType.QInt8 is not None
try:
    InferenceSession("absent.onnx")
except NoSuchFile:
    pass
"""
WITH_THE_REAL_ONE = """
assert _pybind_state.quantize_matmul_4bits
quantize_dynamic("model.onnx", "int8.onnx")
"""
WITHOUT_IT = """
import numpy
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert TypeHelper.ort_type_to_numpy_type("tensor(float)") is numpy.float32
try:
    quantize_dynamic("model.onnx", "int8.onnx")
except onnxsmith.OnnxsmithError as error:
    assert "install onnxruntime" in str(error)
    open("int8.onnx", "w")
"""


@pytest.mark.parametrize("real_one", ["installed", "imported", "absent"])
def test_replace_onnxruntime(tmp_path, real_one):
    (tmp_path / "model.onnx").write_bytes(WEIGHTED)
    script = "import onnxruntime" * (real_one == "imported") + IMPORTS + WITH_THE_REAL_ONE
    if real_one == "absent":
        packages = Path(onnxruntime.__file__).parents[1]
        for path in packages.iterdir():
            if not path.name.startswith("onnxruntime"):
                (tmp_path / path.name).symlink_to(path)
        script = f"import sys; sys.path.remove({str(packages)!r})" + IMPORTS + WITHOUT_IT
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "int8.onnx").exists()
