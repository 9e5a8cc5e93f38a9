"""Simplify a model, and hold the result against the checker and onnxruntime."""

import onnx

import onnxsmith
from tests.support.models import assert_same, run_onnxruntime


def simplified(proto, *feeds, **options):
    result = onnxsmith.simplify(proto, **options)
    onnx.checker.check_model(result, full_check=True)
    for inputs in feeds:
        assert_same(run_onnxruntime(result, inputs), run_onnxruntime(proto, inputs))
    return result


def operators(graph):
    return [node.op_type for node in getattr(graph, "graph", graph).node]
