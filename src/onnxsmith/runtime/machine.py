"""What this machine's processor can do, and how much of it this process may use."""

from __future__ import annotations

import ctypes
import importlib
import math
import mmap
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from onnxsmith.errors import InputError

_V3 = frozenset(["avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"])
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}

#: The instruction sets that code is built for, best first, with the flags that each needs.
LEVELS: dict[str, frozenset[str]] = {
    "x86-64-v4": _V4,
    "x86-64-v3": _V3,
    "aarch64": frozenset(["asimd"]),
    "generic": frozenset(),
}

#: NumPy's name for each flag that generated code may need.
_NUMPY_NAMES = {flag: flag.upper() for flag in (*_V4, "asimd", "asimddp", "asimdhp")} | {
    "avx512_vnni": "AVX512VNNI",
    "bmi1": "BMI",
    "fma": "FMA3",
}
#: Older releases of NumPy do not ask for these. They came in one generation with AVX2.
_BESIDE_AVX2 = "BMI", "BMI2", "MOVBE"
#: push rbx; mov eax, 7; mov ecx, 1; cpuid; pop rbx; ret
_CPUID_7_1 = bytes.fromhex("53 b807000000 b901000000 0fa2 5b c3")
_AVX_VNNI_BIT = 1 << 4


@cache
def features() -> frozenset[str]:
    """The flags that generated code may use here, as Linux spells them, such as `avx512_vnni`.

    The processor itself is asked: under an emulator, /proc/cpuinfo describes the host.
    """
    probed = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    probed = dict.fromkeys(_BESIDE_AVX2, probed.get("AVX2")) | probed
    flags = frozenset(flag for flag, name in _NUMPY_NAMES.items() if probed.get(name))
    flags = flags | {"avx_vnni"} if flags >= _V3 and _has_avx_vnni() else flags
    return _capped(flags)


def _capped(flags: frozenset[str]) -> frozenset[str]:
    """With ONNXSMITH_CPU, unlike machines make the same builds, and so can share a cache."""
    if not (level := os.environ.get("ONNXSMITH_CPU")):
        return flags
    if level not in (possible := [name for name, needed in LEVELS.items() if needed <= flags]):
        raise InputError(f"ONNXSMITH_CPU is {level!r}, and this machine runs {', '.join(possible)}")
    return LEVELS[level]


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


def _has_avx_vnni() -> bool:
    """NumPy does not ask CPUID for this one."""
    if sys.platform != "linux":
        return False
    try:
        page = mmap.mmap(
            -1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        )
    except OSError:  # A hardened system forbids such memory.
        return False
    with page:
        page.write(_CPUID_7_1)
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        return bool(ctypes.CFUNCTYPE(ctypes.c_uint32)(address)() & _AVX_VNNI_BIT)


def _system_cores() -> int:
    """The physical cores on macOS and Windows, or 0."""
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
