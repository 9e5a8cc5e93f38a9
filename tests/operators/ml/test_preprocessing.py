"""The preprocessing operators of ai.onnx.ml, where scikit-learn's exports do not reach."""

from statistics import NormalDist

import numpy as np
import pytest

import onnxsmith
from tests.support.models import check, model, normal


def ml(signature, call):
    return model(f"{signature} {{[step] y = ai.onnx.ml.{call}}}", domains={"ai.onnx.ml": 4})


def run(proto, x):
    return onnxsmith.compile(proto, target="reference").run({"x": x})[0]


WHOLE = np.arange(-3, 9).reshape(4, 3)


@pytest.mark.parametrize(
    ("signature", "call", "x"),
    [
        ("(int64[n, 3] x) => (float y)", "Scaler <offset = [1.5], scale = [2.0]> (x)", WHOLE),
        ("(float[n] x) => (float y)", 'Normalizer <norm = "MAX"> (x)', normal(5)),
        ("(int64[n, 3] x) => (float y)", 'Normalizer <norm = "L2"> (x)', WHOLE * (WHOLE > 2)),
        (
            "(int64[n, 3] x) => (int64 y)",
            "Imputer <imputed_value_int64s = [7, 8, 9], replaced_value_int64 = 1> (x)",
            WHOLE,
        ),
        (
            "(int64[n, 3] x) => (float y)",
            "FeatureVectorizer <inputdimensions = [2, 5]> (x, x)",
            WHOLE,
        ),
        ("(int64[n, 3] x) => (float y)", "OneHotEncoder <cats_int64s = [8, -3, 0]> (x)", WHOLE),
        (
            "(string[n] x) => (float y)",
            'OneHotEncoder <cats_strings = ["b", "a"]> (x)',
            np.array(["a", "z", "b"], object),
        ),
        (
            "(int64[n, 3] x) => (string y)",
            'CategoryMapper <cats_int64s = [2, 0], cats_strings = ["b", "a"]> (x)',
            WHOLE,
        ),
        (
            "(float[n] x) => (int64 y)",
            "LabelEncoder <keys_floats = [2.0, nan, -1.0], values_int64s = [4, 5, 6]> (x)",
            np.float32([np.nan, -1, 2, 3, -np.inf]),
        ),
        (
            "(map(int64, float) x) => (float y)",
            'CastMap <map_form = "SPARSE", max_map = 5> (x)',
            {3: 0.5, 1: 2.0},
        ),
        (
            "(map(int64, float) x) => (int64 y)",
            'CastMap <cast_to = "TO_INT64"> (x)',
            {3: 7.5, 1: 2.0},
        ),
        (
            "(float[n, 2] x) => (float y)",
            "SVMRegressor <coefficients = [1.0, -2.0], rho = [0.5], one_class = 1, "
            "kernel_params = [0.0, 0.0, 0.0]> (x)",
            normal(9, 2),
        ),
    ],
)
def test_agrees_with_onnxruntime(signature, call, x):
    check(ml(signature.replace(" y)", "[] y)"), call), {"x": x})


@pytest.mark.parametrize("count", [1, 2, 3, 8, 13])
def test_label_encoder_finds_every_key_and_prefers_the_last(count):
    keys = [*range(2 * count, 0, -2), 2]
    call = f"LabelEncoder <keys_int64s = {keys}, values_int64s = {list(range(count + 1))}> (x)"
    x = np.arange(2 * count + 3)
    table = {key: position for position, key in enumerate(keys)}
    got = run(ml("(int64[n] x) => (int64[n] y)", call), x)
    assert got.tolist() == [table.get(key, -1) for key in x]


def test_an_unknown_category_is_an_error_without_zeros():
    proto = ml(
        "(int64[n] x) => (float[n, 2] y)", "OneHotEncoder <cats_int64s = [1, 2], zeros = 0> (x)"
    )
    assert run(proto, np.array([2])).tolist() == [[0, 1]]
    with pytest.raises(onnxsmith.OnnxsmithError, match=r"step.*none of the categories"):
        run(proto, np.array([2, 3]))


def test_dict_vectorizer_keeps_the_type_of_the_values():
    call = "DictVectorizer <int64_vocabulary = [3, 2, 1]> (x)"
    got = run(ml("(map(int64, double) x) => (double[1, 3] y)", call), {3: 0.1, 1: 2.0})
    assert got.tolist() == [[0.1, 0, 2]]


def test_probit_is_the_normal_quantile():
    call = 'LinearRegressor <coefficients = [1.0], post_transform = "PROBIT"> (x)'
    x = np.float32([0, 1e-7, 0.01, 0.4999, 0.5, 0.75, 0.999, 1])
    want = [-np.inf, *map(NormalDist().inv_cdf, x[1:-1].tolist()), np.inf]
    got = run(ml("(float[n, 1] x) => (float[n, 1] y)", call), x[:, None])
    np.testing.assert_allclose(got[:, 0], want, rtol=1e-6)
