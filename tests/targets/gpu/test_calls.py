"""Inputs and outputs, graphs, streams and errors. But for `cuda.py`, a GPU runs the same code."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Timer

import numpy as np
import onnx
import pytest
import torch

import onnxsmith
from onnxsmith.errors import InputError, ResourceError, UnsupportedError
from onnxsmith.runtime import gpu
from onnxsmith.runtime.gpu import context
from onnxsmith.runtime.gpu.emulator import Emulator
from tests.support import decoders, gpu_models
from tests.support.models import assert_same, generator, model, normal, run_onnxruntime

DOUBLE = model("(float[n, 3] x) => (float[n, 3] y, bool[n, 3] z) {y = Add(x, x)  z = Less(y, x)}")
LOOKUP = model("(int64[n] at) => (float[n, 2] y) {y = Gather(table, at)}", table=normal(5, 2))


def emulated(proto, **options):
    return onnxsmith.compile(proto, "gpu-emulated", **options)


@pytest.fixture
def traces(monkeypatch):
    """Grows whenever the host goes through a module's steps, which a graph's replay does not."""
    calls, trace = [], context.Context._trace
    monkeypatch.setattr(
        context.Context, "_trace", lambda *arguments: calls.append(1) or trace(*arguments)
    )
    return calls


@pytest.fixture
def session(monkeypatch):
    monkeypatch.setattr(gpu, "has_device", lambda: True)
    monkeypatch.setattr("onnxsmith.runtime.gpu.cuda.current_device", lambda: gpu.open_device(True))
    return partial(onnxsmith.InferenceSession, providers=["CUDAExecutionProvider"])


def test_tensors_come_back_as_tensors_that_the_caller_keeps():
    compiled, inputs = emulated(DOUBLE), [torch.randn(3, 4).T for _ in range(4)]
    with torch.inference_mode():
        results = [compiled.run({"x": inputs[0]})]
    results += [compiled.run({"x": x.requires_grad_()}) for x in inputs[1:]]
    for x, (y, z) in zip(inputs, results):
        assert torch.equal(y, 2 * x) and torch.equal(z, x < 0)
    assert_same(compiled.run({"x": [[1, 2, -3]]})[0], np.float32([[2, 4, -6]]))


def test_a_tensor_is_checked_like_an_array():
    for x, cause in (
        (torch.zeros(2, 4), "'x' has size 4 on axis 1"),
        (torch.zeros(2, 3).half(), "'x' has type float16"),
        (torch.zeros(2, 3).to_sparse(), "'x' cannot be read on the device"),
    ):
        with pytest.raises(InputError, match=cause):
            emulated(DOUBLE).run({"x": x})


def test_an_array_that_runs_backwards_is_refused():
    """As CuPy's can. Some releases of PyTorch would end the process."""

    class Flipped:
        strides = -12, 4
        __dlpack__ = np.zeros((2, 3), np.float32)[::-1].__dlpack__
        __dlpack_device__ = staticmethod(lambda: (2, 0))

    with pytest.raises(InputError, match=r"'x' .* negative strides"):
        emulated(DOUBLE).run({"x": Flipped()})


def test_many_tensors_are_copied_at_once():
    names = range(5)
    inputs, outputs = (", ".join(f"float[n, 2] {side}{n}" for n in names) for side in "xy")
    body = "  ".join(f"y{n} = Neg(x{n})" for n in names)
    compiled = emulated(model(f"({inputs}) => ({outputs}) {{{body}}}"))
    for rows in 3, 1100, 0:
        feeds = {f"x{n}": torch.randn(rows, 2) for n in names}
        torch.testing.assert_close(compiled.run(feeds), [-x for x in feeds.values()])


def test_a_tensor_may_decide_an_axis():
    proto = model("(float[2, 3] x, int64 axis) => (float[2, 3] y) {y = CumSum(x, axis)}")
    compiled, x = emulated(proto), torch.randn(2, 3)
    for axis in 0, 1:
        torch.testing.assert_close(
            compiled.run({"x": x, "axis": torch.tensor(axis)}), [x.cumsum(axis)]
        )


def test_sizes_seen_before_replay_a_graph(traces):
    proto = gpu_models.residual_block()
    compiled, counts = emulated(proto), []
    for height in 9, 9, 9, 5, 5, 9, 5, 30, 9, 9:
        feeds = {"x": normal(1, 3, height, 16)}
        traces.clear()
        assert_same(compiled.run(feeds), run_onnxruntime(proto, feeds))
        counts.append(len(traces))
    # The second call captures too. The larger image moves the buffers, and so ends all graphs.
    assert counts == [1, 2, 0, 1, 2, 0, 0, 1, 2, 0]


def test_few_graphs_are_kept(traces, monkeypatch):
    monkeypatch.setattr(context, "MOST_GRAPHS", 2)
    compiled = emulated(DOUBLE)
    for rows in 5, 5, 4, 4, 3, 3:
        compiled.run({"x": normal(rows, 3)})
    for rows, count in (4, 0), (3, 0), (5, 1):
        traces.clear()
        compiled.run({"x": normal(rows, 3)})
        assert len(traces) == count


def test_sizes_from_data_and_random_draws_are_never_replayed():
    places = emulated(model("(float[6] x) => (int64[1, n] y) {y = NonZero(x)}"))
    noise = emulated(model("() => (float[2000] y) {y = RandomUniform<shape = [2000]>()}"))
    for count in 2, 2, 2, 5:
        assert places.run({"x": np.float32(np.arange(6) < count)})[0].shape == (1, count)
    draws = np.array([noise.run({})[0] for _ in range(4)])
    assert len(np.unique(draws[:, 0])) == 4 and draws.min() >= 0 and abs(draws.mean() - 0.5) < 0.02


def test_a_bad_index_is_reported_by_a_graph_too():
    compiled = emulated(LOOKUP)
    for _ in range(3):
        with pytest.raises(InputError, match=r"Gather.*index -6 .* size of 5"):
            compiled.run({"at": np.array([1, -6])})
        feeds = {"at": np.array([4, -5])}
        assert_same(compiled.run(feeds), run_onnxruntime(LOOKUP, feeds))


def test_a_stream_keeps_its_cache_through_failures_and_edits():
    proto = decoders.attention_decoder()
    stream = emulated(proto, state=decoders.STATE).stream()
    for _ in range(3):  # By the third time, graphs do the work.
        stream.reset()
        judge = decoders.ByHand(proto, decoders.empty_cache())
        for seed, length in enumerate([4, 1, 1]):
            with pytest.raises(InputError, match="index 99"):
                stream.run(decoders.tokens(length, seed=9, pick=(0, 99)))
            feeds = decoders.tokens(length, seed=seed)
            assert_same(stream.run(feeds), judge.run(feeds))
    stream = stream.fork()
    for side in stream, judge:
        side.rewind(2)
        side.reorder([1, 1, 0])
    feeds = decoders.tokens(2, batch=3)
    (got,) = stream.run({name: torch.from_numpy(x) for name, x in feeds.items()})
    assert_same([got.numpy()], judge.run(feeds))


def test_one_graph_serves_a_growing_cache(traces):
    """The mask and the positions grow with it, and the last steps split the keys."""
    proto, random = gpu_models.masked_decoder(), generator([3])
    stream = emulated(proto, state=decoders.STATE).stream()
    judge, total, counts = decoders.ByHand(proto, decoders.empty_cache(1)), 0, []
    for length in 252, 1, 1, 1, 1, 1, 1, 1, 1:
        total += length
        feeds = {"x": normal(1, 2, length, 8, seed=total), "shown": random.random([1, total]) < 0.8}
        traces.clear()
        assert_same(stream.run(feeds), judge.run(feeds))
        counts.append(len(traces))
    # Two sizes outgrow their room: the total at 257, and the past one token later.
    assert counts == [1, 1, 2, 0, 0, 1, 1, 2, 0]
    with pytest.raises(InputError):
        stream.run(feeds)
    for side in stream, judge:
        side.rewind(1)
    assert_same(stream.run(feeds), judge.run(feeds))


def test_a_state_of_fixed_size_takes_turns_with_its_spare(traces):
    proto = model(
        """(float16[4] x, float16[4] old) => (float16[4] y, float16[4] new) {
            new = Add(old, x)  y = Neg(new)}"""
    )
    stream = emulated(proto, state={"new": "old"}).stream()
    for count in range(1, 9):
        traces.clear()
        assert stream.run({"x": np.ones(4, np.float16)})[0].tolist() == [-count] * 4
    assert not traces
    assert stream.fork().run({"x": np.ones(4, np.float16)})[0].tolist() == [-9] * 4


def test_threads_and_pickles():
    compiled = pickle.loads(pickle.dumps(emulated(LOOKUP)))
    feeds = [{"at": np.arange(count % 5)} for count in range(12)]
    with ThreadPoolExecutor(3) as pool:
        assert_same(
            list(pool.map(compiled.run, feeds)), [run_onnxruntime(LOOKUP, x) for x in feeds]
        )


def test_names_stay_text():
    name = "'\"\\\n); raise SystemExit #{é}"
    proto = model("(float[n] x, float[m] y) => (float[n] z) {z = Sub(x, y)}")
    proto.graph.node[0].name = proto.graph.input[0].name = proto.graph.node[0].input[0] = name
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    compiled = emulated(proto)
    assert compiled.run({name: np.float32([3]), "y": np.float32([1])})[0] == 2
    with pytest.raises(InputError, match="raise SystemExit"):
        compiled.run({name: normal(2), "y": normal(3)})


def test_too_little_memory(monkeypatch):
    monkeypatch.setattr(Emulator, "memory", 1000)
    compiled = emulated(DOUBLE)
    with pytest.raises(ResourceError, match="not enough memory"):
        compiled.run({"x": normal(100, 3)})
    assert compiled.run({"x": normal(2, 3)})[0].shape == (2, 3)


def test_no_device_and_no_extra(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UnsupportedError, match="there is no GPU"):
        onnxsmith.compile(DOUBLE, "gpu")
    monkeypatch.setattr(gpu, "find_spec", lambda name: None)
    with pytest.raises(UnsupportedError, match=r"pip install 'onnxsmith\[gpu\]'"):
        onnxsmith.compile(DOUBLE, "gpu")


@pytest.mark.usefixtures("session")
def test_the_provider_for_cuda():
    cuda, cpu = providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    session = onnxsmith.InferenceSession(DOUBLE, providers=[(cuda, {"device_id": 0}), cpu])
    assert session.get_providers() == onnxsmith.get_available_providers() == providers
    assert "for gpu" in repr(session._compiled)
    feeds = {"x": normal(2, 3)}
    assert_same(session.run(None, feeds), run_onnxruntime(DOUBLE, feeds))
    assert pickle.loads(pickle.dumps(session)).get_providers() == providers
    session.set_providers([cpu, cuda])
    assert session.get_providers() == [cpu]
    with pytest.raises(ValueError, match="device_id is 1"):
        onnxsmith.InferenceSession(DOUBLE, providers=[(cuda, {"device_id": 1})])


def test_a_session_takes_the_seed(session, monkeypatch):
    monkeypatch.setattr("onnxsmith.runtime.library._seeds", None)
    proto, draws = model("() => (float[4] y) {y = RandomNormal<shape = [4]>()}"), []
    for seed in 0, 1, 0:
        onnxsmith.set_seed(seed)
        draws.append(session(proto).run(None, {})[0].tolist())
    assert draws[0] == draws[2] != draws[1]


def test_a_session_can_be_terminated(session):
    endless = model(
        """(float[1] x, int64 trips) => (float[1] y) {y = Loop(trips, , x) <body = turn
            (int64 i, bool go, float[1] old) => (bool go, float[1] new) {new = Neg(old)}>}"""
    )
    running, options = session(endless), onnxsmith.RunOptions()
    feeds = {"x": np.float32([1]), "trips": np.array(3)}
    assert running.run(None, feeds, options) == [-1]
    Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(InputError, match="terminate flag"):
        running.run(None, feeds | {"trips": np.array(1 << 60)}, options)
    assert running.run(None, feeds) == [-1]


def test_a_session_profiles_each_kernel(session, tmp_path):
    options = onnxsmith.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    profiled, feeds = session(LOOKUP, options), {"at": np.array([3])}
    for _ in range(3):
        assert_same(profiled.run(None, feeds), run_onnxruntime(LOOKUP, feeds))
    events = json.loads(Path(profiled.end_profiling()).read_text())
    kernels = [(x["args"]["op_name"], x["args"]["provider"]) for x in events if x["cat"] == "Node"]
    assert kernels == [("Gather", "CUDAExecutionProvider")] * 3


def test_a_warm_start_imports_no_compiler(tmp_path):
    onnx.save(LOOKUP, path := tmp_path / "model.onnx")
    emulated(path)
    program = f"""import json, sys, onnxsmith
onnxsmith.compile({str(path)!r}, "gpu-emulated").run({{"at": [1]}})
print(json.dumps(list(sys.modules)))"""
    modules = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert not {"onnx", "onnxsmith.core", "onnxsmith.targets"} & set(modules)


def test_verify_and_profile():
    from onnxsmith.engine.preparing import prepare
    from onnxsmith.verbs.bench.profile import measure_limits, profile

    proto = gpu_models.residual_block()
    assert onnxsmith.verify(proto, target="gpu-emulated", dims={"n": 1, "h": 8})
    variants = prepare(proto, "gpu-emulated")
    assert min(measure_limits(variants, 1)) > 0
    steps = profile(variants, {"x": normal(1, 3, 8, 16)}, 1)
    convolutions = [step for step in steps if step.name == "convolution"]
    assert [step.flops for step in convolutions] == [2 * 7 * 17 * 32 * 27, 2 * 4 * 9 * 32 * 32]
    assert "Conv:c" in convolutions[0].nodes and all(step.seconds > 0 for step in steps)
