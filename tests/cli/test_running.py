"""The commands run, bench, verify and cache."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxsmith.cli import main, options
from tests.support.models import assert_same, model, normal

EXAMPLE = Path(__file__).parents[2] / "examples" / "make_model.py"
SUB = "(float[n,4] a, float[n,4] b) => (float[n,4] y) {[minus] t = Sub(a, b) y = Relu(t)}"
A, B = normal(3, 4), normal(3, 4, seed=1)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model(SUB), "m.onnx")
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.savez("both.npz", b=B, a=A)
    np.savez("ordered.npz", A, B)

    def command(line, status=0):
        assert main(line.split()) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in line else printed.out + printed.err

    return command


def test_the_first_command_of_a_new_user(tmp_path):
    onnx.save(runpy.run_path(str(EXAMPLE))["make_model"](), tmp_path / "model.onnx")
    line = [sys.executable, "-m", "onnxsmith", "run", "model.onnx", "--dim", "batch=2"]
    printed = subprocess.check_output(line, cwd=tmp_path, text=True)
    expected = "output probabilities float32 [2, 10]"
    assert printed.splitlines()[-1].split()[:5] == expected.split()


@pytest.mark.parametrize(
    "inputs", ["a=a.npy b=b.npy", "a.npy b.npy", "b.npy a=a.npy", "both.npz", "ordered.npz"]
)
def test_run_reads_inputs_and_saves_outputs(command, inputs):
    command(f"run m.onnx {inputs} -o out.npz")
    assert_same(np.load("out.npz")["y"], np.maximum(A - B, 0))


def test_run_takes_the_shared_options(command):
    command("run m.onnx a.npy --value b=b.npy --outputs t --target reference -o t.npy")
    assert_same(np.load("t.npy"), A - B)
    result = command("run m.onnx --shape a=5,4 --value b=1,2,3,4 --target reference --json")
    assert [(item["shape"], item["random"]) for item in result["inputs"]] == [([5, 4], True)]


@pytest.mark.parametrize(
    ("text", "value"), [("true,false", (True, False)), ("'true'", "true"), ("{[1]}", "{[1]}")]
)
def test_the_text_of_a_value(text, value):
    assert options.keywords(values=[f"x={text}"]) == {"values": {"x": value}}


def test_run_reports_the_range(command):
    (output,) = command("run m.onnx both.npz --json")["outputs"]
    assert (output["min"], output["max"], output["nans"]) == (0, (A - B).max(), 0)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run absent.onnx", "absent.onnx: the file does not exist"),
        ("run m.onnx c=a.npy", "no input 'c'"),
        ("run m.onnx a=absent.npy", "cannot read absent.npy"),
        ("run m.onnx a=m.onnx", "not a .npy, .npz or .pb file"),
        ("run m.onnx a=both.npz", "several arrays"),
        ("run m.onnx a=a.npy both.npz", "'a' is given twice"),
        ("run m.onnx a.npy a.npy a.npy", "3 inputs are given"),
        ("run m.onnx --dim n", "--dim takes NAME=VALUE"),
        ("run m.onnx --dim n=-1", "whole number"),
        ("run m.onnx --dim m=1", "dimension 'm'"),
        ("run m.onnx --outputs t,y -o out.npy", "use .npz"),
        ("run m.onnx -o a.npy/out.npz", "cannot write"),
        ("bench m.onnx --peers --outputs t", "whole model"),
    ],
)
def test_a_mistake_is_one_line_and_no_traceback(command, line, words):
    (printed,) = command(f"{line} --target reference", status=1).splitlines()
    assert printed.startswith("error: ")
    assert words in printed


def test_wrong_usage_has_its_own_status(command):
    assert "--threads" in command("run m.onnx --threads 0", status=2)


def test_bench_checks_and_times_peers_and_profiles(command, monkeypatch):
    monkeypatch.setattr("onnxsmith.verbs.bench.timing.PEERS", ["onnxruntime"])
    result = command("bench m.onnx --peers --profile --trace t.json --seconds 0 --json")
    assert [(e["engine"], e["mismatch"]) for e in result["engines"]] == [
        ("onnxsmith", None),
        ("onnxruntime", None),
    ]
    assert all(e["median"] <= e["p99"] and e["peak_memory"] for e in result["engines"])
    assert "minus" in str([kernel["nodes"] for kernel in result["kernels"]])
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [kernel["name"] for kernel in result["kernels"]]


def test_bench_prints_tables(command):
    printed = command("bench m.onnx --profile --seconds 0")
    assert all(word in printed for word in ("median", "peak memory", "GFLOP/s", "minus"))


def test_verify_fails_on_a_difference(command):
    onnx.save(model(SUB.replace("Sub", "Add")), "other.onnx")
    assert command("verify m.onnx both.npz --json")["ok"]
    printed = command("verify m.onnx --against other.onnx --target reference -o report", status=1)
    assert "First to diverge: node 'minus' (Sub)" in printed
    command("run report/model.onnx report/inputs.npz --target reference")


def test_cache_lists_and_clears(command, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXSMITH_CACHE", str(tmp_path / "cache"))
    command("run m.onnx")
    _, row, _ = command("cache").splitlines()
    assert row.startswith(str(tmp_path / "m.onnx"))
    assert command("cache path").startswith(str(tmp_path / "cache"))
    assert "Removed" in command("cache clear")
    assert command("cache --json")["entries"] == []
