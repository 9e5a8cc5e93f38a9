"""The `convert` command."""

import json

import numpy as np
import onnx
import pytest

from onnxsmith.cli import main
from onnxsmith.targets.onnx import substitutes
from tests.support.models import model, normal


@pytest.fixture
def saved(tmp_path):
    def save(nodes, opset=21, domains=None, **weights):
        proto = model(f"(float[n,4] x) => (float[n,4] y) {{{nodes}}}", opset, domains, **weights)
        onnx.save(proto, path := tmp_path / "net.onnx")
        return path

    return save


def convert(path, *arguments):
    return main(["convert", str(path), "--opset", "11", *map(str, arguments)])


def test_it_reports_checks_and_writes_beside_the_input(saved, capsys):
    path = saved("t = LayerNormalization(x, s)  y = Softmax<axis=0>(t)", s=normal(4))
    before = path.read_bytes()
    assert convert(path) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["LayerNormalization", "decomposed", "1"] in rows
    assert ["Softmax", "adapted", "1"] in rows
    assert rows[-2][:3] == ["the", "outputs", "agree"]
    assert path.read_bytes() == before
    assert onnx.load(path.with_name("net.opset11.onnx")).opset_import[0].version == 11


def test_a_mismatch_writes_nothing_unless_unchecked(saved, capsys, monkeypatch):
    monkeypatch.setitem(substitutes.SUBSTITUTES, "atan", lambda node, x: x + 1)
    path = saved("y = Atan(x)")
    assert convert(path, "--without", "Atan") == 1
    assert "nothing was written" in capsys.readouterr().err
    assert list(path.parent.glob("*.onnx")) == [path]
    assert convert(path, "--without", "Atan", "--no-check") == 0


def test_a_model_that_cannot_run_is_written_unchecked(saved, capsys):
    path = saved("y = acme.Blur(x)", domains={"acme": 1})
    assert convert(path, "--json", "-o", path) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["stepped_over"] == {"acme.Blur": 1}
    assert not report["check"]["checked"] and "acme.Blur" in report["check"]["reason"]
    assert onnx.load(path).opset_import[0].version == 11


@pytest.mark.parametrize("nodes", ["y = Bernoulli<seed=2.0>(x)", "y, m = Dropout<seed=3>(x, r, t)"])
def test_both_models_make_the_same_random_draws(saved, capsys, nodes):
    assert convert(saved(nodes, r=np.float32(0.5), t=True)) == 0
    assert "agree" in capsys.readouterr().out


def test_given_inputs_are_used_and_wrong_ones_refused(saved, tmp_path, capsys):
    path = saved("y = Mish(x)")
    np.save(tmp_path / "wrong.npy", normal(3, 5))
    assert convert(path, tmp_path / "wrong.npy") == 1
    assert "size 5" in capsys.readouterr().err
    np.save(tmp_path / "right.npy", normal(3, 4))
    assert convert(path, tmp_path / "right.npy") == 0


def test_the_weights_of_the_input_are_never_replaced(saved, capsys):
    path = saved("y = MatMul(x, w)", w=normal(4, 4))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w", size_threshold=0)
    assert convert(path, "-o", path.with_name("w")) == 1
    assert "holds the weights" in capsys.readouterr().err
    assert convert(path) == 0
