"""Stops native code in the middle of a call: for Ctrl-C, or because the caller's check raises.

Native code asks Python now and then, which costs it a wait for the GIL. So it asks only on the
main thread, where signals are handled, or while some call has a check.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_int, c_ulong, c_void_p

Poll = ctypes.CFUNCTYPE(c_int)


class _Listeners(ctypes.Structure):
    """`smith_listeners` in `library.h`."""

    _fields_ = ("current_thread", c_void_p), ("main_thread", c_ulong), ("checks", c_int)


LISTENERS = _Listeners(
    ctypes.cast(ctypes.pythonapi.PyThread_get_thread_ident, c_void_p), threading.main_thread().ident
)
#: By thread.
_checks: dict[int, Callable[[], None]] = {}
_counting = threading.Lock()


@contextmanager
def checking(check: Callable[[], None]) -> Iterator[None]:
    """In this block, what `check` raises ends this thread's native calls."""
    with _counting:
        _checks[threading.get_ident()] = check
        LISTENERS.checks = len(_checks)
    try:
        yield
    finally:
        with _counting:
            _checks.pop(threading.get_ident(), None)
            LISTENERS.checks = len(_checks)


def run_check() -> None:
    """This thread's, if it has one."""
    if check := _checks.get(threading.get_ident()):
        check()


def new_poll(caught: list[BaseException]) -> object:
    """A C function for one context. It returns 1 once it has added an exception to `caught`."""
    watcher = _watch(caught)
    next(watcher)
    return Poll(watcher.__next__)


def _watch(caught: list[BaseException]) -> Iterator[int]:
    """Python runs signal handlers as soon as it is re-entered. A generator resumes inside its
    `try`; a function would be interrupted before it, and ctypes would swallow the exception."""
    interrupted = 0
    while True:
        try:
            while True:
                answer, interrupted = interrupted, 0
                yield answer
                run_check()
        except GeneratorExit:
            return
        except BaseException as error:
            caught.append(error)
            interrupted = 1


def _start_afresh() -> None:
    global _counting
    _counting = threading.Lock()
    _checks.clear()
    LISTENERS.main_thread, LISTENERS.checks = threading.get_ident(), 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
