"""Resize, grid sampling, regions of interest and non-maximum suppression."""

import numpy as np
import pytest

from onnxsmith.errors import InputError, ModelError
from tests.support.layers import Input, Layer, integers, uniform

IMAGES = {"n": [1, 2, 1], "h": [5, 8, 10], "w": [7, 4, 11]}
TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
FILTERS = [
    {"mode": "nearest"},
    {"mode": "nearest", "nearest_mode": "floor"},
    {"mode": "linear"},
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
]


def scales(*spatial):
    return np.float32([1, 1, *spatial])


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("method", FILTERS)
@pytest.mark.parametrize("factors", [(2, 3), (0.7, 1.25)])
def test_resize_by_scales(transform, method, factors):
    options = {"coordinate_transformation_mode": transform, **method}
    Layer("Resize", "n,2,h,w", None, scales(*factors), **options).check(**IMAGES, atol=1e-4)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_antialiased_resize_to_sizes_given_at_run_time(mode, policy):
    sizes = Input("2", np.int64, integers(3, 9))
    options = {"antialias": 1, "exclude_outside": 1, "keep_aspect_ratio_policy": policy}
    layer = Layer("Resize", "n,2,h,w", None, None, sizes, axes=[2, 3], mode=mode, **options)
    layer.check(**IMAGES, atol=1e-4)


def test_resize_by_scales_given_at_run_time():
    factors = Input("4", fill=lambda rng, *_: scales(*rng.uniform(0.4, 2.5, 2)))
    Layer("Resize", "n,2,h,w", None, factors, mode="linear").check(**IMAGES)


def test_crop_and_resize():
    roi = np.float32([0, 0, 0.2, -0.1, 1, 1, 1.3, 0.8])
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    layer = Layer("Resize", "1,2,h,w", roi, None, np.array([1, 2, 4, 6]), mode="linear", **options)
    layer.check(**IMAGES)


def test_sizes_from_scales_are_formulas():
    layer = Layer("Resize", "n,2,h,w", None, scales(2, 0.5))
    assert [str(size) for size in layer.compiled.outputs[0].shape] == ["n", "2", "2*h", "w//2"]
    assert layer.run(n=1, h=0, w=1)[0].shape == (1, 2, 0, 0)


def test_invalid_resizes_are_refused():
    with pytest.raises(ModelError, match="exactly one of scales and sizes"):
        Layer("Resize", "n,2,h,w")
    with pytest.raises(ModelError, match="must be positive"):
        Layer("Resize", "n,2,h,w", None, scales(1, 0))
    with pytest.raises(InputError, match="cannot be made longer"):
        Layer("Resize", "l", None, None, np.array([4])).run(l=0)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding, align_corners):
    grid = Input("n,3,w,2", fill=uniform(-3, 3))
    options = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    Layer("GridSample", "n,2,h,w", grid, **options).check(**IMAGES, atol=1e-4)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_grid_that_is_not_finite_reads_the_padding(mode):
    grid = np.float32([np.inf, -np.inf, np.nan, 1e30]).reshape(1, 4, 1)
    assert not Layer("GridSample", "1,2,l", grid, mode=mode).run(l=5)[0].any()


@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid(align_corners):
    size = Input("5", np.int64, lambda rng, _, sizes: [sizes["n"], 1, 2, sizes["h"], sizes["w"]])
    Layer("AffineGrid", "n,3,4", size, align_corners=align_corners).check(**IMAGES)


@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize(("mode", "ratio"), [("avg", 0), ("avg", 2), ("max", 0)])
def test_roi_align(transform, mode, ratio):
    rois = Input("r,4", fill=lambda rng, shape, _: np.sort(rng.uniform(-6, 24, shape)))
    images = Input("r", np.int64, integers(0, 1))
    options = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": ratio}
    options |= {"mode": mode, "coordinate_transformation_mode": transform, "version": 21}
    layer = Layer("RoiAlign", "2,3,h,w", rois, images, **options).check(**IMAGES, r=[9, 1, 12])
    assert layer.run(h=4, w=4, r=0)[0].shape == (0, 3, 2, 3)


def test_max_roi_pool():
    def regions(rng, shape, sizes):
        return np.c_[rng.integers(0, sizes["n"], shape[0]), rng.uniform(-6, 24, (shape[0], 4))]

    options = {"pooled_shape": [2, 3], "spatial_scale": 0.5, "version": 21}
    layer = Layer("MaxRoiPool", "n,3,h,w", Input("r,5", fill=regions), **options)
    layer.check(**IMAGES, r=[9, 1, 12])


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("threshold", [[], [np.float32([0.5])], [np.float32([9])]])
def test_non_max_suppression(centred, threshold):
    inputs = Input("n,b,4", fill=uniform(0, 9)), "n,c,b", np.array([20]), np.float32([0.3])
    layer = Layer("NonMaxSuppression", *inputs, *threshold, center_point_box=centred)
    layer.check(n=[1, 2, 1, 1], c=[1, 3, 2, 2], b=[3000, 40, 1, 0])
