"""`export --to wasm`, under Node and in Chromium."""

import json
import os
import queue
import runpy
import shutil
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import onnxsmith
from onnxsmith.errors import InputError
from tests.support import bindings
from tests.support.exports import call, every_kernel, every_kernel_feeds, need
from tests.support.models import assert_same, run_onnxruntime

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[3] / "examples" / "web"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A user's project, with the package installed from what npm would publish."""
    need("node", "npm")
    folder = tmp_path_factory.mktemp("project")
    with pytest.warns(onnxsmith.OnnxsmithWarning, match="class indices"):
        onnxsmith.export(bindings.awkward(), folder / "exported", to="wasm", name="Awkward")
    onnxsmith.export(bindings.summing(), folder / "summing", to="wasm", state={"next": "kept"})
    (folder / "package.json").write_text("{}")
    call("npm", "install", "--offline", "--no-audit", "--install-links", "./exported", cwd=folder)
    return folder


def test_the_program_runs_every_kind_of_value(project):
    bindings.check_runner(project / "exported", ["node", "run.mjs"])


def test_calls_errors_and_sources_of_weights(project):
    shutil.copy(HERE / "awkward_user.mjs", project)
    printed = call("node", "awkward_user.mjs", cwd=project, encoding="utf-8")
    assert json.loads(printed) == [bindings.HOSTILE, bindings.CLASSES]


def test_the_types(project):
    shutil.copy(HERE / "awkward_user.mts", project)
    options = ["--noEmit", "--strict", "--target", "es2022", "--module", "node16"]
    call("tsc", *options, "awkward_user.mts", cwd=project)


def test_every_kernel(tmp_path):
    need("node")
    proto, feeds = every_kernel(), every_kernel_feeds(2, 13, 9, 7)
    onnxsmith.export(proto, tmp_path, to="wasm")
    call("node", "run.mjs", *bindings.save_inputs(tmp_path, feeds), cwd=tmp_path)
    want = run_onnxruntime(proto, feeds)
    assert_same(bindings.load_outputs(tmp_path, len(want)), want, rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize("option", [{"static": True}, {"cpu": "aarch64"}, {"system": "linux"}])
def test_options_about_a_machine_are_refused(tmp_path, option):
    with pytest.raises(InputError, match=f"takes no --{next(iter(option))}"):
        onnxsmith.export(bindings.summing(), tmp_path, to="wasm", **option)


@contextmanager
def serving(folder):
    """Its address on localhost, and a queue of what pages post to it."""
    posts = queue.Queue()

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self):
            posts.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", posts
        finally:
            server.shutdown()


def test_drawing_digits_on_the_example_page(tmp_path):
    need("chromium")
    folder = shutil.copytree(EXAMPLE, tmp_path / "web")
    proto = runpy.run_path(str(folder / "make_model.py"))["make_model"]()
    onnxsmith.export(proto, folder / "digits", to="wasm")
    shutil.copy(HERE / "drawing.html", folder)
    quiet = "gpu", "quic", "background-networking", "component-update", "sync"
    command = ["chromium", "--headless", "--no-first-run", *(f"--disable-{x}" for x in quiet)]
    command += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    with serving(folder) as (address, posts):
        browser = subprocess.Popen([*command, f"{address}/drawing.html"])
        try:
            seen = posts.get(timeout=120)
        finally:
            browser.terminate()
            browser.wait()
    assert [answer.split()[0] for answer in seen["answers"]] == ["0", "1", "7"], seen
    assert "absent.weights: the server answered 404" in seen["missing"]
    assert seen["dims"] == [2, 10]
