"""onnxruntime's functions and classes that are about the whole process."""

from __future__ import annotations

from enum import IntEnum

from onnxsmith.runtime import library

#: The release of onnxruntime whose interface this is.
VERSION = "1.32.0"


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = CPU = -1
    DEFAULT = 0


class OrtMemoryInfo:
    """It describes one of onnxruntime's allocators, and has no effect."""

    name, device_id, mem_type = "Cpu", 0, OrtMemType.DEFAULT

    def __init__(self, *arguments: object) -> None: ...


OrtArenaCfg = OrtMemoryInfo


def set_seed(seed: int) -> None:
    """For the native random operators that have no seed, in sessions that have yet to run."""
    library.seed_new_contexts(seed)


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"onnxsmith, with the interface of onnxruntime {VERSION}"


def print_debug_info() -> None:
    print(get_build_info())


def get_ep_devices() -> list[object]:
    return []


def has_collective_ops() -> bool:
    return False


def _ignore(*arguments: object, **keywords: object) -> None:
    """No effect: onnxsmith has no log, no telemetry, no shared allocators and no CUDA libraries."""


set_default_logger_severity = set_default_logger_verbosity = set_default_logger_callback = _ignore
enable_telemetry_events = disable_telemetry_events = preload_dlls = _ignore
create_and_register_allocator = create_and_register_allocator_v2 = _ignore
set_global_thread_pool_sizes = _ignore
