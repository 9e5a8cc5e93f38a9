"""The `quantize` command."""

import json

import numpy as np
import onnx
import pytest

from onnxsmith.cli import main
from tests.support.models import model, normal


@pytest.fixture
def arguments(tmp_path):
    nodes = "[wide] h = MatMul(x, w)  r = Relu(h)  [narrow] y = MatMul(r, v)"
    weights = {"w": normal(128, 128), "v": normal(128, 4)}
    onnx.save(
        model(f"(float[n,128] x) => (float[n,4] y) {{{nodes}}}", **weights), tmp_path / "net.onnx"
    )
    (tmp_path / "samples").mkdir()
    for at in range(9):
        np.savez(tmp_path / "samples" / f"{at}.npz", x=normal(4, 128))
    return ["quantize", str(tmp_path / "net.onnx"), str(tmp_path / "samples")]


def test_it_reports_and_writes_beside_the_input(arguments, tmp_path, capsys):
    assert main(arguments) == 0
    lines = capsys.readouterr().out.splitlines()
    assert {line.split()[0] for line in lines[1:3]} == {"wide", "narrow"}
    assert "on 2 of the 9 samples, kept out" in lines[-2]
    onnx.checker.check_model(tmp_path / "net.int8.onnx", full_check=True)


@pytest.mark.parametrize(("to", "most"), [("int4", 0.2), ("float16", 0.002)])
def test_json(arguments, to, most, capsys):
    assert main([*arguments, "--to", to, "--json", "--target", "reference"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert 0 < report["error"] < most
    assert report["weight_bytes"]["after"] <= report["weight_bytes"]["before"] / 2
    assert report["layers"][0]["name"] == "wide"


def test_an_empty_folder_is_named(arguments, tmp_path, capsys):
    (empty := tmp_path / "empty").mkdir()
    assert main([*arguments[:2], str(empty)]) == 1
    assert f"{empty} holds no samples" in capsys.readouterr().err
