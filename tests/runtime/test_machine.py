import math
import os
import platform
import sys
from pathlib import Path

import pytest

from onnxsmith.runtime import machine
from tests.support.exports import call

ON_LINUX_X86 = sys.platform == "linux" and platform.machine() == "x86_64"
V3 = {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"}
V4 = V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")


@pytest.mark.parametrize(
    ("flags", "level"),
    [
        (V4, "x86-64-v4"),
        (V4 - {"avx512vl"}, "x86-64-v3"),
        (V3 - {"fma"}, "generic"),
        ({"fp", "asimd"}, "aarch64"),
    ],
)
def test_the_level_is_the_best_whose_flags_are_all_there(monkeypatch, flags, level):
    monkeypatch.setattr(machine, "features", lambda: frozenset(flags))
    assert machine.native_level() == level
    assert machine.supports("generic")
    assert not machine.supports("z80")


@pytest.mark.skipif(not ON_LINUX_X86, reason="it needs Linux on x86-64")
def test_the_processor_gives_the_flags_that_linux_lists():
    listed = set(Path("/proc/cpuinfo").read_text().split())
    assert machine.features() == listed & (V4 | {"avx_vnni", "avx512_vnni"})


@pytest.mark.skipif(not ON_LINUX_X86, reason="it needs Linux on x86-64")
@pytest.mark.parametrize(("processor", "flags"), [("Nehalem", set()), ("Haswell", V3)])
def test_an_emulated_processor_has_its_own_flags(tmp_path, processor, flags):
    code = "from onnxsmith.runtime import machine; print(*machine.features())"
    printed = call("qemu-x86_64", "-cpu", processor, sys.executable, "-c", code, cwd=tmp_path)
    assert set(printed.split()) == flags


def test_threads_of_one_core_count_once(tmp_path):
    siblings = ["0,2", "1,3", "0,2", "1,3"]
    write(tmp_path, {f"cpu{n}/topology/thread_siblings_list": s for n, s in enumerate(siblings)})
    assert machine.count_cores({0, 1, 2, 3}, tmp_path) == 2
    assert machine.count_cores({0, 2}, tmp_path) == 1
    assert machine.count_cores({7, 8, 9}, tmp_path) == 3


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"self": "0::/a/b", "a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 2.5),
        ({"self": "0::/outside", "cpu.max": "100000 100000"}, 1),
        ({"self": "3:cpu:/c", "cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
        ({"self": "3:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "9"}, math.inf),
        ({}, math.inf),
    ],
)
def test_the_quota_is_the_tightest_of_the_control_groups(tmp_path, files, quota):
    write(tmp_path, files)
    assert machine.cpu_quota(tmp_path / "self", tmp_path) == quota


def test_default_threads_follow_the_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0})
    assert machine.default_threads() == 1
