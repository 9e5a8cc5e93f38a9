"""Calls into a built library."""

import pickle
import signal
import sys
import threading

import numpy as np
import pytest

import onnxsmith
from onnxsmith.errors import InputError, ResourceError
from onnxsmith.runtime.library import Context, MismatchError
from onnxsmith.runtime.repeats import Repeater
from tests.support import native
from tests.support.models import assert_same, model, normal


@pytest.fixture(scope="module", params=["repeated in C", "repeated in Python"])
def gather(request):
    graph = "(float[n,3] x, int64[n] ids) => (float[n,3] y) {[pick] y = Gather(x, ids)}"
    return native.build(model(graph), python=request.param.endswith("C"))


def test_sizes_and_layouts_may_change_between_calls(gather):
    for n in 4, 4, 0, 1, 4:
        x, ids = normal(n, 3), np.arange(n)[::-1]
        for given in x, np.asfortranarray(x), x.astype(">f4"), np.broadcast_to(x, x.shape):
            assert_same(gather({"x": given, "ids": ids.copy()}), [x[ids]])


@pytest.mark.parametrize(
    "x", [normal(2, 4), normal(3, 3), normal(6), np.zeros((2, 3)), [[1.0] * 3] * 2]
)
def test_mismatches_never_reach_the_kernels(gather, x):
    gather({"x": normal(2, 3), "ids": np.array([0, 1])})
    with pytest.raises(MismatchError):
        gather({"x": x, "ids": np.array([0, 1])})


def test_unpickled_and_read_only_arrays_take_the_quick_path(gather, monkeypatch):
    x, ids = normal(2, 3), np.array([1, 0])
    gather({"x": x, "ids": ids})
    monkeypatch.delattr(Context, "_run_any")
    for given in pickle.loads(pickle.dumps(x)), np.broadcast_to(x, x.shape):
        assert_same(gather({"x": given, "ids": ids}), [x[ids]])


def test_repeated_calls_give_new_arrays_and_hold_on_to_nothing(gather):
    x = normal(2, 3)
    feeds = {"x": x, "ids": np.array([1, 0])}
    references = sys.getrefcount(x)
    (first,), (second,), (third,) = (gather(feeds) for _ in range(3))
    assert not np.shares_memory(second, third)
    assert sys.getrefcount(x) == references
    assert sys.getrefcount(second) == sys.getrefcount(first)


def test_compiled_models_repeat_calls_in_c(monkeypatch):
    monkeypatch.delattr(Repeater, "in_python")
    compiled = onnxsmith.compile(model("(float[n] x) => (float[n] y) {y = Neg(x)}"))
    for x in normal(3), normal(3, seed=1), normal(0), normal(0):
        assert_same(compiled.run({"x": x}), [-x])


def test_a_bad_index_names_its_node_and_spoils_no_later_call(gather):
    x = normal(2, 3)
    with pytest.raises(InputError, match=r"'pick'.*index -3 is out of range for a size of 2"):
        gather({"x": x, "ids": np.array([0, -3])})
    assert_same(gather({"x": x, "ids": np.array([0, -2])}), [x[[0, 0]]])


def test_a_size_that_cannot_be_allocated():
    run = native.build(model("(int64[2] size) => (float[?,?] y) {y = ConstantOfShape(size)}"))
    with pytest.raises(ResourceError, match="not enough memory"):
        run({"size": np.array([2**40, 2**40])})
    assert_same(run({"size": np.array([2, 1])}), [np.zeros((2, 1), np.float32)])


def test_ctrl_c_stops_an_endless_loop():
    graph = """(float x, bool go) => (float y) {
        y = Loop<body = step(int64 i, bool on, float a) => (bool again, float b) {
            again = Identity(on)  b = Cos(a)
        }>("", go, x)
    }"""
    run = native.build(model(graph))
    x = np.array(1, np.float32)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        run({"x": x, "go": np.array(True)})
    assert_same(run({"x": x, "go": np.array(False)}), [x])


def test_ctrl_c_stops_a_call_between_kernels_and_leaves_a_stream_as_it_was():
    products = " ".join(f"t{i + 1} = MatMul(t{i}, w)" for i in range(200))
    proto = model(
        f"""(float[n,512] t0, float[p,512] past) => (float[n,512] t200, float[q,512] present,
            int64[2] shape) {{
            present = Concat<axis=0>(past, t0)  shape = Shape(present) {products}}}""",
        w=np.eye(512, dtype="f"),
    )
    stream = onnxsmith.compile(proto, state={"present": "past"}, threads=1).stream()
    stream.run({"t0": normal(1, 512)})
    many = np.ones((20_000, 512), "f")
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        stream.run({"t0": many})
    assert stream.run({"t0": normal(1, 512)})[1].tolist() == [2, 512]
