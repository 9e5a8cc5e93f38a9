"""Try seeded mutants, and gather those that end in anything but a result or a refusal.

ONNXSMITH_FUZZ=SECONDS makes each test go on for that long, and ONNXSMITH_FUZZ_SEED=N starts at that
seed. A failure names its seed, so starting there repeats it.
"""

import itertools
import os
import random
import resource
import signal
import time
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest

from onnxsmith import OnnxsmithWarning

_SPARE_BYTES = 1 << 29
_CPU_SECONDS = 5


class _TooSlow(BaseException):
    """No `except Exception` may take this for a fault of the model."""


def seeds(count):
    first = int(os.environ.get("ONNXSMITH_FUZZ_SEED", 0))
    if seconds := os.environ.get("ONNXSMITH_FUZZ"):
        end = time.monotonic() + float(seconds)
        return itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(first))
    return range(first, first + count)


def fuzz(trial, count):
    """Call `trial(random)` for each seed. Fails with an example of each fault, and its seeds."""
    faults, tried = {}, 0
    for seed in seeds(count):
        tried += 1
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", OnnxsmithWarning)
                trial(random.Random(seed))
        except _TooSlow as error:  # A mutant may fairly ask for a trillion steps.
            place = traceback.format_exception(error, limit=-4)[1]
            warnings.warn(f"seed {seed} was given up in\n{place}", stacklevel=1)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            report = "".join(traceback.format_exception(error, limit=-7, chain=False))
            faults.setdefault((frame.filename, frame.lineno), (report, []))[1].append(seed)
    print(f"{tried} mutants")
    if faults:
        reports = (f"seeds {found[:50]}:\n{report}" for report, found in faults.values())
        pytest.fail("\n".join(reports), pytrace=False)


@contextmanager
def rationed():
    """Bound the memory and the processor time of the calls inside. They must start no program."""

    def give_up(*_):
        raise _TooSlow

    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, give_up)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + _SPARE_BYTES, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        signal.signal(signal.SIGPROF, handler)
