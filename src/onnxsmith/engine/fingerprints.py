"""Digests of all that a build depends on. They go into the keys of the cache."""

from __future__ import annotations

import functools
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import xxhash

from onnxsmith.runtime import machine, toolchain

_PACKAGE = Path(__file__).parent.parent


class Platform(NamedTuple):
    """What a build is for, and what makes it."""

    level: str
    #: The operating system, the architecture and the vector instructions.
    host: str
    compiler: str


def native_platform() -> Platform:
    return Platform(machine.native_level(), host(), toolchain.identity())


def host() -> str:
    return " ".join([sys.platform, platform.machine(), *sorted(machine.features())])


@functools.cache
def own_source() -> str:
    """Of every file of onnxsmith, so that no upgrade and no edit meets a stale build."""
    hasher = xxhash.xxh3_128()
    for folder, folders, names in os.walk(_PACKAGE):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for name in sorted(names):
            path = os.path.join(folder, name)
            with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
                hasher.update(os.fsencode(name) + b"\0" + file.read())
    return hasher.hexdigest()
