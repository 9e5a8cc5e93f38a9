"""Quantise an image model with onnxruntime, and compare each engine's result with the float one.

    python benchmarks/quantise.py MODEL.onnx IMAGES.npy FOLDER/NAME

Writes FOLDER/NAME/model.onnx and the first image as its input, for `speed.py FOLDER`.
"""

import logging
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import quantization

import onnxsmith


class Images(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def main(source, images, folder):
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    original = onnxruntime.InferenceSession(source)
    feeds = [{original.get_inputs()[0].name: image[None]} for image in np.load(images)]
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / "model.onnx"
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        source, target, Images(feeds), per_channel=True, activation_type=unsigned
    )
    np.savez(folder / "set_0.npz", in0=next(iter(feeds[0].values())))

    def results(session):
        return np.concatenate([session.run(None, feed)[0] for feed in feeds])

    truth = results(original)
    for engine in onnxsmith, onnxruntime:
        error = np.linalg.norm(results(engine.InferenceSession(target)) - truth)
        print(f"{engine.__name__}: relative error {error / np.linalg.norm(truth):.3f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
