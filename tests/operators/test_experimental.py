"""The experimental operators of opsets 1 to 9, against onnxruntime."""

import numpy as np
import onnx
import pytest

import onnxsmith
from tests.support.layers import Input, Layer, integers
from tests.support.models import assert_same, run_onnxruntime

IMAGE, SIZES = "n,2,h,6", {"n": [1, 3], "h": [5, 7]}
CASES = [
    ("Affine", [], {"alpha": 1.5, "beta": -2.0}),
    ("Crop", [], {"border": [1, 2, 3, 0]}),
    ("Crop", [], {"border": [2, 1, 0, 0], "scale": [3, 2]}),
    ("DynamicSlice", [np.array([1, -3]), np.array([99, -1]), np.array([2, 3])], {}),
    ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, -2.0]}),
    ("MeanVarianceNormalization", [], {}),
    ("MeanVarianceNormalization", [], {"across_channels": 1}),
    ("MeanVarianceNormalization", [], {"normalize_variance": 0}),
    ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 70.0}),
    ("Scale", [], {"scale": 3.0}),
    ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.3}),
    ("ThresholdedRelu", [], {"alpha": 0.3}),
]


@pytest.mark.parametrize(("op", "constants", "attributes"), CASES)
def test_it_runs_and_converts_to_the_standard(op, constants, attributes):
    layer = Layer(op, IMAGE, *constants, version=8, **attributes).check(**SIZES)
    converted, feeds = onnxsmith.convert(layer.model, opset=17), layer.feeds(n=2, h=6)
    assert all(onnx.defs.has(node.op_type) for node in converted.graph.node)
    assert_same(run_onnxruntime(converted, feeds), run_onnxruntime(layer.model, feeds))


def test_a_crop_outside_the_image_is_refused():
    with pytest.raises(onnxsmith.OnnxsmithError, match="does not fit"):
        Layer("Crop", IMAGE, version=8, border=[0, 3, 0, 3]).run(n=1, h=5)


def test_fills():
    sizes = Input("2", np.int64, integers(0, 4))
    Layer("ConstantFill", sizes, version=6, input_as_shape=1, extra_shape=[2], value=3.0).check(
        judge=lambda shape: [np.full([*shape, 2], 3, np.float32)], seed=[1, 2]
    )
    Layer("ConstantFill", "n,3", version=6, dtype=7, value=5.0).check(
        judge=lambda x: [np.full(x.shape, 5)], n=[1, 2]
    )
    Layer("GivenTensorFill", version=6, shape=[2, 1], values=[1.0, 2.0]).check(
        judge=lambda: [np.float32([[1], [2]])]
    )
