from collections import defaultdict

import numpy as np
import onnx_ir as ir
import pytest

from onnxsmith.engine.state_pairs import find_pairs
from onnxsmith.operators import trace_model
from onnxsmith.runtime.toolchain import zig_compiler
from onnxsmith.schedule import steps
from onnxsmith.shapes import evaluate, product
from onnxsmith.targets import c
from tests.support import decoders, native
from tests.support.models import assert_same, check, model, normal


def generate(proto, state=None):
    traced = trace_model(ir.from_proto(proto))
    pairs = find_pairs(state or {}, traced.inputs, traced.outputs, traced.graph)
    return c.generate(traced.graph, c.Target(c.LEVELS["generic"]), pairs)


def test_a_step_writes_nothing_as_long_as_the_cache():
    def written(program, past):
        sizes = defaultdict(lambda: past, batch=1, length=1)
        return [
            evaluate(product(step.shape if loop else step.source.layout.shape), sizes)
            for step in steps.flatten(program.steps)
            if (loop := isinstance(step, steps.Loop)) or isinstance(step, steps.Copy)
        ]

    for proto in decoders.attention_decoder(), decoders.merged_decoder():
        copying, in_place = generate(proto), generate(proto, decoders.STATE)
        assert written(copying, 1000) != written(copying, 10)
        assert written(in_place, 1000) == written(in_place, 10)


def test_group_query_attention_needs_no_second_cache():
    program = generate(decoders.group_query_decoder(), decoders.STATE)
    every = list(steps.flatten(program.steps))
    (call,) = (step for step in every if getattr(step, "function", "") == "attention")
    assert {getattr(call.arguments, name).buffer.role for name in ("key", "value")} == {"state"}
    assert not any(isinstance(step, steps.Swap) for step in every)


def test_branches_share_their_packed_weights():
    plain, merged = (
        generate(proto, decoders.STATE).weights.size
        for proto in (decoders.attention_decoder(), decoders.merged_decoder())
    )
    assert plain == merged


def softmax_attention(q, k, v, mask):
    k, v = (np.repeat(x.astype(np.float64), q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = (q @ k.mT / 4 + mask).astype(np.float32)
    weights = np.exp(scores - scores.max(3, keepdims=True))
    return (weights / weights.sum(3, keepdims=True) @ v).astype(np.float32)


@pytest.mark.parametrize(
    ("level", "threads", "zig"),
    [
        ("x86-64-v3", 3, False),
        ("generic", 3, True),
    ],
)
def test_attention_at_every_kind_of_size(level, threads, zig):
    proto = model(
        """(float[b, h, n, w] q, float[b, g, t, w] k, float[b, g, t, u] v, float[b, 1, n, t] mask)
            => (float[b, h, n, u] y) {y = Attention<scale = 0.25>(q, k, v, mask)}""",
        opset=23,
    )
    run = native.build(proto, c.LEVELS[level], threads, zig_compiler() if zig else None)
    random = np.random.default_rng(0)
    for _ in range(50):
        b, g, group, n = (random.integers(1, most) for most in (4, 4, 8, 7))
        t, w, u = (random.choice(sizes) for sizes in ([1, 31, 33, 400], [3, 20, 64], [1, 27, 72]))
        n = random.choice([n, n, 40])
        hidden = np.arange(t) > random.integers(0, t, (b, 1, n, 1))
        lowest = np.finfo(np.float32).min
        mask = np.where(hidden, random.choice([-np.inf, lowest]), normal(b, 1, n, t))
        mask[0, 0, -1] = lowest  # Such a row weighs every key alike.
        feeds = {"q": normal(b, g * group, n, w), "k": normal(b, g, t, w, seed=1)}
        feeds |= {"v": normal(b, g, t, u, seed=2), "mask": mask.astype(np.float32)}
        assert_same(run(feeds), [softmax_attention(**feeds)])


def test_a_spelt_out_rotation_is_one_loop_beside_that_of_its_sines():
    proto = model(
        """(float[b, 3, n, 8] x, float[b, 1, n, 8] cos, float[b, 1, n, 8] sin)
            => (float[b, 3, n, 8] y) {
            first = Slice(x, zero, half, last)  second = Slice(x, half, far, last)
            negated = Neg(second)  turned = Concat<axis = -1>(negated, first)
            straight = Mul(x, cos)  crossed = Mul(turned, sin)  y = Add(straight, crossed)
        }""",
        zero=[0],
        half=[4],
        far=[99],
        last=[3],
    )
    feeds = {"x": normal(2, 3, 5, 8), "cos": normal(2, 1, 5, 8), "sin": normal(2, 1, 5, 8, seed=1)}
    check(proto, feeds, target="cpu")
    assert len(generate(proto).steps) == 2
