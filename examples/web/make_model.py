"""Train a reader of handwritten digits: `python make_model.py [model.onnx]`.

Needs scikit-learn, whose images of 8 by 8 it learns from, and skl2onnx.
"""

import sys

import onnx
from skl2onnx import to_onnx
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier


def make_model() -> onnx.ModelProto:
    images, digits = load_digits(return_X_y=True)
    ink = (images / 16).astype("float32")
    network = MLPClassifier([64], alpha=0.3, learning_rate_init=0.01, tol=1e-3, random_state=0)
    return to_onnx(network.fit(ink, digits), ink[:1], options={"zipmap": False})


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else "model.onnx"
    onnx.save(make_model(), path)
    print(f"Wrote {path}")
