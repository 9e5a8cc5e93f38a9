"""Files as onnxruntime's optimiser and quantisers write them."""

import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import onnxsmith
from tests.support.models import check, model, normal

FEEDS = {"x": normal(1, 4, 8, 8)}


def network():
    graph = """(float[1,4,8,8] x) => (float[1,8] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, w)
        b = Relu(a)
        c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
        d = Conv(c, v)
        e = Add(c, d)
        f = GlobalAveragePool(e)
        g = Flatten(f)
        y = MatMul(g, u)
    }"""
    return model(graph, w=normal(16, 4, 3, 3) / 6, v=normal(16, 16, 1, 1) / 4, u=normal(16, 8) / 4)


def optimised(source, folder, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return onnx.load(options.optimized_model_filepath)


def test_a_quantised_network_at_the_highest_level(tmp_path):
    class Samples(quantization.CalibrationDataReader):
        pending = iter([FEEDS])

        def get_next(self):
            return next(self.pending, None)

    path = tmp_path / "quantised.onnx"
    types = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    quantization.quantize_static(network(), path, Samples(), **types)
    saved = optimised(path, tmp_path, "ORT_ENABLE_ALL")
    assert ("com.microsoft", "QLinearConv") in {(n.domain, n.op_type) for n in saved.graph.node}
    check(saved, FEEDS, target="cpu", atol=0.03)  # One step of the output's scale.


def test_a_float_network_at_the_level_that_the_refusal_advises(tmp_path):
    check(optimised(network().SerializeToString(), tmp_path, "ORT_ENABLE_EXTENDED"), FEEDS)


def test_blocked_channels_are_refused_with_the_reason():
    graph = "(float[1,16,4,4] x) => (y) {y = com.microsoft.nchwc.ReorderInput(x)}"
    with pytest.raises(onnxsmith.OnnxsmithError, match="does not say which processor"):
        onnxsmith.compile(model(graph, domains={"com.microsoft.nchwc": 1}))
