"""Build small models in ONNX's text syntax, and check them against onnxruntime."""

from collections import defaultdict
from itertools import count

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxsmith
from onnxsmith.opsets import newest_opset

onnxruntime.set_default_logger_severity(4)

#: For each shape, the seeds of its next draws.
_seeds = defaultdict(count)


def model(graph, opset=21, domains=None, **weights):
    """`model("(float[n] x) => (float[n] y) {y = Add(x, w)}", w=array)`."""
    if onnx.defs.onnx_opset_version() < opset <= newest_opset():
        pytest.skip(f"this onnx has no opset {opset}", allow_module_level=True)
    imports = ", ".join(f'"{name}": {v}' for name, v in {"": opset, **(domains or {})}.items())
    version = 10 if opset <= 22 else 13
    proto = onnx.parser.parse_model(f"<ir_version: {version}, opset_import: [{imports}]> m {graph}")
    for name, array in weights.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return proto


def restart_draws(first_seed):
    """`conftest.py` calls this, so that a test's numbers do not depend on which tests ran first."""
    _seeds.clear()
    _seeds.default_factory = lambda: count(first_seed, 1000)


def generator(shape, seed=None):
    """Two draws of one shape differ, unless they name the same seed."""
    return np.random.default_rng([next(_seeds[tuple(shape)]) if seed is None else seed, *shape])


def normal(*shape, dtype=np.float32, seed=None):
    return generator(shape, seed).standard_normal(shape).astype(dtype)


def onnxruntime_session(proto):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(
        proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def run_onnxruntime(proto, feeds):
    return onnxruntime_session(proto).run(None, feeds)


def assert_same(got, want, rtol=1e-4, atol=1e-5):
    """Equal structure, types and shapes; floats within the tolerances, all else exact."""
    if isinstance(want, list | tuple):
        assert len(got) == len(want)
        for pair in zip(got, want):
            assert_same(*pair, rtol, atol)
    elif isinstance(want, dict):
        assert list(got) == list(want)
        np.testing.assert_allclose(list(got.values()), list(want.values()), rtol, atol)
    elif want is None:
        assert got is None
    else:
        want = np.asarray(want)
        assert got.shape == want.shape
        assert got.dtype == want.dtype or want.dtype.kind in "OU"
        if "float" in want.dtype.name:
            np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)
        else:
            assert got.tolist() == want.tolist()


def check(proto, *feeds, target="reference", rtol=1e-4, atol=1e-5, **options):
    """Compile once, and compare with onnxruntime on each set of feeds."""
    compiled = onnxsmith.compile(proto, target=target, **options)
    for inputs in feeds:
        assert_same(compiled.run(inputs), run_onnxruntime(proto, inputs), rtol, atol)
    return compiled
