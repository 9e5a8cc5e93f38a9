"""Convert a model, and check the result with ONNX's checker and onnxruntime."""

import onnx

import onnxsmith
from tests.support.models import assert_same, run_onnxruntime


def converted(proto, opset, **options):
    before = proto.SerializeToString()
    result = onnxsmith.convert(proto, opset=opset, **options)
    assert proto.SerializeToString() == before
    assert {item.domain: item.version for item in result.opset_import}[""] == opset
    onnx.checker.check_model(result, full_check=True)
    return result


def check_conversion(proto, opset, *feeds, rtol=1e-4, atol=1e-5, **options):
    """onnxruntime gets the same outputs from both models, on each set of feeds."""
    result = converted(proto, opset, **options)
    for inputs in feeds:
        assert_same(run_onnxruntime(result, inputs), run_onnxruntime(proto, inputs), rtol, atol)
    return result


def op_types(proto):
    return [node.op_type for node in proto.graph.node]
