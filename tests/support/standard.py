"""The ONNX standard's node tests as plain data."""

import re
import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from tests.support.models import assert_same

#: No engine can pass these. Some expect NumPy's own random stream; the others ask a function
#: body for more precision than it has.
_UNANSWERABLE = re.compile(r"bernoulli|training_dropout(?!_zero_ratio)|small_log_prob.*expanded")
#: Two roundings of the type, where that is more than a case allows.
_NARROW_RTOL = {"float16": 2**-8, "bfloat16": 2**-6}


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    #: Pairs of feeds by name and expected outputs.
    runs: list
    rtol: float = 1e-3
    atol: float = 1e-5

    def assert_outputs(self, got, want):
        assert len(got) == len(want)
        for result, expected in zip(got, want):
            type_name = expected.dtype.name if isinstance(expected, np.ndarray) else ""
            rtol, atol = max(self.rtol, _NARROW_RTOL.get(type_name, 0)), self.atol
            if re.search("dft|stft", self.name):  # Their rounding follows the largest value.
                atol = 2e-6 * np.abs(expected).max()
            assert_same(result, expected, rtol, atol)


@cache
def node_cases():
    """By name. `onnx` computes them on the spot, which takes some seconds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = collect_testcases(None)
    cases = {}
    for test in tests:
        if not _UNANSWERABLE.search(test.name):
            names = [value.name for value in test.model.graph.input]
            runs = [(dict(zip(names, _plain(ins))), _plain(outs)) for ins, outs in test.data_sets]
            cases[test.name] = Case(test.name, test.model, runs, test.rtol, test.atol)
    return cases


def _plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, dict) else np.asarray(value)


def stays_in_python(case):
    """Whether the case has strings or decodes an image."""
    feeds, outputs = case.runs[0]
    kinds = {x.dtype.kind for x in (*feeds.values(), *outputs) if isinstance(x, np.ndarray)}
    return not kinds.isdisjoint("OSU") or "image_decoder" in case.name
