"""What `inspect`, `bench` and `verify` tell of each node, on the terminal and in Netron."""

import http.client
import json
import webbrowser
from urllib.parse import urlsplit

import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith import cli
from tests.support.models import model, normal

NETWORK = model(
    """(float[n,2,4,4] x) => (y) {c = Conv<pads = [1, 1, 1, 1]>(x, w)  l = LeakyRelu<alpha = 0.1>(c)
    r = Reshape(l, rows)  a = Abs(r)  b = Sqrt(a)  d = Exp(b)  y = Neg(d)}""",
    w=normal(2, 2, 3, 3),
    rows=[-1, 16],
)


@pytest.fixture
def path(tmp_path):
    onnx.save(NETWORK, tmp_path / "m.onnx")
    return str(tmp_path / "m.onnx")


def test_nodes_show_their_tensors_attributes_and_small_constants(path, capsys):
    assert cli.main(["inspect", path, "--around", "l"]) == 0
    said = capsys.readouterr().out
    for text in "r: float32[2*n, 16]", "rows: int64[2] = [-1, 16]", "alpha = 0.1", "Conv", "Abs":
        assert text in said
    assert "Sqrt" not in said


def test_a_wrong_name_gets_the_nearest():
    with pytest.raises(onnxsmith.OnnxsmithError, match="it has 'rows'"):
        onnxsmith.inspect(NETWORK, around="row")


def test_the_attributes_of_a_classical_model_are_parameters():
    text = """(float[n,3] x) => (y) {
        y = ai.onnx.ml.LinearRegressor<coefficients = [1.0, 2.0, 3.0], intercepts = [0.5]>(x)}"""
    report = onnxsmith.inspect(model(text, domains={"ai.onnx.ml": 3}))
    assert report["parameters"] == {"count": 3, "bytes": 12}


def test_a_profile_adds_up_the_calls_in_a_loop(tmp_path, capsys):
    proto = model(
        """(float[64] x) => (y) {y = Loop(steps, , x) <body = step (int64 i, bool go, float[64] s)
        => (bool on, float[64] t) {on = Identity(go)  t = Sin(s)}>}""",
        steps=np.int64(50),
    )
    onnx.save(proto, path := tmp_path / "m.onnx")
    assert cli.main(["bench", str(path), "--profile", "--seconds", "0", "--json"]) == 0
    kernels = json.loads(capsys.readouterr().out)["kernels"]
    assert len(kernels) < 10
    assert 50 in [kernel["calls"] for kernel in kernels]


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        (["inspect"], "FLOPs"),
        (["verify", "--against", "onnxruntime", "--target", "reference"], "error"),
        (["bench", "--seconds", "0"], "time"),
    ],
)
def test_netron_is_served_the_model_with_what_was_learnt(command, shown, path, monkeypatch):
    netron, served = pytest.importorskip("netron"), []

    def browse(url):
        """Stands in for the browser, and fetches the model from the server that was started."""
        address = urlsplit(url)
        assert address.hostname == "127.0.0.1"
        connection = http.client.HTTPConnection(address.hostname, address.port, timeout=30)
        connection.request("GET", "/data/model.onnx")
        served.append(onnx.load_from_string(connection.getresponse().read()))
        connection.close()

    monkeypatch.setattr(webbrowser, "open", browse)
    monkeypatch.setattr(netron, "wait", netron.stop)
    assert cli.main([*command, path, "--view"]) == 0
    (graph,) = (proto.graph for proto in served)
    assert shown in [entry.key for entry in graph.node[0].metadata_props]
    assert graph.output[0].type.tensor_type.shape.dim[0].dim_param == "2*n"
