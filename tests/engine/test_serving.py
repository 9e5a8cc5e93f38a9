"""Many callers at once, and a cache that was built in another stage of a container."""

import logging
import os
import re
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith.cli import main
from onnxsmith.engine import notice
from onnxsmith.runtime import cache, interrupts
from tests.support.models import model, normal
from tests.support.sessions import ENDLESS

SQUARE = model("(float[n,n] x) => (float[n,n] y) {y = MatMul(x, x)}")
NOBODY = 65534


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
@pytest.mark.parametrize("cores", [2, 32])
def test_callers_and_streams_share_one_pool(monkeypatch, cores):
    monkeypatch.setattr("onnxsmith.runtime.machine.default_threads", lambda: cores)
    compiled, before = onnxsmith.compile(SQUARE, threads=4), set(os.listdir("/proc/self/task"))
    streams, callers = [compiled.stream() for _ in range(4)], set()

    def call(number):
        x = np.round(normal(200 + number % 3, 200 + number % 3) * 4)  # Its sums are exact.
        runner = streams[number % 4] if number % 5 == 0 else compiled
        np.testing.assert_array_equal(runner.run({"x": x})[0], np.einsum("ij,jk", x, x))

    call(1)  # Among many callers, none may ever need the pool.
    with ThreadPoolExecutor(
        16, initializer=lambda: callers.add(str(threading.get_native_id()))
    ) as pool:
        list(pool.map(call, range(48)))
    assert len(set(os.listdir("/proc/self/task")) - before - callers) == 3


def test_a_call_that_waits_behind_endless_ones_can_be_stopped_and_is_served(monkeypatch):
    monkeypatch.setattr("onnxsmith.runtime.machine.default_threads", lambda: 1)
    session, running = onnxsmith.InferenceSession(ENDLESS), threading.Event()
    endless, waiting = onnxsmith.RunOptions(), onnxsmith.RunOptions()

    def call(go, options=None):
        running.set()
        return session.run(None, {"x": np.ones((), "f"), "go": np.array(go)}, options)

    with ThreadPoolExecutor(3) as pool:
        for _ in range(2):
            running.clear()
            first = pool.submit(call, True, endless)
            running.wait()
        second = pool.submit(call, True, waiting)
        threading.Timer(0.2, setattr, [waiting, "terminate", True]).start()
        try:
            assert "terminate" in str(second.exception(60))
            assert pool.submit(call, False).result(60) == [1]
        finally:
            endless.terminate = True
        assert "terminate" in str(first.exception(60))


def test_only_the_main_thread_asks_python_for_signals(monkeypatch):
    graph = """(float x, int64 n) => (float y) {
        y = Loop<body = step(int64 i, bool on, float a) => (bool again, float b) {
            again = Identity(on)  b = Cos(a)}>(n, "", x)}"""
    feeds, asked = {"x": np.ones((), "f"), "n": np.array(3)}, []
    monkeypatch.setattr(interrupts, "run_check", lambda: asked.append(threading.current_thread()))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(onnxsmith.compile(model(graph)).run, feeds).result()
    onnxsmith.compile(model(graph)).run(feeds)
    assert set(asked) == {threading.main_thread()}


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_build_says_so(monkeypatch, capsys, caplog, builds, is_terminal):
    monkeypatch.setattr(notice, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(notice, "_REDRAW_SECONDS", 0.01)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with caplog.at_level(logging.WARNING, "onnxsmith"):
        onnxsmith.compile(model("(float[n] x) => (float[n] y) {y = Neg(x)}"))
    assert ("Compiling C" in capsys.readouterr().err) == is_terminal
    assert ("is compiling a model in memory" in caplog.text) != is_terminal


SERVE = f"""
import os, numpy, onnxsmith, onnxsmith.interfaces.onnxruntime
if os.geteuid() == 0:  # Python itself may lie where only root can read, so it is loaded by now.
    onnxsmith.InferenceSession("model.onnx")
    os.setuid({NOBODY})
print(onnxsmith.InferenceSession("model.onnx").run(None, {{"x": numpy.ones(2, "f")}})[0])
"""


@pytest.fixture
def image():
    """Unlike `tmp_path`, any user can reach it."""
    (folder := Path(tempfile.mkdtemp())).chmod(0o755)
    yield folder
    subprocess.run(["chmod", "-R", "u+w", folder], check=True)
    shutil.rmtree(folder)


def test_the_recipe_for_a_container(image, monkeypatch):
    recipe = (Path(__file__).parents[2] / "docs" / "serving.md").read_text()
    (command,) = re.findall(r"^RUN onnxsmith (.*)$", recipe, re.MULTILINE)
    monkeypatch.chdir(image)
    proto = model("(float[n] x) => (float[n] y) {y = Mul(x, w)}", w=np.float32([3, 4]))
    onnx.save(proto, "model.onnx")
    Path("model.onnx").chmod(0o644)
    monkeypatch.setenv("ONNXSMITH_CACHE", str(image / "built"))
    assert main(shlex.split(command)) == 0
    shutil.copytree(image / "built", image / "cache", copy_function=shutil.copy)
    shutil.rmtree(image / "built")
    (image / "cache").chmod(0o755)
    subprocess.run(["chmod", "-R", "a-w", image], check=True)

    environment = {"ONNXSMITH_CACHE": str(image / "cache"), "PATH": "", "CC": "absent"}
    environment = os.environ | environment | {"HOME": str(image), "TMPDIR": str(image)}
    served = subprocess.run([sys.executable, "-c", SERVE], env=environment, capture_output=True)
    assert (served.stdout, served.stderr) == (b"[3. 4.]\n", b"")


@pytest.mark.parametrize("part", ["..", ".", "data"])
def test_a_shared_cache_serves_nothing_that_others_can_write(tmp_path, monkeypatch, part):
    monkeypatch.setenv("ONNXSMITH_CACHE", str(tmp_path))
    store, umask = cache.share(), os.umask(0)
    try:
        folder = cache.put("key", {"data": b"code"})
    finally:
        os.umask(umask)
    assert cache.find("key") == folder
    assert not any(
        path.stat().st_mode & stat.S_IROTH for path in (store, *store.iterdir()) if path.is_dir()
    )
    (folder / part).chmod((folder / part).stat().st_mode | stat.S_IWOTH)
    assert cache.find("key") is None


def test_unlike_machines_can_agree_on_an_instruction_set():
    script = (
        "from onnxsmith.runtime import machine; print(machine.native_level(), *machine.features())"
    )
    environment = os.environ | {"ONNXSMITH_CPU": "generic"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"generic\n"
