import runpy
import sys
from contextlib import suppress

import numpy as np
import pytest

import onnxsmith
from onnxsmith import OnnxsmithError
from tests.support.exported import Exported
from tests.support.fuzzing import fuzz, rationed, values
from tests.support.fuzzing.models import are_moderate, fit_their_names, is_erratic, mutant

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")


def is_plain(value):
    """Whether it passes between NumPy and torch as it is."""
    return isinstance(value, np.ndarray) and value.dtype.isbuiltin == 1 and value.dtype != object


def exported_mutant(random, folder):
    """The inputs of a mutant that runs and has a form in torch, and the reference's outputs."""
    while True:
        proto, feeds = mutant(random)
        with rationed(), suppress(OnnxsmithError):
            compiled = onnxsmith.compile(proto, target="reference")
            expected = compiled.run(feeds)
            inputs = {port.name: feeds.get(port.name) for port in compiled.inputs}
            if (
                all(map(is_plain, [*inputs.values(), *expected]))
                and fit_their_names(compiled.inputs, feeds)
                and are_moderate(proto, inputs.values())
                and not is_erratic(proto)
            ):
                onnxsmith.export(proto, folder, to="torch")
                return inputs, expected


def test_a_mutated_model_gives_the_same_in_torch(tmp_path):
    def trial(random):
        inputs, expected = exported_mutant(random, tmp_path)
        file = tmp_path / "model.py"
        module = runpy.run_path(str(file))["load"]()
        try:
            outputs = Exported(tmp_path, file.read_text(), module).run(inputs)
        except RuntimeError as error:
            is_empty = not all(x.size for x in [*inputs.values(), *expected])
            if is_empty or "ZeroDivision" in str(error):  # The manual lists these limits of torch.
                return
            raise
        assert [(x.dtype, x.shape) for x in outputs] == [(x.dtype, x.shape) for x in expected]
        for got, want in zip(outputs, expected):
            values.assert_near(got, want)

    fuzz(trial, 30)
