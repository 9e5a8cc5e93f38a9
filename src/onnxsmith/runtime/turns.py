"""Lets as many callers run as there are cores, and the others wait in the order that they came.

More at once would finish no sooner, would each need a context's memory, and would leave it to the
system's scheduler who is served last.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from onnxsmith.runtime import interrupts

T = TypeVar("T")

#: Once no call has ended for this long, short calls stop waiting behind the long ones.
_PATIENCE_SECONDS = 1.0
_CHECK_SECONDS = 0.05


class Turns(Generic[T]):
    """While nobody is `waiting`, a caller may pop one of `idle` itself. It then appends it again,
    and calls `hand_over` if anybody has begun to wait. Neither needs the lock."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.idle: list[T] = []
        self.waiting: deque[SimpleQueue[T]] = deque()
        self._start_afresh()
        _all.add(self)

    @contextmanager
    def turn(self, make: Callable[[], T]) -> Iterator[T]:
        if (context := self._new(make) or self._wait()) is None:
            yield make()
            return
        try:
            yield context
        finally:
            self.idle.append(context)
            self.hand_over()

    def hand_over(self) -> None:
        with self._lock, suppress(IndexError):
            while self.waiting:
                context = self.idle.pop()
                self.waiting.popleft().put(context)
                self._moved = time.monotonic()

    def _new(self, make: Callable[[], T]) -> T | None:
        with self._lock:
            if self.idle or self._made == self._limit:
                return None
            context = make()
            self._made += 1
        return context

    def _wait(self) -> T | None:
        ticket: SimpleQueue[T] = SimpleQueue()
        started = time.monotonic()
        try:
            self.waiting.append(ticket)
            self.hand_over()
            while time.monotonic() - max(started, self._moved) < _PATIENCE_SECONDS:
                with suppress(Empty):
                    return ticket.get(timeout=_CHECK_SECONDS)
                interrupts.run_check()
        except BaseException:
            self._leave(ticket)
            raise
        self._leave(ticket)
        return None

    def _leave(self, ticket: SimpleQueue[T]) -> None:
        with self._lock, suppress(ValueError):
            self.waiting.remove(ticket)
        with suppress(Empty):  # Its turn came just now.
            self.idle.append(ticket.get_nowait())
            self.hand_over()

    def _start_afresh(self) -> None:
        self.idle.clear()
        self.waiting.clear()
        self._lock, self._made, self._moved = threading.Lock(), 0, 0.0


_all: weakref.WeakSet[Turns[Any]] = weakref.WeakSet()


def _after_fork() -> None:
    for turns in _all:
        turns._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
