import numpy as np
import pytest

from onnxsmith.engine.preparing import prepare
from onnxsmith.errors import InputError
from onnxsmith.verbs.comparing.compare import compare_models
from onnxsmith.verbs.comparing.differences import differences
from onnxsmith.verbs.comparing.samples import run_on_samples
from tests.support.models import assert_same, model, normal, run_onnxruntime

RELU = "(float[n] x) => (float[n] y) {y = Relu(x)}"


def samples(proto, given=None, seed=0):
    feeds, outputs = run_on_samples(prepare(proto, "reference"), given, seed)
    assert_same(outputs, run_onnxruntime(proto, feeds))
    return feeds


def test_samples_follow_the_seed():
    first, again, other = (samples(model(RELU), seed=seed)["x"] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_indices_cover_their_axis_and_stay_within_it():
    graph = "(int32[300] ids) => (y) {a = Add(ids, two) b = Cast<to = 7>(a) y = Gather(table, b)}"
    ids = samples(model(graph, two=np.int32(2), table=normal(9, 2)))["ids"]
    assert set(ids.tolist()) == set(range(7))


@pytest.mark.parametrize(
    ("graph", "weights"),
    [
        ("(float[n] x) => (y) {y = Reshape(x, s)}", {"s": [7, -1]}),
        ("(float[n,m] x) => (y) {y = MatMul(x, w)}", {"w": normal(769, 2)}),
        ("(float[n,1,h,v] x) => (y) {y = Conv(x, w)}", {"w": normal(1, 1, 40, 70) / 50}),
        ("(float[a] x, float[b] z) => (y) {t = Concat<axis = 0>(x, x) y = MatMul(t, z)}", {}),
        ("(float[n] x) => (y) {y = Gather(x, i)}", {"i": [99]}),
        ("(float[n,m] x, int64[2] s) => (y) {y = Expand(x, s)}", {}),
        ("(seq(float[2,k]) s) => (y) {y = ConcatFromSequence<axis = 0>(s)}", {}),
        ("(string[n] s) => (y) {y = StringConcat(s, s)}", {}),
    ],
)
def test_samples_meet_what_the_model_requires(graph, weights):
    assert samples(model(graph, **weights))


def test_given_inputs_set_the_sizes_of_the_others():
    proto = model("(float[n] x, float[n] z) => (float[n] y) {y = Add(x, z)}")
    assert samples(proto, {"x": normal(5)})["z"].shape == (5,)
    with pytest.raises(InputError, match="no input 'w'"):
        samples(proto, {"w": normal(5)})


def test_models_are_compared_with_the_same_draws():
    noisy = "(float[n] x) => (float[n] y) {r = RandomNormalLike(x) y = Add(%s)}"
    same = compare_models(model(noisy % "x, r"), model(noisy % "r, x"))
    assert same.differences
    assert not same.problems
    assert "'y' is off" in str(compare_models(model(noisy % "x, r"), model(noisy % "r, r")))


def test_a_model_that_cannot_run_is_unchecked_unless_it_is_the_rewritten_one():
    unknown = model(RELU.replace("Relu", "my.Op"), domains={"my": 1})
    assert "Op" in compare_models(unknown, model(RELU)).unchecked
    assert compare_models(model(RELU), unknown).problems


@pytest.mark.parametrize(
    ("got", "want", "problem"),
    [
        (np.float32([1000.1, np.nan, np.inf]), np.float32([1000, np.nan, np.inf]), None),
        (np.float32([1e9, 2e9, 1]), np.float32([1e9, 2e9, 0.5]), "is 1, not 0.5"),
        (np.float32([1.2, 2, *range(9000, 9900)]), np.float32([1, 2, *range(9000, 9900)]), "1.2"),
        (np.float32([1e-5, *range(1, 99)]), np.float32([0, *range(1, 99)]), None),
        (np.float32([1.1]), np.float32([1]), "is 1.1, not 1"),
        (np.float32([np.nan]), np.float32([1]), "NaN"),
        (np.float32([-np.inf]), np.float32([np.inf]), "infinity"),
        (np.float32([1]), np.float64([1]), "type"),
        (np.float32([1]), np.float32(1), "shape"),
        (np.int64([10**6]), np.int64([10**6 + 1]), "1 of 1 elements"),
        ([np.int64(1)], [], "1 elements"),
        ([{"a": 0.5}], [{"a": 0.6}], "is off"),
        (None, np.int64(1), "NoneType"),
    ],
)
def test_only_rounding_counts_as_agreement(got, want, problem):
    (found,) = differences(["y"], [got], [want])
    assert problem in found.problem if problem else found.problem is None


def test_sizes_leave_something_after_the_strides():
    pool = "MaxPool<kernel_shape = [8], strides = [8]>"
    proto = model(f"(float[n,1,t] x) => (y) {{a = {pool}(x) y = {pool}(a)}}")
    assert samples(proto)["x"].shape[2] >= 128


def test_sizes_meet_what_a_branch_requires():
    graph = """(float[n,1,t] x, bool c) => (y) {
        y = If(c) <then_branch = t () => (a) {a = Conv(x, w)},
                   else_branch = e () => (b) {b = Conv(x, v)}>
    }"""
    samples(model(graph, w=normal(1, 1, 100), v=normal(1, 1, 200)))


def test_a_sound_is_drawn_long_enough_to_show_something():
    graph = "(float[n,t] x) => (y) {a = Slice(x, from, to, axis) b = ReduceSum(a, axis) y = %s(b)}"
    first, second = (
        model(graph % op, **{"from": [400]}, to=[900], axis=[1]) for op in ("Sin", "Neg")
    )
    assert compare_models(first, second).problems
