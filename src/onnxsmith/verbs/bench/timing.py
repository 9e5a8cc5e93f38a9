"""Times a model: alone, or taking turns with other engines."""

from __future__ import annotations

import importlib.util
import multiprocessing
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from onnxsmith.verbs.bench import worker
from onnxsmith.verbs.comparing.differences import differences

PEERS = ("onnxruntime", "openvino")

_ROUNDS = 5
#: Long enough for the spinning threads of the engine that ran last to fall asleep.
_REST_SECONDS = 0.1


@dataclass
class Timing:
    """Of one engine, in seconds and bytes."""

    engine: str
    #: From before its import to its first result.
    start: float = 0.0
    peak_memory: int | None = None
    calls: list[float] = field(default_factory=list)
    #: Why it could not be timed.
    failure: str | None = None
    #: How its outputs differ from onnxsmith's, if by more than rounding.
    mismatch: str | None = None

    def percentile(self, rank: float) -> float:
        return float(np.percentile(self.calls, rank))


def installed_peers() -> list[str]:
    return [name for name in PEERS if importlib.util.find_spec(name)]


def time_engines(
    engines: Sequence[str],
    model: Path,
    feeds: Mapping[str, Any],
    expected: Mapping[str, Any],
    options: Mapping[str, Any],
    seconds: float,
    progress: Callable[[str], None],
) -> list[Timing]:
    """Each engine has a process of its own, so that its memory and its threads are its own."""
    timings = {engine: Timing(engine) for engine in engines}
    with ExitStack() as stack:
        pipes = {}
        for engine, timing in timings.items():
            progress(f"Starting {engine}")
            pipe = stack.enter_context(_start_worker())
            if answer := _ask(pipe, (engine, model, dict(feeds), dict(options)), timing):
                timing.start, outputs = answer
                found = differences(list(expected), outputs, list(expected.values()))
                timing.mismatch = next((f"output {item}" for item in found if item.problem), None)
                pipes[engine] = pipe
        for turn in range(_ROUNDS):
            for engine, pipe in pipes.items():
                progress(f"Timing {engine}, round {turn + 1} of {_ROUNDS}")
                time.sleep(_REST_SECONDS * (len(pipes) > 1))
                timing = timings[engine]
                if not timing.failure and (answer := _ask(pipe, seconds / _ROUNDS, timing)):
                    calls, timing.peak_memory = answer
                    timing.calls += calls
    return list(timings.values())


@contextmanager
def _start_worker() -> Iterator[Connection]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=worker.serve, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()
        process.join()
        ours.close()


def _ask(pipe: Connection, request: object, timing: Timing) -> Any:
    try:
        pipe.send(request)
        answer = pipe.recv()
    except (EOFError, OSError):
        answer = "its process died"
    if isinstance(answer, str):
        timing.failure = answer
        return None
    return answer
