"""`cuda.py` on stand-ins for PyTorch's streams, events and graphs, which keep CUDA's rules.

Work waits in its stream until something waits for that, so a missing wait gives a wrong answer.
"""

from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest.mock import create_autospec

import numpy as np
import pytest
import torch
from triton.runtime.jit import JITFunction

import onnxsmith
from onnxsmith.errors import InputError, ResourceError
from onnxsmith.runtime.gpu import cuda, interpreter
from onnxsmith.runtime.gpu.device import Launch
from onnxsmith.runtime.gpu.tiles import Tiling
from tests.support.models import model, normal

TABLE = normal(5, 8)
NETWORK = model(
    """(int64[n] at) => (float[n, 8] y) {
        rows = Gather(table, at)  p = MatMul(rows, w)  y = Relu(p)}""",
    table=TABLE,
    w=2 * np.eye(8, dtype=np.float32),
)


class Stream:
    def __init__(self, device=None, priority=0):
        self.queue, self.captured, self.has_run = [], None, False

    def add(self, work):
        self.has_run |= self.captured is None
        (self.queue if self.captured is None else self.captured).append(work)

    def run_until(self, condition=lambda: False):
        assert self.captured is None, "a stream cannot be waited for during its capture"
        while self.queue and not condition():
            self.queue.pop(0)()

    def wait_stream(self, other):
        other.run_until()


class Driver:
    def __init__(self):
        self.current, self.graphs = Stream(), []
        #: For each wait of the host for an event, how much work it has left for later.
        self.left = []

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    def event(self, external):
        def synchronize():
            mark.stream.run_until(lambda: mark not in mark.stream.queue)
            self.left.append(len(mark.stream.queue))

        def record():
            assert external or self.current.captured is None
            mark.stream = self.current if self.current.captured is None else mark.stream
            self.current.add(mark)

        mark = partial(int)
        return SimpleNamespace(record=record, synchronize=synchronize)

    def graph(self, signatures):
        def begin(pool, capture_error_mode):
            assert not self.current.has_run, "its workspace for cuBLAS would go with the graph"
            self.current.captured = steps

        graph, steps = create_autospec(signatures, instance=True), []
        graph.capture_begin.side_effect = begin
        graph.capture_end.side_effect = lambda: setattr(self.current, "captured", None)
        graph.replay.side_effect = lambda: self.current.queue.extend(steps)
        self.graphs.append(graph)
        return graph

    def launch(self, kernel, *arguments, grid, warmup, **keywords):
        def work():
            with interpreter.installed():
                interpreter.run(Launch(kernel, tiling, arguments, constants), range(*grid))

        constants = {name: keywords[name] for name in kernel.arg_names if name in keywords}
        tiling = Tiling({}, {}, repeats=grid[0])
        self.current.add(work)

    def in_order(self, method):
        """A copy happens at once, after all that its stream holds."""
        return lambda *args, **keywords: self.current.run_until() or method(*args, **keywords)


@pytest.fixture
def driver(monkeypatch):
    driver = Driver()
    for name, value in {
        "get_device_properties": lambda _: SimpleNamespace(major=9, minor=0, total_memory=1 << 30),
        "device": nullcontext,
        "Stream": Stream,
        "stream": driver.stream,
        "current_stream": lambda _: driver.current,
        "Event": driver.event,
        "CUDAGraph": partial(driver.graph, torch.cuda.CUDAGraph),
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    for name in "copy_", "tolist", "zero_":
        monkeypatch.setattr(torch.Tensor, name, driver.in_order(getattr(torch.Tensor, name)))
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
    monkeypatch.setattr(JITFunction, "run", lambda *args, **keys: driver.launch(*args, **keys))
    driver.device = cuda.Cuda(0)
    driver.device.place = torch.device("cpu")
    monkeypatch.setattr(cuda, "current_device", lambda: driver.device)
    return driver


def test_graphs_share_a_pool_and_the_host_waits_only_for_the_indices(driver):
    compiled, caller = onnxsmith.compile(NETWORK, "gpu"), driver.current
    for at in [0, 1], [2, 3], [4, 0], [1], [2], [3], [1, 1]:
        (y,) = compiled.run({"at": torch.tensor(at)})
        assert np.array_equal(y, np.maximum(2 * TABLE[at], 0)) and driver.current is caller
    first, second = driver.graphs
    assert (first.replay.call_count, second.replay.call_count) == (2, 1)
    assert second.capture_begin.call_args.args == (first.pool(),)
    assert driver.left == [1] * 7
    with pytest.raises(InputError, match="index 5 is out of range"):
        compiled.run({"at": np.array([0, 5])})
    assert np.array_equal(compiled.run({"at": np.array([3])})[0], np.maximum(2 * TABLE[[3]], 0))


@pytest.mark.parametrize("fast", [False, True])
def test_the_settings_of_cublas_are_ours_for_a_turn(driver, request, fast):
    def choose(*values):
        settings.fp32_precision, settings.allow_fp16_accumulation = values

    def chosen():
        return settings.fp32_precision, settings.allow_fp16_accumulation

    settings = torch.backends.cuda.matmul
    request.addfinalizer(partial(choose, *chosen()))
    choose(*(theirs := ("ieee" if fast else "tf32", True)))
    with pytest.raises(ResourceError, match="not enough memory"), driver.device.turn(fast):
        assert chosen() == ("tf32" if fast else "ieee", False)
        raise torch.OutOfMemoryError
    assert chosen() == theirs
