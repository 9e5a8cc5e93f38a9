"""Digests of all that a build depends on. They go into the keys of the cache."""

from __future__ import annotations

import functools
import hashlib
import os
import platform
import sys
import time
from pathlib import Path
from typing import NamedTuple

from onnxsmith.runtime import cache, machine, toolchain

_PACKAGE = Path(__file__).parent.parent
#: Reading a smaller file costs no more than looking its digest up.
_REMEMBERED_SIZE = 1 << 18
#: A file that changed this recently could change again without a new time.
_SETTLED_SECONDS = 2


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
    """Of onnxsmith itself, so that no upgrade and no edit meets a stale build."""
    hasher = hashlib.sha256()
    for folder, folders, names in os.walk(_PACKAGE):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for name in sorted(name for name in names if name.endswith((".py", ".c", ".h"))):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                hasher.update(name.encode() + b"\0" + file.read())
    return hasher.hexdigest()


def identity(path: Path) -> tuple[int, ...]:
    """Differs after any change to the file: a program can set its `mtime`, but not its `ctime`."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_digest(path: Path) -> str:
    """Of the content. A large file is read once for each identity that it has."""
    before = *_, size, modified, changed = identity(path)
    if size < _REMEMBERED_SIZE:
        return _read_digest(path)
    key = cache.digest("digest", os.fsencode(path.absolute()), repr(before))
    if folder := cache.find(key):
        return (folder / "digest").read_text()
    settled = time.time() - max(modified, changed) / 1e9 > _SETTLED_SECONDS
    digest = _read_digest(path)
    if settled and identity(path) == before:
        cache.put(key, {"digest": digest.encode()})
    return digest


def bytes_digest(content: bytes) -> str:
    """The same as that of a file with this content."""
    return hashlib.sha256(content).hexdigest()


def _read_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
