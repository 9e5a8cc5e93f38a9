"""What this machine's processor can do, and how much of it this process may use."""

from __future__ import annotations

import importlib
import math
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_V3 = frozenset(["avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"])
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}

#: The instruction sets that code is built for, best first, with the flags that each needs.
LEVELS: dict[str, frozenset[str]] = {
    "x86-64-v4": _V4,
    "x86-64-v3": _V3,
    "aarch64": frozenset(["asimd"]),
    "generic": frozenset(),
}

#: NumPy's names that differ from Linux's. Every processor with AVX2 has the three beside it.
_LINUX_NAMES = {
    "AVX2": ["avx2", "bmi1", "bmi2", "movbe"],
    "FMA3": ["fma"],
    "AVX512VNNI": ["avx512_vnni"],
    "AVX512BF16": ["avx512_bf16"],
    "AVX512FP16": ["avx512_fp16"],
}


@cache
def features() -> frozenset[str]:
    """The processor's flags as Linux spells them, such as `avx512_vnni` and `asimddp`."""
    return _listed_features(Path("/proc/cpuinfo")) or _probed_features()


def supports(level: str) -> bool:
    """Whether code built for this level runs here."""
    return level in LEVELS and LEVELS[level] <= features()


def native_level() -> str:
    """The best level that runs here."""
    return next(filter(supports, LEVELS))


def default_threads() -> int:
    """The physical cores that this process may use, within its affinity and its CPU quota."""
    if sys.platform == "linux":
        cores = count_cores(os.sched_getaffinity(0), Path("/sys/devices/system/cpu"))
        quota = cpu_quota(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
        # Rounding up would let spinning workers use the quota up, and stall all of them.
        return max(1, math.floor(min(cores, quota)))
    return _system_cores() or os.cpu_count() or 1


def count_cores(cpus: set[int], devices: Path) -> int:
    """How many cores these logical processors belong to."""
    siblings = (_read(f"{devices}/cpu{n}/topology/thread_siblings_list") or n for n in cpus)
    return len(set(siblings))


def cpu_quota(membership: Path, mount: Path) -> float:
    """The tightest limit of the process's control groups, in processors; infinity if none."""
    quota = math.inf
    for group in _control_groups(membership, mount):
        words = _read(f"{group}/cpu.max").split() or [
            _read(f"{group}/cpu.cfs_quota_us"),
            _read(f"{group}/cpu.cfs_period_us"),
        ]
        if len(words) == 2 and all(word.isdigit() for word in words):
            quota = min(quota, int(words[0]) / int(words[1]))
    return quota


def _control_groups(membership: Path, mount: Path) -> Iterator[Path]:
    """The folders of the groups that may limit processor time, in both versions of cgroups."""
    for line in _read(membership).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            # A container sees only its own part of the tree, so any ancestor may be the one.
            group = Path(name.lstrip("/"))
            yield from (mount / controllers / part for part in (group, *group.parents))


def _read(path: str | Path) -> str:
    try:
        with open(path) as file:
            return file.read().strip()
    except OSError:
        return ""


def _listed_features(cpuinfo: Path) -> frozenset[str]:
    try:
        with cpuinfo.open() as lines:
            for line in lines:
                name, _, flags = line.partition(":")
                if name.strip() in ("flags", "Features"):
                    return frozenset(flags.split())
    except OSError:
        pass
    return frozenset()


def _probed_features() -> frozenset[str]:
    """Where the system lists no flags, NumPy has asked the processor."""
    umath = importlib.import_module("numpy._core._multiarray_umath")
    probed: dict[str, bool] = getattr(umath, "__cpu_features__", {})
    present = (name for name, found in probed.items() if found)
    return frozenset(flag for name in present for flag in _LINUX_NAMES.get(name, [name.lower()]))


def _system_cores() -> int:
    """The physical cores on macOS and Windows, or 0."""
    import ctypes

    cores = 0
    if sys.platform == "darwin":
        count, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
        # Efficiency cores would hold back the others at each barrier.
        for name in b"hw.perflevel0.physicalcpu", b"hw.physicalcpu":
            ask = ctypes.CDLL(None).sysctlbyname
            if not cores and ask(name, ctypes.byref(count), ctypes.byref(size), None, 0) == 0:
                cores = count.value
    elif sys.platform == "win32":
        ask, size = ctypes.windll.kernel32.GetLogicalProcessorInformationEx, ctypes.c_ulong()
        ask(0, None, ctypes.byref(size))  # 0 asks for one record for each core.
        records, offset = ctypes.create_string_buffer(size.value), 0
        if ask(0, records, ctypes.byref(size)):
            while offset < size.value:
                offset += int.from_bytes(records[offset + 4 : offset + 8], "little")
                cores += 1
    return cores
