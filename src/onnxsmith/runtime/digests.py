"""Tells files apart by their content, at the speed of memory."""

from __future__ import annotations

import mmap
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import xxhash

from onnxsmith.runtime import machine

#: A smaller file is copied, not mapped: sharing it would save little, and it would need watching.
MAPPED_BYTES = 2 << 20
#: Exported folders store digests, so this must stay.
_PIECE = 8 << 20
_PIECES_PER_THREAD = 4


def digest(content: bytes | memoryview, done: Callable[[int], None] | None = None) -> str:
    """XXH3-128 of the XXH3-128 of each 8 MiB, so that threads can share the work.

    `done` is told the start of each piece that has been read.
    """

    def piece(start: int) -> bytes:
        found = xxhash.xxh3_128_digest(view[start : start + _PIECE])
        if done:
            done(start)
        return found

    with memoryview(content) as view:
        starts = range(0, len(view), _PIECE)
        if (threads := len(starts) // _PIECES_PER_THREAD) < 2:
            return xxhash.xxh3_128_hexdigest(b"".join(map(piece, starts)))
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(min(threads, machine.default_threads())) as pool:
            return xxhash.xxh3_128_hexdigest(b"".join(pool.map(piece, starts)))


def file_digest(path: str | Path) -> str:
    with open(path, "rb", buffering=0) as file:
        return _open_digest(file.fileno())


class WatchedFile:
    """An open file, and the digest of what it held then.

    It outlives its name, as a mapping of it does. Only a write into it changes it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        self._stamp = self._read_stamp()
        self.size = self._stamp[0]
        self.digest = _open_digest(self.descriptor)

    def is_unchanged(self) -> bool:
        """Reads it all."""
        stamp = self._read_stamp()
        if stamp[0] != self.size or _open_digest(self.descriptor) != self.digest:
            return False
        self._stamp = stamp
        return True

    def seems_unchanged(self) -> bool:
        """Quick enough for every call of a model: it reads only a file that has been touched."""
        return self._read_stamp() == self._stamp or self.is_unchanged()

    def _read_stamp(self) -> tuple[int, int, int]:
        status = os.fstat(self.descriptor)  # A program can set the `mtime`, but not the `ctime`.
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _open_digest(descriptor: int) -> str:
    if not os.fstat(descriptor).st_size:
        return digest(b"")
    try:
        mapped = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    except OSError:  # Its file system maps nothing.
        with open(descriptor, "rb", closefd=False) as file:
            file.seek(0)
            return digest(file.read())
    with mapped, memoryview(mapped) as view:
        return digest(view, partial(release_pages, mapped, _PIECE))


def release_pages(mapped: mmap.mmap, length: int, start: int) -> None:
    """The pages stay in the system's cache, and stop counting as this process's memory."""
    if sys.platform != "win32":
        with suppress(OSError):  # They are locked in memory.
            mapped.madvise(mmap.MADV_DONTNEED, start - start % mmap.PAGESIZE, length)
