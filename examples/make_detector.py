"""Write a small detector as YOLO's exporters would, with a batch of 1 in its constants.

`python make_detector.py` writes `detector.onnx`, and 16 sample calls in the folder `images`.
"""

from pathlib import Path

import numpy as np
import onnx

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
detector (float[1, 3, 64, 64] images) => (float[1, 768, 8] detections) {
    [stem] a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(images, stem_weight, stem_bias)
    [stem_gate] a_gate = Sigmoid(a)
    [stem_silu] b = Mul(a, a_gate)
    [down] c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(b, down_weight, down_bias)
    [down_act] fine = LeakyRelu<alpha = 0.1>(c)
    [pool] d = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(fine)
    [deep] e = Conv<pads = [1, 1, 1, 1]>(d, deep_weight, deep_bias)
    [deep_act] coarse = HardSwish(e)
    [up] f = Resize<mode = "nearest">(coarse, , twice)
    [merge] g = Concat<axis = 1>(fine, f)
    [predict] grid = Conv(g, predict_weight, predict_bias)
    [by_anchor] h = Reshape(grid, anchors_first)
    [cells_first] i = Transpose<perm = [0, 1, 3, 4, 2]>(h)
    [flatten] logits = Reshape(i, rows)
    [squash] j = Sigmoid(logits)
    [part] centres, sizes, scores = Split<axis = 2>(j, parts)
    [place] k = Add(centres, cells)
    [to_pixels] xy = Mul(k, stride)
    [stretch] wh = Mul(sizes, anchor)
    [join] detections = Concat<axis = 2>(xy, wh, scores)
}
"""
LAYERS = {
    "stem": (8, 3, 3, 3),
    "down": (16, 8, 3, 3),
    "deep": (16, 16, 3, 3),
    "predict": (24, 32, 1, 1),
}


def make_detector() -> onnx.ModelProto:
    generator = np.random.default_rng(0)
    cells = np.indices((16, 16), np.float32)[::-1].reshape(2, -1).T
    constants = {
        "twice": np.float32([1, 1, 2, 2]),
        "anchors_first": np.int64([1, 3, 8, 16, 16]),
        "rows": np.int64([1, -1, 8]),
        "parts": np.int64([2, 2, 4]),
        "cells": np.tile(cells, (3, 1)),
        "stride": np.float32(4),
        "anchor": np.float32([16, 32, 64]).repeat(256)[:, None],
    }
    for name, shape in LAYERS.items():
        spread = (2 / np.prod(shape[1:])) ** 0.5
        constants[f"{name}_weight"] = generator.normal(0, spread, shape).astype(np.float32)
        constants[f"{name}_bias"] = generator.normal(0, 0.1, shape[0]).astype(np.float32)
    model = onnx.parser.parse_model(GRAPH)
    for name, array in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


if __name__ == "__main__":
    onnx.save(make_detector(), "detector.onnx")
    Path("images").mkdir(exist_ok=True)
    for index, image in enumerate(np.random.default_rng(1).random((16, 1, 3, 64, 64), np.float32)):
        np.savez(f"images/{index}.npz", images=image)
