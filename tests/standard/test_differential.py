"""Random graphs: cpu against reference against onnxruntime, each from one build at several sizes.

`ONNXSMITH_TEST_GRAPHS=2000` tries that many on both targets, and `1000:2000` a range of seeds.
"""

import os

import numpy as np
import onnx
import pytest

import onnxsmith
from tests.support.models import assert_same, onnxruntime_session
from tests.support.random_graphs import random_model


def seeds(default):
    return range(*map(int, os.environ.get("ONNXSMITH_TEST_GRAPHS", str(default)).split(":")))


def compare(seed, start, start_judge):
    model, all_feeds = random_model(seed)
    print(*map(onnx.printer.to_text, model.graph.node), sep="")  # Shown if the test fails.
    run, judge = start(model), start_judge(model)
    for feeds in all_feeds:
        for got, want in zip(run(feeds), judge(feeds), strict=True):
            assert_same(got, want, rtol=1e-4, atol=2e-5 * np.abs(want).max(initial=1))


def on_onnxruntime(model):
    session = onnxruntime_session(model)
    return lambda feeds: session.run(None, feeds)


def on_reference(model):
    return onnxsmith.compile(model, target="reference").run


def on_cpu(model):
    compiled = onnxsmith.compile(model, target="cpu", threads=2)
    assert not compiled.interpreted
    return compiled.run


@pytest.mark.parametrize("seed", seeds(200))
def test_reference_agrees_with_onnxruntime(seed):
    compare(seed, on_reference, on_onnxruntime)


@pytest.mark.parametrize("seed", seeds(40))
def test_cpu_agrees_with_reference(seed):
    compare(seed, on_cpu, on_reference)
