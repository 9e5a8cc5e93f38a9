"""A large model is read a tensor at a time, and what has been read does not stay in memory."""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxsmith import files
from tests.support.models import model


def mapped_megabytes():
    return int(re.search(r"RssFile:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


@pytest.mark.skipif(sys.platform != "linux", reason="asks Linux what is resident")
def test_the_pages_of_a_tensor_go_with_its_array(tmp_path):
    weights = {f"w{index}": np.full(1 << 22, index, "f") for index in range(6)}
    proto = model(f"(float[1] x) => (y) {{y = Sum(x, {', '.join(weights)})}}", **weights)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True)
    loaded = files.load(tmp_path / "m.onnx")
    before = mapped_megabytes()
    for name, value in loaded.graph.initializers.items():
        assert np.array_equal(value.const_value.numpy(), weights[name])
    assert mapped_megabytes() - before < 32
