"""Tells whoever waits for a long build that it is one."""

from __future__ import annotations

import logging
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

#: A build that is shorter says nothing.
_QUIET_SECONDS = 3.0
_REDRAW_SECONDS = 0.5


@contextmanager
def build_notice(label: str) -> Iterator[Callable[[str], None]]:
    """Yields a function to tell each phase. A terminal shows them, and else one line is logged."""
    phases, ended, started = ["Waiting"], threading.Event(), time.monotonic()

    def tell() -> None:
        if ended.wait(_QUIET_SECONDS):
            return
        if not (sys.stderr and sys.stderr.isatty()):
            message = "onnxsmith is compiling %s, and will keep the build in its cache"
            logging.getLogger("onnxsmith").warning(message, label)
            return
        while not ended.is_set():
            seconds = time.monotonic() - started
            _show(f"onnxsmith: {phases[-1]}, {seconds:.0f} s: {label}")
            ended.wait(_REDRAW_SECONDS)
        _show("")

    teller = threading.Thread(target=tell, name="onnxsmith notice", daemon=True)
    with suppress(RuntimeError):  # The process may start no more threads.
        teller.start()
    try:
        yield phases.append
    finally:
        ended.set()
        if teller.is_alive():
            teller.join()


def _show(line: str) -> None:
    width = shutil.get_terminal_size().columns - 1
    print(f"\r{line[:width]:{width}}", end="\r", file=sys.stderr, flush=True)
