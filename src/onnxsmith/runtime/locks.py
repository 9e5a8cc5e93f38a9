"""Locks between processes, which the system releases when their holder dies."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def exclusive(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Hold the lock of this name, and leave no file behind. Yields whether it is held.

    It is not where the file system has no locks, so nothing may rely on one for correctness.
    """
    descriptor = _acquire(path, wait)
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            _release(path, descriptor)


if sys.platform == "win32":

    def _acquire(path: Path, wait: bool) -> int | None:
        return None

    def _release(path: Path, descriptor: int) -> None:
        raise AssertionError("no lock is ever held")

else:
    import fcntl

    def _acquire(path: Path, wait: bool) -> int | None:
        while True:
            try:
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            except OSError:
                return None
            held = False
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                # The last holder removed the file; a lock on a removed file keeps nobody out.
                with suppress(FileNotFoundError):
                    held = os.path.samestat(os.fstat(descriptor), os.stat(path))
            except OSError:
                return None
            finally:
                if not held:
                    os.close(descriptor)
            if held:
                return descriptor

    def _release(path: Path, descriptor: int) -> None:
        with suppress(OSError):
            path.unlink()
        # Closing alone would leave the lock with any child that was forked meanwhile.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
