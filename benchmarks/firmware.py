"""Instructions, flash and RAM on emulated boards: `python benchmarks/firmware.py [CPU...]`.

Three networks have the shapes of MLPerf Tiny's, with random weights that onnxruntime quantises
for each channel. The others are floats. Each run's output is compared with onnxruntime's.
"""

import argparse
import itertools
import runpy
import tempfile
from pathlib import Path

import boards
import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

import onnxsmith

GENERATOR = np.random.default_rng(0)
KEYWORDS = runpy.run_path(str(Path(__file__).parents[1] / "examples/wasm/make_model.py"))


def parsed(shape: list[int], lines: list[str], constants: dict) -> onnx.ModelProto:
    head = f'<ir_version: 10, opset_import: ["": 21]> net (float{shape} x0) => (y)'
    model = onnx.parser.parse_model(f"{head} {{{' '.join(lines)}}}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in constants.items())
    return onnx.shape_inference.infer_shapes(model)


def network(shape: list[int], layers: list[tuple[str, tuple | None]]) -> onnx.ModelProto:
    """A chain of operators. Each that has the shape of weights gets a bias too."""
    lines, constants = [], {}
    for n, (operator, weights) in enumerate(layers):
        result = "y" if n == len(layers) - 1 else f"x{n + 1}"
        lines.append(f"{result} = {operator}(x{n}{f', w{n}, b{n}' if weights else ''})")
        if weights:
            spread = (2 / np.prod(weights[1:])) ** 0.5
            constants[f"w{n}"] = GENERATOR.normal(0, spread, weights).astype("f")
            constants[f"b{n}"] = GENERATOR.normal(0, 0.1, weights[0]).astype("f")
    return parsed(shape, lines, constants)


def perceptron(*widths: int) -> onnx.ModelProto:
    pairs = itertools.pairwise(widths)
    layers = [x for n, m in pairs for x in (("Gemm<transB = 1>", (m, n)), ("Relu", None))]
    return network([1, widths[0]], layers[:-1])


def wake_words() -> onnx.ModelProto:
    """MobileNetV1 at a quarter of its width."""
    window = "pads = [1, 1, 1, 1], strides = [{0}, {0}]"
    layers = [(f"Conv<{window.format(2)}>", (8, 3, 3, 3)), ("Relu", None)]
    widths = [8, 16, 32, 32, 64, 64, *[128] * 6, 256, 256]
    for n, m in itertools.pairwise(widths):
        stride = 2 if m > n > 8 else 1
        layers += [(f"Conv<group = {n}, {window.format(stride)}>", (n, 1, 3, 3)), ("Relu", None)]
        layers += [("Conv", (m, n, 1, 1)), ("Relu", None)]
    layers += [("GlobalAveragePool", None), ("Flatten", None)]
    return network([1, 3, 96, 96], [*layers, ("Gemm<transB = 1>", (2, 256)), ("Softmax", None)])


def mel_bands() -> onnx.ModelProto:
    """Of a second of sound: 49 frames of 512 samples, and 40 bands."""
    lines = [
        "spectrum = STFT(x0, step, window)",
        "power = ReduceSumSquare<keepdims = 0>(spectrum, last)",
        "y = MatMul(power, filters)",
    ]
    constants = {"step": np.array(320), "window": np.hanning(512).astype("f")}
    constants |= {"last": np.array([-1]), "filters": GENERATOR.random((257, 40), "f")}
    return parsed([1, 16000, 1], lines, constants)


def sample(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    (x,) = model.graph.input
    return {
        x.name: GENERATOR.standard_normal([n.dim_value for n in x.type.tensor_type.shape.dim], "f")
    }


def quantised(model: onnx.ModelProto) -> onnx.ModelProto:
    class Samples(quantization.CalibrationDataReader):
        feeds = iter([sample(model) for _ in range(4)])

        def get_next(self):
            return next(self.feeds, None)

    with tempfile.TemporaryDirectory() as scratch:
        quantization.quantize_static(model, f"{scratch}/q.onnx", Samples(), per_channel=True)
        return onnx.load(f"{scratch}/q.onnx")


NETWORKS = {
    "keywords": lambda: quantised(KEYWORDS["make_model"]()),
    "wake words": lambda: quantised(wake_words()),
    "anomaly": lambda: quantised(perceptron(640, *[128] * 4, 8, *[128] * 4, 640)),
    "float keywords": KEYWORDS["make_model"],
    "perceptron": lambda: perceptron(1, 16, 16, 1),
    "mel bands": mel_bands,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cpus", nargs="*", default=["cortex-m4"], metavar="CPU")
    parser.add_argument("--only", nargs="+", default=NETWORKS, choices=NETWORKS)
    arguments = parser.parse_args()
    as_written = onnxruntime.SessionOptions()
    as_written.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    print(f"{'':28}{'instructions':>14}{'flash':>10}{'arena':>10}{'stack':>8}{'error':>10}")
    for name in arguments.only:
        model = NETWORKS[name]()
        feeds = sample(model)
        (want,) = onnxruntime.InferenceSession(model.SerializeToString(), as_written).run(
            None, feeds
        )
        for cpu in arguments.cpus:
            with tempfile.TemporaryDirectory() as scratch:
                onnxsmith.export(model, scratch, to="c", cpu=cpu)
                (got,), count, flash, arena, stack = boards.run(Path(scratch), [*feeds.values()])
            error = np.abs(got - want).max() / np.abs(want).max()
            print(f"{name:16}{cpu:12}{count:14,}{flash:10,}{arena:10,}{stack:8,}{error:10.1e}")


if __name__ == "__main__":
    main()
