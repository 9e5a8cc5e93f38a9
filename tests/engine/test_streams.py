import os
import pickle

import numpy as np
import pytest

import onnxsmith
from onnxsmith.errors import InputError
from tests.support.decoders import (
    STATE,
    ByHand,
    attention_decoder,
    empty_cache,
    group_query_decoder,
    merged_decoder,
    tokens,
)
from tests.support.models import assert_same, model, normal

BAD = (0, 999)


@pytest.fixture(params=["cpu", "reference"])
def target(request):
    return request.param


def follow(stream, expected, calls):
    """Before each call, the same call fails at its very end, with other data."""
    for feeds in calls:
        with pytest.raises(InputError, match="999"):
            stream.run(feeds | {"x": feeds["x"] + 1, "pick": np.array(BAD)})
        assert_same(stream.run(feeds), expected.run(feeds))


def test_one_build_serves_prompts_and_steps(target):
    proto = attention_decoder()
    compiled = onnxsmith.compile(proto, target, state=STATE, threads=2)
    assert [port.name for port in compiled.inputs + compiled.outputs] == ["x", "pick", "y"]
    calls = [tokens(length, seed=n) for n, length in enumerate([7, 1, 1, 3, 300, 1, 4, 5])]
    follow(compiled.stream(), ByHand(proto, empty_cache()), calls)


def test_streams_are_apart_and_start_afresh(target):
    proto = attention_decoder()
    compiled = pickle.loads(pickle.dumps(onnxsmith.compile(proto, target, state=STATE)))
    one, other = compiled.stream(), compiled.stream()
    expected = ByHand(proto, empty_cache())
    first = expected.run(tokens(3))
    assert_same(one.run(tokens(3)), first)
    assert_same(other.run(tokens(3)), first)
    assert_same(compiled.run(tokens(3)), first)
    assert_same(compiled.run(tokens(3)), first)

    with pytest.raises(InputError, match=r"batch.*reset the stream"):
        one.run(tokens(1, batch=1))
    with pytest.raises(InputError, match=r"no input 'past\.key'"):
        one.run(tokens(1) | empty_cache())
    assert_same(one.run(tokens(1)), expected.run(tokens(1)))
    one.reset()
    follow(one, ByHand(proto, empty_cache(1)), [tokens(2, batch=1), tokens(1, batch=1)])


def counted(length, ends, total, seed):
    lengths = {"last": np.array(ends, np.int32) - 1, "total": np.array(total, np.int32)}
    return tokens(length, seed=seed) | lengths


@pytest.mark.parametrize("ragged", [0, 2])
@pytest.mark.parametrize("capacity", [None, 16])
def test_group_query_attention(target, ragged, capacity):
    """A ragged batch and a cache of fixed size have rows overwritten, which a failure restores."""
    proto, dims = group_query_decoder(), capacity and {"past": capacity}
    stream = onnxsmith.compile(proto, target, state=STATE, dims=dims).stream()
    expected = ByHand(proto, empty_cache(length=capacity or 0))
    follow(
        stream, expected, [counted(5 if n == 5 else 1, [n, n - ragged], n, n) for n in (5, 6, 7)]
    )
    with pytest.raises(InputError, match="999"):
        stream.run(counted(1, [2, 2], 7, 0) | {"pick": np.array(BAD)})
    follow(stream, expected, [counted(1, [8, 8 - ragged], 8, 8)])


def test_both_paths_under_an_if(target):
    proto = merged_decoder()
    plan = [(4, False), (1, True), (2, True), (3, False), (1, True)]
    calls = [tokens(n, seed=n) | {"cached": np.array([cached])} for n, cached in plan]
    stream = onnxsmith.compile(proto, target, state=STATE).stream()
    follow(stream, ByHand(proto, empty_cache()), calls)


@pytest.mark.parametrize("dims", [None, {"batch": 3, "n": 3}])
def test_a_recurrent_state_starts_as_zeros(target, dims):
    """Only the LSTM says that `n` is the batch."""
    proto = model(
        """(float[time, batch, 4] x, float[1, n, 5] h, float[1, n, 5] c)
            => (float[t, 1, b, 5] y, float[1, b, 5] h_next, float[1, b, 5] c_next) {
            y, h_next, c_next = LSTM<hidden_size = 5>(x, w, r, , , h, c)
        }""",
        w=normal(1, 20, 4),
        r=normal(1, 20, 5),
    )
    stream = onnxsmith.compile(proto, target, state={"*_next": "*"}, dims=dims).stream()
    for _ in range(2):
        expected = ByHand(proto, dict.fromkeys("hc", np.zeros((1, 3, 5), np.float32)))
        for length in 2, 1, 4:
            feeds = {"x": normal(length, 3, 4)}
            assert_same(stream.run(feeds), expected.run(feeds))
        stream.reset()


OTHER_PAIRS = {
    "a window": "all = Concat<axis = 1>(a, x)  a2 = Slice(all, back, far, one)  b2 = Identity(x)",
    "prepended": "a2 = Concat<axis = 1>(x, a)  b2 = Concat<axis = 1>(b, x, b)",
    "exchanged": "a2 = Concat<axis = 1>(b, x)  b2 = Identity(a)",
    "one value twice": "a2 = Concat<axis = 1>(a, x)  b2 = Identity(a2)",
    "sizes from data": """big = Greater(x, zero)  rows = NonZero(big)  a2 = Cast<to = 1>(rows)
        b2 = Concat<axis = 1>(b, a2)""",
}


@pytest.mark.parametrize("body", OTHER_PAIRS.values(), ids=OTHER_PAIRS)
def test_any_other_pair(target, body):
    proto = model(
        f"""(float[2, n] x, int64[2] pick, float[2, p] a, float[2, q] b)
            => (float[2, m] y, float[2, r] a2, float[2, s] b2) {{
            {body}
            seen = Concat<axis = 1>(a2, a, b, b2)
            y = Gather(seen, pick)
        }}""",
        back=[-3],
        far=[99],
        one=[1],
        zero=np.float32(0),
    )
    stream = onnxsmith.compile(proto, target, state={"*2": "*"}).stream()
    calls = [{"x": normal(2, n), "pick": np.array([1, 0])} for n in (2, 1, 30, 3)]
    follow(stream, ByHand(proto, dict.fromkeys("ab", np.zeros((2, 0), np.float32))), calls)


def test_a_fixed_state_must_keep_its_size(target):
    proto = model("(float[n] x, float[2] s) => (float[2] y, float[n] t) {y = Neg(s) t = Neg(x)}")
    stream = onnxsmith.compile(proto, target, state={"t": "s"}).stream()
    first = normal(2)
    assert_same(stream.run({"x": first}), [np.zeros(2, np.float32)])
    with pytest.raises(InputError, match="'s'"):
        stream.run({"x": normal(3)})
    assert_same(stream.run({"x": normal(2)}), [first])


def test_half_floats_after_a_sequence(target):
    proto = model(
        """(seq(float16[2]) items, float16[n] log) => (seq(float16[2]) same, float16[m] y,
                                                      float16[m] longer) {
            same = Identity(items)  flat = ConcatFromSequence<axis = 0>(items)
            longer = Concat<axis = 0>(log, flat)  y = Identity(longer)
        }"""
    )
    stream = onnxsmith.compile(proto, target, state={"longer": "log"}).stream()
    expected = ByHand(proto, {"log": np.zeros(0, np.float16)})
    for count in 2, 1, 3:
        feeds = {"items": list(normal(count, 2, dtype=np.float16))}
        assert_same(stream.run(feeds), expected.run(feeds))


def test_state_moves_between_variants(target):
    proto = model(
        """(float[2, 2] x, int64[1] axes, float[n] log) => (float[m] y, float[m] longer) {
            sums = ReduceSum<keepdims = 0>(x, axes)
            longer = Concat<axis = 0>(log, sums)
            y = Neg(longer)
        }"""
    )
    stream = onnxsmith.compile(proto, target, state={"longer": "log"}).stream()
    expected = ByHand(proto, {"log": np.zeros(0, np.float32)})
    for axis in 0, 1, 0:
        feeds = {"x": normal(2, 2), "axes": np.array([axis])}
        assert_same(stream.run(feeds), expected.run(feeds))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_makes_its_own_stream():
    compiled = onnxsmith.compile(attention_decoder(), state=STATE, threads=2)
    stream = compiled.stream()
    first = stream.run(tokens(200))
    if not (child := os.fork()):
        status = 1
        try:
            with pytest.raises(InputError, match="fork"):
                stream.run(tokens(200))
            assert_same(compiled.stream().run(tokens(200)), first)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (["grown"], "must be a dict"),
        ({"grwn": "log"}, "no output 'grwn'.*did you mean 'grown'"),
        ({"grown": "lag"}, "no input 'lag'"),
        ({"z*": "*"}, "no output 'z\\*'"),
        ({"g*": "log"}, "as many"),
        ({"grown": "log", "same": "log"}, "cannot both become 'log'"),
        ({"count": "log"}, "types differ"),
        ({"grown": "table"}, "shapes differ"),
        ({"same": "log"}, "never grows.*'past'"),
        ({"doubled": "twin"}, "grows, but another input has its dimension 'n'"),
    ],
)
def test_refusals(state, message):
    proto = model(
        """(float[n] x, float[past] log, float[n] twin, float[2, 2] table)
            => (float[a] grown, float[b] same, int64[1] count, float[c] doubled) {
            grown = Concat<axis = 0>(log, x)  same = Neg(log)  count = Shape(x)
            doubled = Concat<axis = 0>(twin, x)
        }"""
    )
    with pytest.raises(InputError, match=message):
        onnxsmith.compile(proto, "reference", state=state)
