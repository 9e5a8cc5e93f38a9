"""Hashes, inverses, distances and crops."""

import numpy as np
import pytest

import onnxsmith
from tests.support.layers import Input, integers, uniform
from tests.support.models import normal


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.float32, np.float64])
def test_murmur_hash_of_numbers(layer, dtype):
    layer("MurmurHash3", Input("n,3", dtype), seed=-7).check(n=[1, 4])


def test_murmur_hash_of_strings(layer):
    texts = ["", "a", "ab", "abc", "abcd", "née", "dcba", "the quick brown fox"]
    x = Input("2,4", object, lambda *_: texts)
    hashing = layer("MurmurHash3", x, seed=42, positive=0).check()
    (kept,) = onnxsmith.convert(hashing.model, opset=13).graph.node
    assert kept.op_type == "MurmurHash3"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_inverse(layer, dtype):
    def needs_pivots(rng, shape, sizes):
        return rng.uniform(-1, 1, shape) * (1 - np.eye(shape[-1])) + 4 * np.eye(shape[-1])[::-1]

    layer("Inverse", Input("n,2,s,s", dtype, needs_pivots)).check(n=[1, 2, 3], s=[1, 2, 7])


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("features", [3, 20])
def test_cdist(layer, metric, features):
    layer("CDist", f"n,{features}", normal(9, features), metric=metric).check(n=[1, 7])


def test_cdist_keeps_the_digits_of_near_neighbours(layer):
    points = normal(6, 20) * 100 + 1e4
    near = Input("6,20", fill=lambda *_: points + np.float32([0, 0, 0.01, 0.1, 1, 10])[:, None])
    layer("CDist", near, points, metric="euclidean").check(
        judge=lambda x: [np.linalg.norm(x[:, None] - points, axis=2)]
    )


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_crop_and_resize(layer, mode):
    def boxes(rng, shape, sizes):
        return np.clip(uniform(-0.3, 1.3)(rng, shape, sizes), 0, [2, 2, 1, 1])

    inputs = "2,3,h,6", Input("r,4", fill=boxes), Input("r", np.int32, integers(0, 1))
    crop_size = Input("2", np.int32, lambda rng, shape, sizes: [sizes["k"], 4])
    crops = layer("CropAndResize", *inputs, crop_size, mode=mode, extrapolation_value=9.0)
    crops.check(h=[5, 7, 4], r=[6, 9, 0], k=[3, 1, 2])
