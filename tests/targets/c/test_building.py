"""Building with the compilers that users have: broken, old, wrapped, and for Windows."""

import os
import platform
import re
import shlex
import shutil
import sys

import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith.errors import BuildError
from onnxsmith.runtime import machine, toolchain
from onnxsmith.targets.c import LEVELS, Target, building
from onnxsmith.targets.c.sources import kernel_files
from tests.support.exports import call, need
from tests.support.models import check, model, normal

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's tools")
on_avx2 = pytest.mark.skipif(not machine.supports("x86-64-v3"), reason="it needs AVX2")

GCC, MINGW = shutil.which("gcc"), "x86_64-w64-mingw32-gcc-posix"
SIGMOID = model("(float[n,20] x) => (float[n,20] y) {y = Sigmoid(x)}")
V3 = LEVELS["x86-64-v3"]
BROKEN = {
    "a stub": "echo 'xcrun: error: invalid active developer path' >&2; exit 1",
    "no headers": f'exec {GCC} -nostdinc "$@"',
    "no linker": f'case "$*" in *-shared*) exit 1;; esac; exec {GCC} "$@"',
    "for another system": 'while [ "$1" != -o ]; do shift; done; echo MZ > "$2"',
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a shell script first on PATH."""
    need("gcc")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CC", raising=False)

    def install(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
        return str(tmp_path / name)

    return install


@pytest.mark.parametrize("fault", BROKEN)
def test_a_compiler_that_cannot_build_is_passed_over(install, fault):
    install("gcc", BROKEN[fault])
    working = install("clang", f'exec {GCC} "$@"')
    assert building.find_compiler().command == (working,)


def test_a_warm_start_runs_no_compiler_though_the_first_is_broken(install, tmp_path):
    log = tmp_path / "log"
    install("gcc", f"echo >> {log}; exit 1")
    install("clang", f'echo >> {log}; exec {GCC} "$@"')
    onnx.save(SIGMOID, path := tmp_path / "model.onnx")
    onnxsmith.compile(path)
    log.unlink()
    onnxsmith.compile(path)
    assert not log.exists()


def test_each_failure_is_reported_and_none_is_remembered(install, tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "zig_compiler", lambda: None)
    mended = tmp_path / "mended"
    for name in "gcc", "clang", "cc":
        install(name, f'[ -e {mended} ] && exec {GCC} "$@"; echo {name} is unwell >&2; exit 1')
    with pytest.raises(BuildError, match=r"(?s)Install.*gcc is unwell.*clang is unwell"):
        building.find_compiler()
    mended.touch()
    assert building.find_compiler().command == (str(tmp_path / "gcc"),)


@on_avx2
def test_gcc_10_knows_neither_the_levels_nor_avx_vnni(install, monkeypatch):
    script = f'case "$*" in *-march=x86-64-v*|*-mavxvnni*) exit 1;; esac; exec {GCC} "$@"'
    monkeypatch.setenv("CC", install("gcc-10", script))
    for module in machine, building:
        monkeypatch.setattr(module, "features", lambda: machine.LEVELS[V3.name] | {"avx_vnni"})
    weights = np.arange(-40, 40, dtype=np.int8).reshape(16, 5)
    proto = model("(uint8[n,16] x) => (int32[n,5] y) {y = MatMulInteger(x, w)}", w=weights)
    check(proto, {"x": np.arange(48, dtype=np.uint8).reshape(3, 16)}, target="cpu")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs an x86-64 machine")
def test_a_dot_product_that_the_compiler_knows_is_used(monkeypatch):
    monkeypatch.setattr(building, "features", lambda: {"avx_vnni"})
    assert building.find_dot_product(V3, toolchain.zig_compiler()).feature == "avx_vnni"


def test_zig_may_be_run_through_python(monkeypatch):
    monkeypatch.setenv("CC", shlex.join([sys.executable, "-m", "ziglang", "cc"]))
    check(SIGMOID, {"x": normal(3, 20)}, target="cpu")
    assert "-mcpu=baseline" in building.machine_flags(LEVELS["generic"], building.find_compiler())


def test_a_mingw_build_needs_only_windows_dlls_and_no_aligned_stack(tmp_path, monkeypatch):
    need(MINGW)
    monkeypatch.setenv("CC", MINGW)
    monkeypatch.setattr(building, "_is_for_windows", lambda flags: True)
    files = kernel_files(["f32_gemm", "threads"], Target(V3))
    building.build_library(files, tmp_path / "model.dll", building.find_compiler(), V3.flags)
    listing = call("x86_64-w64-mingw32-objdump", "-pd", "model.dll", cwd=tmp_path)
    assert set(re.findall(r"DLL Name: (\S+)", listing)) == {"KERNEL32.dll", "msvcrt.dll"}
    assert "%ymm" in listing and not re.search(r"vmov(aps|apd|dqa) .*\(", listing)
