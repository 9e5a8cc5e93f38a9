"""`fork`, `rewind`, `reorder` and state that stays as before, against onnxruntime by hand."""

import numpy as np
import pytest

import onnxsmith
from onnxsmith.errors import InputError
from tests.support.decoders import (
    STATE,
    ByHand,
    empty_cache,
    group_query_decoder,
    merged_decoder,
    tokens,
)
from tests.support.models import assert_same, model, normal

pytestmark = pytest.mark.parametrize("target", ["cpu", "reference"])


class Both:
    """A stream and its expected twin, which are told the same."""

    def __init__(self, *sides):
        self.sides = sides

    def run(self, feeds):
        assert_same(*(side.run(feeds) for side in self.sides))

    def fork(self):
        return Both(*(side.fork() for side in self.sides))

    def rewind(self, count):
        for side in self.sides:
            side.rewind(count)

    def reorder(self, rows):
        for side in self.sides:
            side.reorder(rows)


def step(length, batch=2, cached=True):
    return tokens(length, batch, seed=None) | {"cached": np.array([cached])}


def test_prompts_drafts_and_beams(target):
    proto = merged_decoder()
    compiled = onnxsmith.compile(proto, target, state=STATE)
    one = Both(compiled.stream().fork(), ByHand(proto, empty_cache()))
    one.run(step(5, cached=False))
    other = one.fork()
    one.run(step(4))
    one.rewind(3)
    other.run(step(40))
    one.run(step(1))
    for rows in [1, 0], [0, 1], [1, 1, 0, 1, 0], [4, 2]:
        other.reorder(rows)
        other.run(step(1, len(rows)))
    one.rewind(7)
    one.fork().run(step(2))
    one.run(step(3))


@pytest.mark.parametrize("capacity", [None, 16])
def test_rows_that_a_failed_call_overwrote(target, capacity):
    def counted(length, total, **more):
        lengths = {"last": np.full(2, total - 1, np.int32), "total": np.array(total, np.int32)}
        return tokens(length, seed=None) | lengths | more

    proto, dims = group_query_decoder(), capacity and {"past": capacity}
    stream = onnxsmith.compile(proto, target, state=STATE, dims=dims).stream()
    both = Both(stream, ByHand(proto, empty_cache(length=capacity or 0)))
    both.run(counted(6, 6))
    with pytest.raises(InputError, match="999"):
        stream.run(counted(1, 2, pick=np.array([0, 999])))
    both.fork().run(counted(1, 7))
    both.reorder([1, 0])
    (stream if capacity else both).rewind(2)
    both.run(counted(1, 5))


def test_a_recurrent_state_forks_and_reorders_but_cannot_rewind(target):
    proto = model(
        """(float[time, batch, 4] x, float[1, n, 5] h, float16[1] calls)
            => (float[t, 1, b, 5] y, float[1, b, 5] h_next, float16[1] calls_next) {
            states, h_next = GRU<hidden_size = 5>(x, w, r, , , h)
            calls_next = Add(calls, one)  scale = Cast<to = 1>(calls_next)  y = Mul(states, scale)
        }""",
        w=normal(1, 15, 4),
        r=normal(1, 15, 5),
        one=np.float16(1),
    )
    stream = onnxsmith.compile(proto, target, state={"*_next": "*"}).stream()
    expected = ByHand(proto, {"h": np.zeros((1, 3, 5), "f"), "calls": np.zeros(1, np.float16)})
    Both(stream, expected).run({"x": normal(2, 3, 4)})
    with pytest.raises(InputError, match="'h' cannot be rewound"):
        stream.rewind(1)
    (stream := stream.fork()).reorder([2, 0])
    expected.state["h"] = expected.state["h"][:, [2, 0]]
    Both(stream, expected).run({"x": normal(1, 2, 4)})


def test_a_refused_edit_changes_nothing(target):
    proto = merged_decoder()
    stream = onnxsmith.compile(proto, target, state=STATE, dims={"batch": 2}).stream()
    with pytest.raises(InputError, match="no state yet"):
        stream.reorder([0, 1])
    both = Both(stream, ByHand(proto, empty_cache()))
    both.run(step(3, cached=False))
    for edit, message in [
        (lambda: stream.rewind(4), "holds 3 positions"),
        (lambda: stream.rewind(-1), "not -1"),
        (lambda: stream.reorder([1, 0]), "pass `axis`"),
        (lambda: stream.reorder([0, 2], axis=0), "no row 2"),
        (lambda: stream.reorder([0.5, 1], axis=0), "list of rows"),
        (lambda: stream.reorder([0, 1, 1], axis=0), "size 3"),
        (lambda: stream.reorder([0, 1], axis=4), "no axis 4"),
    ]:
        with pytest.raises(InputError, match=message):
            edit()
    for side in both.sides:
        side.reorder([1, 0], axis=0)
    both.run(step(1))


def encoder_decoder(as_before, axes):
    """The prompt's branch makes the keys of the encoder, and the steps' only reads them."""
    return model(
        f"""(float[b, n] x, float[b, s] heard, bool[1] cached, float[b, e] keys, float[b, p] log
             {", int64[1] axes" * (axes == "input")})
            => (float[b] y, float[b, e2] keys2, float[b, t] log2) {{
            all, keys2, log2 = If(cached) <
                then_branch = step () => (all, k, l) {{
                    {as_before}  l = Concat<axis = 1>(log, x)  all = Concat<axis = 1>(keys, l)}},
                else_branch = prompt () => (all, k, l) {{
                    k = Neg(heard)  l = Abs(x)  all = Concat<axis = 1>(k, l)}}>
            y = ReduceSum<keepdims = 0>(all, axes)
        }}""",
        nothing=np.zeros((0, 1), "f"),
        zero=[0],
        one=[1],
        **({} if axes == "input" else {"axes": [1]}),
    )


@pytest.mark.parametrize(
    ("as_before", "axes", "is_kept"),
    [
        ("k = Constant<value = float[0, 1] {}>()", "constant", True),
        ("k = Identity(nothing)", "input", True),
        ("k = Slice(heard, zero, zero, one)", "constant", False),
    ],
    ids=["constant", "in variants", "computed"],
)
def test_only_an_empty_constant_means_as_before(target, as_before, axes, is_kept):
    proto = encoder_decoder(as_before, axes)
    stream = onnxsmith.compile(proto, target, state={"*2": "*"}).stream()
    heard, x = normal(2, 5), np.abs(normal(2, 4))
    more = {"axes": np.array([1])} if axes == "input" else {}

    def run(start, stop):
        feeds = {"x": x[:, start:stop], "heard": heard, "cached": np.array([start > 0])}
        return stream.run(feeds | more)

    for start, stop in (0, 2), (2, 3):
        assert_same(run(start, stop), [x[:, :stop].sum(1) - heard.sum(1)])
    assert_same(run(3, 4), [x.sum(1) - is_kept * heard.sum(1)])
    if is_kept:
        stream.rewind(3)
        stream.reorder([1, 0])
        assert_same(run(1, 2), [(x[:, 0] - heard.sum(1))[::-1] + x[:, 1]])
