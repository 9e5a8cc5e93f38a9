"""Random operators have the right distributions, and a seed makes them repeatable."""

import numpy as np
import pytest

import onnxsmith
from tests.support.models import model

COUNT = 20_000


def compiled(node):
    graph = f"(float[m,n] x) => (y) {{y = {node}}}"
    return onnxsmith.compile(model(graph, 22), target="reference")


@pytest.mark.parametrize(
    ("node", "dtype", "mean", "deviation"),
    [
        (f"RandomNormal <shape=[{COUNT}], mean=3.0, scale=2.0, seed=1.0> ()", np.float32, 3, 2),
        ("RandomNormalLike <dtype=11, seed=1.0> (x)", np.float64, 0, 1),
        (f"RandomUniform <shape=[{COUNT}], dtype=10, seed=1.0> ()", np.float16, 0.5, 12**-0.5),
        ("RandomUniformLike <low=-3.0, high=3.0, seed=1.0> (x)", np.float32, 0, 3**0.5),
        ("Bernoulli <dtype=9, seed=1.0> (x)", np.bool_, 0.2, 0.4),
    ],
)
def test_moments(node, dtype, mean, deviation):
    (y,) = compiled(node).run({"x": np.full((2, COUNT // 2), 0.2, np.float32)})
    assert (y.dtype, y.size) == (dtype, COUNT)
    assert y.astype(float).mean() == pytest.approx(mean, abs=4 * deviation / COUNT**0.5)
    assert y.astype(float).std() == pytest.approx(deviation, rel=0.03)


def test_multinomial_follows_each_row_and_never_picks_an_impossible_class():
    shares = np.array([[0.1, 0, 0.9, 0], [0, 0.5, 0.25, 0.25]], np.float32)
    with np.errstate(divide="ignore"):
        logits = np.log(shares) + 200
    (y,) = compiled(f"Multinomial <sample_size={COUNT}, seed=1.0> (x)").run({"x": logits})
    found = np.array([np.bincount(row, minlength=4) for row in y]) / COUNT
    assert y.dtype == np.int32
    np.testing.assert_allclose(found, shares, rtol=0.1)


def test_a_seed_fixes_the_sequence_of_draws():
    feeds = {"x": np.zeros((2, 5), np.float32)}
    first, second = (compiled("RandomNormalLike <seed=0.5> (x)") for _ in range(2))
    (draw,) = first.run(feeds)
    assert (draw == second.run(feeds)[0]).all()
    assert (draw != first.run(feeds)[0]).all()


def test_native_code_takes_keys_from_the_whole_range_of_int64():
    """Keys are held as sizes are, and one in forty lies within 2.5% of the limits."""
    proto = model("(float[n] x) => (y) {y = RandomUniformLike <seed=1.0> (x)}", 22)
    native, feeds = onnxsmith.compile(proto), {"x": np.zeros(1, np.float32)}
    assert all(0 <= native.run(feeds)[0] < 1 for _ in range(1000))
