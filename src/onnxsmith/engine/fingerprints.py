"""Digests of all that a build depends on. They go into the keys of the cache."""

from __future__ import annotations

import functools
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

import xxhash

from onnxsmith.runtime import machine

_PACKAGE = Path(__file__).parent.parent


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
