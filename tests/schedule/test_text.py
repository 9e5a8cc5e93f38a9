"""Each fusion, read as the schedule before and after it. No C compiler takes part."""

from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

from onnxsmith import files, operators
from onnxsmith.targets import c
from tests.support.models import model, normal


def schedule(proto, stage):
    graph = operators.trace_model(files.load(proto)).graph
    return c.PIPELINE.describe(graph, c.Target(c.LEVELS["x86-64-v3"]), stage)


def assert_reads(proto, stage, text):
    assert schedule(proto, stage) == dedent(text).strip()


DENSE = model(
    "(float[n,8] x) => (float[n,16] y) {p = MatMul(x, w)  s = Add(p, b)  y = Relu(s)}",
    w=normal(8, 16),
    b=normal(16),
)
NORM = model(
    """(float[n,8,50] x) => (float[n,8,50] y) {
        m = ReduceMean(x, axis)  d = Sub(x, m)  a = Abs(d)
        s = ReduceMax(a, axis)  y = Div(d, s)}""",
    axis=np.array([1]),
)
POOL = model(
    "(double[1,1,n] x) => (double[1,1,?] y) {y = MaxPool<kernel_shape=[3], pads=[1,1]>(x)}"
)
ARGMAX = model("(float[n,100] x) => (int64[n,1] y) {y = ArgMax<axis=1>(x)}")


def test_bias_and_activation_move_into_a_product():
    sizes = "groups=1, rows=n, depth=8, columns=16"
    call = f"product(kernel=f32_gemm, left=in0, weights=w0, {sizes}, left_strides=[0, 8])"
    before = f"""
        t0: float32[1, n, 16]
        {call}
          t0[16, 1] = sums
        out0: float32[n, 16]
        map [n, 16]:
          out0[16, 1] = max(t0[16, 1] + w1[0, 1], 0)"""
    after = f"""
        out0: float32[n, 16]
        {call}
          out0[16, 0, 1] = max(sums + w1[0, 0, 1], 0)"""
    assert_reads(DENSE, "lowered", before)
    assert_reads(DENSE, "epilogues", after)


def test_a_spelt_out_norm_is_one_loop_with_two_reductions():
    assert schedule(NORM, "lowered").count("float32[") == 5
    after = """
        out0: float32[n, 8, 50]
        map [n, 8, 50] along [1]:
          v0 = reduce_add(in0[400, 50, 1])
          v1 = in0[400, 50, 1] - (v0 / 8)
          v2 = reduce_max(abs(v1))
          out0[400, 50, 1] = v1 / v2"""
    assert_reads(NORM, "rows", after)


def test_a_pool_with_no_kernel_reads_its_windows_in_place():
    after = """
        out0: float64[1, 1, n, 1]
        reduce [1, 1, n, 3] along [3]:
          out0[0, 0, 1, 0] = reduce_max(in0[0, 0, 1, 1]@-1 if 0 <= [0, 0, 1, 1]@-1 < n else -inf)
        """
    assert_reads(POOL, "rows", after)


def test_an_arg_reduction_is_two_reductions():
    *_, head, best, place, store = schedule(ARGMAX, "rows").splitlines()
    assert (head, best) == ("reduce [n, 100] along [1]:", "  v0 = reduce_max(in0[100, 1])")
    assert place.startswith("  v1 = reduce_min(where(") and store == "  out0[1, 0] = int64(v1)"


def test_upsampling_writes_its_part_of_a_concatenation():
    proto = model(
        """(float[1,8,8,16] x, float[1,16,16,16] skip) => (float[1,16,16,32] y) {
            grown = Resize(x, , scales)  y = Concat<axis=3>(grown, skip)}""",
        scales=np.float32([1, 2, 2, 1]),
    )
    after = """
        out0: float32[1, 16, 16, 32]
        map [1, 8, 2, 8, 2, 16]:
          out0[0, 1024, 512, 64, 32, 1] = in0[0, 128, 0, 16, 0, 1]
        map [1, 16, 16, 16]:
          out0[0, 512, 32, 1]@16 = in1[0, 256, 16, 1]"""
    assert_reads(proto, "rows", after)


def test_a_stack_of_transposed_parts_is_merged_with_no_copy():
    proto = model(
        """(float[n,4,32] a, float[n,4,32] b) => (float[n,32,1] y) {
            s = Transpose<perm=[0,2,1]>(a)  t = Transpose<perm=[0,2,1]>(b)
            u = Unsqueeze(s, axis)  v = Unsqueeze(t, axis)  both = Concat<axis=2>(u, v)
            flat = Reshape(both, shape)  y = ReduceMax(flat, axis)}""",
        axis=np.array([2]),
        shape=np.array([0, 32, 8]),
    )
    assert schedule(proto, "lowered").count("map [") == 2


@pytest.mark.parametrize("stage", ["traced", "forms", "lowered", "epilogues"])
def test_the_manual_shows_what_is_printed(stage):
    assert (
        schedule(DENSE, stage) in (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    )
