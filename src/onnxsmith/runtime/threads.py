"""The threads that all callers of a model share, over all its builds. `threads.c` runs them."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Callable
from ctypes import c_void_p

from onnxsmith.runtime import machine


class ThreadPool:
    def __init__(self, size: int | None) -> None:
        cores = machine.default_threads()
        #: How many work on one call, the caller among them.
        self.size = size or cores
        #: How many threads, callers or not, are worth running at once.
        self.cores = max(self.size, cores)
        #: By process: threads do not come along in a fork.
        self._handles: dict[int, c_void_p] = {}

    def serve(self, code: ctypes.CDLL, context: c_void_p) -> None:
        """The first library to ask lends its code to the pool. None is ever unloaded."""
        if (process := os.getpid()) not in self._handles:
            if not (handle := c_void_p(code.smith_open_pool(self.size, self.cores))):
                return
            close_with(self, code.smith_close_pool, handle)
            self._handles.setdefault(process, handle)
        code.smith_use_pool(context, self._handles[process])


def close_with(
    owner: object, close: Callable[[c_void_p], object], handle: c_void_p, keeping: object = None
) -> None:
    """Close the handle once its owner has gone. Until then, `keeping` stays alive."""

    def finish(process: int, kept: object) -> None:
        if os.getpid() == process:  # In a forked child, the threads to wait for do not exist.
            close(handle)

    weakref.finalize(owner, finish, os.getpid(), keeping).atexit = False
