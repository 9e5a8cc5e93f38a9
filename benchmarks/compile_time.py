"""How compile time grows with depth: `python benchmarks/compile_time.py`."""

import os
import tempfile
import time

import numpy as np
import onnx

import onnxsmith

WIDTH = 64


def network(layers):
    body = " ".join(
        f"p{i} = MatMul(x{i}, w{i}) g{i} = Gelu(p{i}) r{i} = Add(g{i}, x{i})"
        f" x{i + 1} = LayerNormalization(r{i}, s{i})"
        for i in range(layers)
    )
    signature = f"(float[n,{WIDTH}] x0) => (float[n,{WIDTH}] x{layers})"
    model = onnx.parser.parse_model(f'<opset_import: ["": 21]> deep {signature} {{{body}}}')
    generator = np.random.default_rng(0)
    for layer in range(layers):
        for name, shape in (f"w{layer}", (WIDTH, WIDTH)), (f"s{layer}", (WIDTH,)):
            weights = generator.standard_normal(shape, np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    model.ir_version = 10
    return model


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ONNXSMITH_CACHE"] = cache
        onnxsmith.compile(network(1))  # Imports and kernels would flatter the ratios.
        print("| Layers | Compile, s |\n|--:|--:|")
        for layers in 10, 100, 1000:
            model, start = network(layers), time.perf_counter()
            onnxsmith.compile(model)
            print(f"| {layers} | {time.perf_counter() - start:.2f} |", flush=True)
