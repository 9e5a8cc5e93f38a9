"""Write a keyword-spotting net: `python make_model.py [model.onnx]`.

It is a depthwise-separable CNN from 49 frames of 10 cepstral coefficients to 12 classes.
"""

import sys

import numpy as np
import onnx


def make_model(channels: int = 64, blocks: int = 4) -> onnx.ModelProto:
    """The weights are random: it is here to be run, not to be right."""
    layers = [((channels, 1, 10, 4), "strides = [2, 2], pads = [5, 1, 5, 1]")]
    layers += blocks * [
        ((channels, 1, 3, 3), f"group = {channels}, pads = [1, 1, 1, 1]"),
        ((channels, channels, 1, 1), "group = 1"),
    ]
    lines, x = [], "mfcc"
    for n, (_, attributes) in enumerate(layers):
        lines.append(f"[conv{n}] c{n} = Conv<{attributes}>({x}, weight{n}, bias{n})")
        lines.append(f"[relu{n}] {(x := f'r{n}')} = Relu(c{n})")
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        keywords (float[1, 1, 49, 10] mfcc) => (float[1, 12] probabilities) {{
            {" ".join(lines)}
            [pool] mean = GlobalAveragePool({x})
            [flatten] features = Flatten(mean)
            [dense] logits = Gemm<transB = 1>(features, weight{len(layers)}, bias{len(layers)})
            [softmax] probabilities = Softmax(logits)
        }}""")
    generator = np.random.default_rng(0)
    for n, shape in enumerate([*(shape for shape, _ in layers), (12, channels)]):
        weight = generator.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)
        bias = generator.normal(0, 0.1, shape[0])
        for name, array in (f"weight{n}", weight), (f"bias{n}", bias):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype("f"), name))
    return model


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else "model.onnx"
    onnx.save(make_model(), path)
    print(f"Wrote {path}")
