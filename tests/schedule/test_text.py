"""Each fusion, read as the schedule before and after it. No C compiler takes part."""

from textwrap import dedent

import numpy as np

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
        m = ReduceMean(x, axis)  d = Sub(x, m)  a = Abs(d)  s = ReduceMax(a, axis)  y = Div(d, s)}""",
    axis=np.array([1]),
)
POOL = model(
    "(double[1,1,n] x) => (double[1,1,?] y) {y = MaxPool<kernel_shape=[3], pads=[1,1]>(x)}"
)
ARGMAX = model("(float[n,100] x) => (int64[n,1] y) {y = ArgMax<axis=1>(x)}")
