"""Write a small image classifier with a symbolic batch: `python make_model.py [model.onnx]`."""

import sys

import numpy as np
import onnx

GRAPH = """
<ir_version: 10, opset_import: ["": 21]>
classifier (float[batch, 1, 28, 28] image) => (float[batch, 10] probabilities) {
    [conv1] a = Conv<pads = [1, 1, 1, 1]>(image, conv1_weight, conv1_bias)
    [relu1] b = Relu(a)
    [pool1] c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
    [conv2] d = Conv<pads = [1, 1, 1, 1]>(c, conv2_weight, conv2_bias)
    [relu2] e = Relu(d)
    [pool2] f = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(e)
    [flatten] features = Flatten(f)
    [dense] logits = Gemm<transB = 1>(features, dense_weight, dense_bias)
    [softmax] probabilities = Softmax(logits)
}
"""
LAYERS = {"conv1": (16, 1, 3, 3), "conv2": (32, 16, 3, 3), "dense": (10, 32 * 7 * 7)}


def make_model() -> onnx.ModelProto:
    """The weights are random: it is here to be run, not to be right."""
    model, generator = onnx.parser.parse_model(GRAPH), np.random.default_rng(0)
    for layer, shape in LAYERS.items():
        weight = generator.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        bias = generator.normal(0, 0.1, shape[0])
        for name, array in (f"{layer}_weight", weight), (f"{layer}_bias", bias):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype("f"), name))
    return model


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else "model.onnx"
    onnx.save(make_model(), path)
    print(f"Wrote {path}")
