import sys

import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith import OnnxsmithError
from onnxsmith.errors import DefinitionError
from tests.support import models, native
from tests.support.fuzzing import fuzz, rationed
from tests.support.fuzzing.models import are_moderate, fit_their_names, is_erratic, mutant

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")


def run_reference(model, feeds):
    compiled = onnxsmith.compile(model, target="reference")
    outputs = compiled.run(feeds)
    for port, output in zip(compiled.outputs, outputs, strict=True):
        if port.kind == "tensor" and port.parts:  # Without parts, it is as the file declares it.
            assert isinstance(output, np.ndarray), port
            assert output.ndim == len(port.shape), port
            assert all(isinstance(n, str) or n == m for n, m in zip(port.shape, output.shape)), port
    return outputs


def attempt(job, *arguments, **options):
    """Its result, or None if it refuses."""
    try:
        with rationed():
            return job(*arguments, **options)
    except OnnxsmithError as error:
        if isinstance(error, DefinitionError):
            raise


def is_comparable(model, feeds):
    ports = onnxsmith.compile(model, target="reference").inputs
    return fit_their_names(ports, feeds) and not is_erratic(model)


def infinite_as_nan(value):
    """Which of the two an infinite input leads to depends on the order of the arithmetic."""
    if isinstance(value, list):
        return list(map(infinite_as_nan, value))
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return np.where(np.isinf(value), np.nan, value)
    return value


def test_a_mutated_model_gives_a_result_or_a_refusal(tmp_path):
    def trial(random):
        model, feeds = mutant(random)
        expected = attempt(run_reference, model, feeds)
        if expected is None and random.random() < 0.6:  # The other jobs mostly refuse it alike.
            return
        attempt(native.generate, model)
        attempt(onnxsmith.inspect, model)
        attempt(onnxsmith.infer_shapes, model)
        attempt(onnxsmith.export, model, tmp_path, to="torch")
        opset = random.randint(7, onnx.defs.onnx_opset_version())
        for result in (
            attempt(onnxsmith.simplify, model),
            attempt(onnxsmith.convert, model, opset=opset),
        ):
            if result is not None and expected is not None and is_comparable(model, feeds):
                with rationed():
                    sides = run_reference(result, feeds), expected
                    if not are_moderate(model, feeds.values()):
                        sides = map(infinite_as_nan, sides)
                    models.assert_same(*sides, rtol=1e-2, atol=1e-2)

    fuzz(trial, 150)


@pytest.mark.parametrize(
    "node",
    [
        "Expand(x, shape)",
        "Expand(x, square)",
        f"Conv<pads = [0, {2**63 - 1}]>(x, x)",
        "DFT(x, prime)",
    ],
)
def test_an_output_too_large_for_memory_is_refused(node):
    graph = f"(float[1,1,1] x) => (y) {{y = {node}}}"
    huge = models.model(graph, shape=[2**50], square=[2**40] * 2, prime=2**61 - 1)
    with pytest.raises(OnnxsmithError, match="not enough memory"):
        run_reference(huge, {"x": models.normal(1, 1, 1)})


@pytest.mark.parametrize("node", ["ConstantOfShape(n)", "Slice(x, n, n)", "GatherND(x, n)"])
def test_a_list_of_a_billion_sizes_is_refused_before_it_is_walked(node):
    graph = f"(float[2] x, int64[1000000000] n) => (y) {{y = {node}}}"
    with pytest.raises(OnnxsmithError, match="lists 1000000000 sizes"):
        onnxsmith.compile(models.model(graph), target="reference")


def test_an_attribute_that_is_not_text_is_refused():
    split = models.model('(string[1] x) => (y, n) {y, n = StringSplit<delimiter = "-">(x)}')
    split.graph.node[0].attribute[0].s = b"\xff"
    with pytest.raises(OnnxsmithError, match="'delimiter' is not UTF-8"):
        run_reference(split, {"x": np.array(["a-b"], object)})
