"""`export --to rust`, built offline with the crates of Debian's librust-*-dev packages."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith.errors import InputError
from tests.support import bindings
from tests.support.exports import STRICT, call, need
from tests.support.models import assert_same, run_onnxruntime

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[3] / "examples"
CRATES = Path("/usr/share/cargo/registry")


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """The folder that all builds share, so that `cc` is built once."""
    if int(call("cargo", "--version", cwd=HERE).split(".")[1]) < 85:
        pytest.skip("the example needs Rust 1.85")
    if not list(CRATES.glob("cc-*")):
        pytest.skip("librust-cc-dev is not installed")
    folder = tmp_path_factory.mktemp("target")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CARGO_TARGET_DIR", str(folder))
        patch.setenv("CARGO_INCREMENTAL", "0")
        patch.setenv("CARGO_PROFILE_DEV_DEBUG", "0")
        patch.setenv("RUSTFLAGS", "-Dwarnings")
        patch.setenv("CFLAGS", STRICT)
        yield folder


def cargo(folder, verb, *words, **options):
    settings = 'source.crates-io.replace-with="debian"', f'source.debian.directory="{CRATES}"'
    offline = ["--quiet", "--offline", *(f"--config={setting}" for setting in settings)]
    return call("cargo", verb, *offline, *words, cwd=folder, **options)


def with_program(folder, program):
    shutil.copy(HERE / program, folder / "examples" / "user.rs")
    return folder


@pytest.fixture(scope="module")
def crate(target, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crate")
    with pytest.warns(onnxsmith.OnnxsmithWarning, match="class indices"):
        onnxsmith.export(bindings.awkward(), folder, to="rust", name="Awkward")
    return with_program(folder, "awkward_user.rs")


def test_the_example_runs_every_kind_of_value(crate, target):
    cargo(crate, "build", "--example", "run")
    bindings.check_runner(crate, [target / "debug" / "examples" / "run"])


def test_a_program_without_unsafe(crate):
    printed = cargo(crate, "run", "--example", "user", text=False)
    assert printed.decode().split("\0") == bindings.CLASSES


def test_clippy_finds_nothing(crate):
    need("cargo-clippy")
    cargo(crate, "clippy", "--lib", "--example", "run")


def test_firmware_needs_no_std_and_keeps_its_state(target, tmp_path):
    options = {"cpu": "cortex-m4", "state": {"next": "kept"}, "name": "summing"}
    onnxsmith.export(bindings.summing(), tmp_path, to="rust", **options)
    assert "#![no_std]" in (tmp_path / "src" / "lib.rs").read_text()
    cargo(with_program(tmp_path, "summing_user.rs"), "run", "--example", "user")
    need("cargo-clippy")
    cargo(tmp_path, "clippy", "--lib", "--example", "run")


def test_exporting_in_a_build_script(target, tmp_path, monkeypatch):
    folder = shutil.copytree(EXAMPLES / "rust", tmp_path / "rust")
    proto = runpy.run_path(str(EXAMPLES / "make_model.py"))["make_model"]()
    onnx.save(proto, folder / "model.onnx")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    got = np.array([json.loads(line) for line in cargo(folder, "run").splitlines()], "f")
    images = np.ones((3, 1, 28, 28), "f") * np.float32([0, 0.5, 1]).reshape(3, 1, 1, 1)
    assert_same([got], run_onnxruntime(proto, {"image": images}))


@pytest.mark.parametrize("name", ["match", "Core", "cc_"])
def test_names_that_a_crate_cannot_have(tmp_path, name):
    with pytest.raises(InputError, match="a crate cannot be named"):
        onnxsmith.export(bindings.summing(), tmp_path, to="rust", name=name)
