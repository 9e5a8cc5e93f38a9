"""Run a pass over a model, and check with onnxruntime that its results stay the same."""

from collections import Counter

import numpy as np

from onnxsmith.core.evaluator import Evaluator
from onnxsmith.core.primitives import VIEWS
from onnxsmith.files import load
from onnxsmith.operators import trace_model
from tests.support.models import assert_same, run_onnxruntime


def rewritten(run_pass, proto, **feeds):
    graph = run_pass(trace_model(load(proto)).graph)
    got = Evaluator().run(graph, [np.asarray(feeds[node.params["name"]]) for node in graph.inputs])
    tolerance = 4e-3 if any(array.dtype == np.float16 for array in got) else 1e-4
    assert_same(got, run_onnxruntime(proto, feeds), tolerance, tolerance)
    return graph


def work(graph, views=False):
    """How often each primitive is left to run in a call."""
    nodes = [node for node in graph.walk() if not node.static and node.op != "input"]
    return Counter(node.op for node in nodes if views or node.op not in VIEWS)


def only(graph, op):
    (node,) = (node for node in graph.walk() if node.op == op)
    return node


def scalars(dtype=np.float32, **values):
    return {name: np.array(value, dtype) for name, value in values.items()}


def ints(**values):
    return scalars(np.int64, **values)
