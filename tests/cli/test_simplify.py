"""`onnxsmith simplify`."""

import json

import numpy as np
import onnx
import pytest

from onnxsmith.cli import main
from onnxsmith.rewrites.simplify import algebra
from tests.support.models import model, normal
from tests.support.simplifying import operators


@pytest.fixture
def path(tmp_path):
    nodes = "a = Identity(x) b = Relu(a) c = Mul(b, two) y = Neg(c)"
    proto = model(f"(float[n,3] x) => (float[n,3] y) {{{nodes}}}", two=np.float32(2))
    onnx.save(proto, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_it_prints_a_table_and_writes_beside_the_input(path, capsys):
    before = path.read_bytes()
    assert main(["simplify", str(path)]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["Identity", "1", "0"] in rows
    assert ["all", "nodes", "4", "3"] in rows
    assert operators(onnx.load(path.with_name("m.simplified.onnx"))) == ["Relu", "Mul", "Neg"]
    assert path.read_bytes() == before


def test_a_cut_is_checked_on_given_inputs(path, capsys):
    np.save(data := path.with_name("b.npy"), normal(2, 3))
    cut = ["--inputs", "b", "--outputs", "c", "--dim", "n=2"]
    assert main(["simplify", str(path), f"b={data}", *cut, "-o", str(path), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["after"]["operators"], report["check"]["checked"]) == ({"Mul": 1}, True)
    assert report["after"]["file_bytes"] == path.stat().st_size


def test_a_wrong_result_is_not_written(path, capsys, monkeypatch):
    monkeypatch.setitem(algebra.NEUTRAL, "Mul", (2, [1]))
    assert main(["simplify", str(path)]) == 1
    assert "nothing was written" in capsys.readouterr().err
    assert list(path.parent.glob("*.onnx")) == [path]


def test_a_model_that_cannot_run_is_written_unchecked(tmp_path, capsys):
    graph = "(float[3] x) => (float[3] y) {a = Identity(x) y = vendor.Secret(a)}"
    onnx.save(model(graph, domains={"vendor": 1}), path := tmp_path / "m.onnx")
    assert main(["simplify", str(path)]) == 0
    assert "not checked" in capsys.readouterr().out
    assert operators(onnx.load(tmp_path / "m.simplified.onnx")) == ["Secret"]
