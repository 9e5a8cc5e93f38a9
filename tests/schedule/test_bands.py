"""Parts of a concatenation or a split that are never copied, and scales that move to weights."""

import pytest

from onnxsmith.schedule.steps import Loop, flatten
from onnxsmith.shapes import symbols_of
from onnxsmith.targets.c import LEVELS
from tests.support import native
from tests.support.models import assert_same, check, model, normal, run_onnxruntime

SAME = "pads=[1,1,1,1]"
SIZES = (2, 13, 9), (1, 1, 1), (1, 40, 37)


def network(body, **shapes):
    """From 16 channels of `x`, through `a` with 64, to `y`."""
    weights = {name: normal(*shape) / 8 for name, shape in shapes.items()}
    return model(
        f"(float[n,16,h,w] x) => (float[n,?,?,?] y) {{s = Conv(x, first)  a = Relu(s)  {body}}}",
        first=normal(64, 16, 1, 1) / 4,
        **weights,
    )


def images():
    return [{"x": normal(n, 16, h, w)} for n, h, w in SIZES]


def inner_loops(proto, **options):
    """Those that touch neither an input nor an output."""
    steps = flatten(native.generate(proto, LEVELS["x86-64-v3"], **options).steps)
    loops = (step for step in steps if isinstance(step, Loop))
    return [x for x in loops if not {"input", "output"} & {b.role for b in x.buffers()}]


YOLO = network(
    f"""left, right = Split<axis=1, num_outputs=2>(a)
    p = Conv<{SAME}>(right, u)  b = Add(right, p)
    q = Conv<{SAME}>(b, v)  g = Sigmoid(q)  t = Mul(q, g)  c = Add(b, t)
    all = Concat<axis=1>(left, right, b, c)  y = Conv(all, last)""",
    u=(32, 32, 3, 3),
    v=(32, 32, 3, 3),
    last=(8, 128, 1, 1),
)
DENSE_BLOCK = network(
    f"""p = Conv<{SAME}>(a, u)  b = Relu(p)  ab = Concat<axis=1>(a, b)
    q = Conv(ab, v)  c = Tanh(q)  abc = Concat<axis=1>(a, b, c)
    d = Conv<{SAME}, group=2>(abc, k)  all = Concat<axis=1>(a, b, c, d)  y = Conv(all, last)""",
    u=(32, 64, 3, 3),
    v=(20, 96, 1, 1),
    k=(6, 58, 3, 3),
    last=(8, 122, 1, 1),
)
SEPARABLE = network(
    f"""e = Conv(a, u)  f = Conv<{SAME}, group=24>(e, v)  b = Conv(f, k)
    all = Concat<axis=1>(b, a)  y = Conv(all, last)""",
    u=(24, 64, 1, 1),
    v=(24, 1, 3, 3),
    k=(19, 24, 1, 1),
    last=(8, 83, 1, 1),
)


@pytest.mark.parametrize(
    "proto", [YOLO, DENSE_BLOCK, SEPARABLE], ids=["yolo", "dense", "separable"]
)
def test_kernels_read_and_write_their_parts_in_place(proto):
    assert inner_loops(proto) == []
    check(proto, *images(), target="cpu", atol=1e-4)


def test_a_tile_that_is_computed_directly_keeps_to_its_band():
    assert "winograd" in native.kernels(YOLO, level=LEVELS["x86-64-v3"])
    x = normal(1, 16, 20, 20)
    x[0, :, 7, 9] *= 300
    run = native.build(YOLO, LEVELS["x86-64-v3"])
    assert_same(run({"x": x}), run_onnxruntime(YOLO, {"x": x}), atol=1e-3)


def test_rows_that_are_rounded_first_come_from_a_band():
    proto = network(
        f"""p = Conv(a, u)  all = Concat<axis=1>(p, a)
        near = Conv<{SAME}, strides=[2,2]>(a, v)  far = Conv<strides=[2,2]>(all, last)
        y = Add(near, far)""",
        u=(48, 64, 1, 1),
        v=(48, 64, 3, 3),
        last=(48, 112, 1, 1),
    )
    assert "qd16_gemm" in native.microkernels(proto, level=LEVELS["x86-64-v3"], fast=True)
    run = native.build(proto, LEVELS["x86-64-v3"], fast=True)
    for feeds in images():
        assert_same(run(feeds), run_onnxruntime(proto, feeds), atol=2e-2)


def test_a_pool_reads_one_part_and_writes_another():
    proto = network(
        f"""b = MaxPool<kernel_shape=[3,3], {SAME}>(a)
        all = Concat<axis=1>(a, b)  y = Conv(all, last)""",
        last=(8, 128, 1, 1),
    )
    assert inner_loops(proto) == []
    check(proto, *images(), target="cpu", atol=1e-4)


def test_a_part_is_copied_if_a_kernel_needs_it_dense():
    proto = network(
        """b = Softmax<axis=1>(a)  all = Concat<axis=1>(a, b)  y = Conv(all, last)""",
        last=(8, 128, 1, 1),
    )
    assert inner_loops(proto)
    check(proto, *images(), target="cpu", atol=1e-4)


def test_a_part_may_stand_twice():
    proto = network("all = Concat<axis=1>(s, s)  y = Conv(all, last)", last=(8, 128, 1, 1))
    assert len(inner_loops(proto)) == 1
    check(proto, *images(), target="cpu", atol=1e-4)


def test_an_excitation_scales_the_weights_and_not_the_image():
    proto = network(
        """m = GlobalAveragePool(a)  e = Conv(m, u)  g = Sigmoid(e)  b = Mul(a, g)
        y = Conv(b, last, bias)""",
        u=(64, 64, 1, 1),
        last=(19, 64, 1, 1),
        bias=(19,),
    )
    maps = [loop for loop in inner_loops(proto) if loop.kind == "map"]
    assert maps and not any("h" in symbols_of(loop.shape) for loop in maps)
    check(proto, *images(), target="cpu", atol=1e-4)
