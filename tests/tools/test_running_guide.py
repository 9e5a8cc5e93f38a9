import re
import runpy
from pathlib import Path

import onnx

from tests.support.models import assert_same, run_onnxruntime

ROOT = Path(__file__).parents[2]


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proto = runpy.run_path(str(ROOT / "examples" / "make_model.py"))["make_model"]()
    onnx.save(proto, "model.onnx")
    guide, scope = (ROOT / "docs" / "running.md").read_text(), {}
    for block in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        exec(block, scope)
    expected = run_onnxruntime(proto, {"image": scope["image"]})
    assert_same([scope["probabilities"], *scope["outputs"]], expected * 2)
